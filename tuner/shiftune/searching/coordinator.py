"""What to run next, and what each report means. Ray Tune only carries these decisions out."""

from collections.abc import Sequence
from typing import Protocol

from shiftune.records import Selection, State, Trial
from shiftune.searching.messages import Outcome, Update
from shiftune.searching.plan import Plan
from shiftune.searching.study import Study
from shiftune.selection.outputs import OutputShelf
from shiftune.selection.standing import best_baseline, standing
from shiftune.space import Candidate
from shiftune.stopping import halve
from shiftune_models.config import MAX_SEED, Config
from shiftune_models.methods import find_method

_REASON_LENGTH = 600
_SHARE_TO_ADAPT = 0.1


class Observer(Protocol):
    """Is told everything, and answers nothing: so what it knows, such as audit labels, cannot steer."""

    def started(self, trial: Trial, config: Config) -> None: ...

    def reported(self, trial: Trial, update: Update) -> None: ...

    def ended(self, trial: Trial, outcome: Outcome | None, selection: Selection) -> None: ...


class Coordinator:
    def __init__(
        self, plan: Plan, study: Study, trials: Sequence[Trial], shelf: OutputShelf, observer: Observer
    ) -> None:
        self.trials, self.shelf = list(trials), shelf
        self._plan, self._study, self._observer = plan, study, observer
        self._rules = plan.spec.search.stopping
        self._published = [plan.space.published(method) for method in plan.space.methods]
        self._baselines = plan.space.baselines(plan.spec.search.baselines)
        self._seed = plan.spec.search.seed
        self._outcomes: dict[int, Outcome] = {}

    def remaining(self) -> tuple[int, int]:
        """How many trials, and how many baselines, have yet to start."""
        trials = max(self._plan.spec.search.trials - len(self._counted(is_baseline=False)), 0)
        return trials, len(self._untried(self._baselines, is_baseline=True)) + len(self._untried_seeds())

    def start_next(self) -> tuple[Trial, Config] | None:
        """The paper's setting; then the baselines, the retries, and the sampler's choices; and last, the
        best baseline on further seeds. None while those wait for a baseline that still runs.
        """
        number, (trials_left, _) = len(self.trials), self.remaining()
        baselines = self._untried(self._baselines, is_baseline=True)
        published = self._untried(self._published, is_baseline=False)
        if baselines and (not trials_left or self._counted(is_baseline=False)):
            trial = self._study.ask(number, baselines[0], is_baseline=True)
        elif not trials_left:
            grid = [trial for trial in self.trials if trial.is_baseline and trial.seed == self._seed]
            if any(trial.state == "running" for trial in grid):
                return None
            best = best_baseline(grid) or grid[0]
            again, seed = Candidate(best.method, best.params), self._untried_seeds()[0]
            trial = self._study.ask(number, again, is_baseline=True, seed=seed)
        elif published:
            trial = self._study.ask(number, published[0])
        else:
            stalled, retry = self._next_retry()
            trial = self._study.ask(number, retry, retry_of=stalled)
        self.trials.append(trial)
        config = self._plan.config(trial)
        self._observer.started(trial, config)
        return trial, config

    def report(self, trial: Trial, update: Update) -> bool:
        """Take in a worker's report, and say whether its trial goes on."""
        trial.steps, trial.seconds = update.step or trial.steps, update.seconds or trial.seconds
        if update.selected:
            trial.measures, trial.selected_step = update.selected, update.selected_step
        if update.outcome:
            self._outcomes[trial.number] = update.outcome
        self._observer.reported(trial, update)
        stop = update.stop
        if not update.last and self._has_adapted(trial):
            stop = halve(self._rules, trial, self.trials, self._plan.template.train.steps)
        if stop:
            self.end(trial, stop.state, stop.reason, stop.usable)
        elif update.last:
            self.end(trial, "complete", None, usable=True)
        return trial.state == "running"

    def end(self, trial: Trial, state: State, reason: str | None, usable: bool = False) -> None:
        if trial.state != "running":
            return
        trial.state, trial.reason, trial.usable = state, reason and reason[:_REASON_LENGTH], usable
        outcome = self._outcomes.pop(trial.number, None)
        if outcome and usable:
            self.shelf[trial.number] = outcome.outputs
        # The journal first: if the driver dies in between, the trial is interrupted in both records.
        self._observer.ended(trial, outcome, standing(self.trials))
        self._study.tell(trial)

    def interrupt(self) -> None:
        for trial in self.trials:
            self.end(trial, "interrupted", "The search was stopped while this trial ran.")

    def _has_adapted(self, trial: Trial) -> bool:
        """Until then, its score says nothing about its settings."""
        warmup = max((float(trial.params[name]) for name in find_method(trial.method).warmups), default=0)
        return not warmup or trial.steps >= (warmup + _SHARE_TO_ADAPT) * self._plan.template.train.steps

    def _counted(self, is_baseline: bool) -> list[Trial]:
        return [
            trial
            for trial in self.trials
            if trial.is_baseline == is_baseline and trial.state != "interrupted"
        ]

    def _untried(self, candidates: list[Candidate], is_baseline: bool) -> list[Candidate]:
        tried = [Candidate(trial.method, trial.params) for trial in self._counted(is_baseline)]
        return [candidate for candidate in candidates if candidate not in tried]

    def _untried_seeds(self) -> list[int]:
        count = self._plan.spec.search.baseline_seeds if self._baselines else 1
        tried = {trial.seed for trial in self._counted(is_baseline=True)}
        seeds = ((self._seed + offset) % (MAX_SEED + 1) for offset in range(1, count))
        return [seed for seed in seeds if seed not in tried]

    def _next_retry(self) -> tuple[int, Candidate] | tuple[None, None]:
        trials = self._counted(is_baseline=False)
        retried = {trial.retry_of for trial in trials}
        for trial in trials:
            if trial.state == "stalled" and trial.retry_of is None and trial.number not in retried:
                retry = self._plan.space.with_lower_alpha(Candidate(trial.method, trial.params))
                if retry:
                    return trial.number, retry
        return None, None
