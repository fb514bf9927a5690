"""Starting trials, and what each report means. An executor only carries these decisions out."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from shiftune.engine.messages import Outcome, Update
from shiftune.engine.plan import Plan
from shiftune.engine.sampler import Sampler
from shiftune.engine.stopping import halve
from shiftune.engine.trial_queue import TrialQueue
from shiftune.records import Selection, State, Trial
from shiftune.selection.output_store import OutputStore
from shiftune.selection.ranking import provisional_selection
from shiftune.specs.space import Candidate
from shiftune.state.storage import Storage
from shiftune.state.study import Study
from shiftune_models.configuration.config import Config, Member
from shiftune_models.functions.mistakes import LoopError
from shiftune_models.functions.running import FunctionError

logger = logging.getLogger(__name__)

_REASON_LENGTH = 600
_MOST_FAILED = 3


class Observer(Protocol):
    """It is told everything and answers nothing, so what it knows, such as audit labels, cannot steer."""

    def started(self, trial: Trial, config: Config) -> None:
        return

    def reported(self, trial: Trial, update: Update) -> None:
        return

    def ended(self, trial: Trial, outcome: Outcome | None, selection: Selection) -> None:
        return


class Coordinator:
    def __init__(
        self,
        plan: Plan,
        storage: Storage,
        observer: Observer,
        study: Study | None = None,
        earlier_trials: Sequence[Trial] = (),
        warm_starts: Sequence[Candidate] = (),
    ) -> None:
        """A search without a `study` cannot go on later. `warm_starts` are the configs to try first."""
        search = plan.spec.search
        self.plan = plan
        self.storage = storage
        self.trials = list(earlier_trials)
        self.outputs = OutputStore(storage, plan.task)
        has_ended = any(x.members for x in earlier_trials) and any(x.is_baseline for x in earlier_trials)
        if has_ended and not plan.kept.has_same_starts:  # Another portfolio's baselines would reopen it.
            search = search.model_copy(update={"baselines": 0})
        mixes_baselines = plan.mixes and plan.mixer.is_blind_on_columns
        varies_seeds = plan.may_mix and plan.task.defaults.budget.varies_seeds
        self.queue = TrialQueue(search, plan.space, warm_starts, plan.mixes, mixes_baselines, varies_seeds)
        self._observer = observer
        self._study = study
        self._sampler = Sampler(plan.space, search.seed, search.sampler, earlier_trials)
        self._outcomes: dict[int, Outcome] = {}
        self._has_warned = False

    def remaining(self) -> tuple[int, int]:
        return self.queue.remaining(self.trials)

    def start_next(self, on_gpu: bool | None = None) -> Trial | None:
        """Start the next trial, or with `on_gpu`, the next that may use a GPU or the next that does not."""
        orders = self.queue.startable(self.trials)
        order = next((x for x in orders if on_gpu in (None, self.queue.may_use_gpu(x))), None)
        if order is None:
            return None
        self.queue.start_clock()
        number, chosen = len(self.trials), order.candidate
        if chosen is None or not (order.is_baseline or chosen in self.plan.space.simple):
            chosen = self._sampler.ask(number, chosen)
        trial = Trial(number, order.is_baseline, chosen.method, chosen.params, order.retry_of, order.seed)
        return self.start(trial)

    def start(self, trial: Trial) -> Trial:
        if self._study:
            self._study.start(trial, self.plan.space)
        self.trials.append(trial)
        self._observer.started(trial, self.config(trial))
        return trial

    def config(self, trial: Trial) -> Config:
        def member(number: float, weight: float) -> Member:
            own = self.plan.config(self.trials[int(number)])
            ends_at = (own.train.selected_step or own.train.steps) / own.train.steps
            part = None if own.model == self.plan.template.model else own.model.label
            return Member(
                int(number), weight, own.method, own.params, own.train.seed, ends_at, own.temperature, part
            )

        return replace(self.plan.config(trial), members=tuple(member(*each) for each in trial.members))

    def report(self, trial: Trial, update: Update) -> bool:
        """Take in a trial's update, and return whether the trial goes on."""
        if isinstance(update.fatal, LoopError):
            raise LoopError(f"{update.fatal} {self._fresh_start}")
        if update.fatal:
            raise update.fatal
        if update.warning and not self._has_warned:
            logger.warning("%s", update.warning)
            self._has_warned = True
        trial.steps = update.step or trial.steps
        trial.seconds = update.seconds or trial.seconds
        trial.precision = update.placement.get("precision", trial.precision)
        if update.selected:
            trial.measures, trial.selected_step = update.selected, update.selected_step
        if update.outcome:
            self._outcomes[trial.number] = update.outcome
        self._observer.reported(trial, update)
        stop = update.stop
        if not update.last:
            stop = halve(self.plan.stopping, trial, self.trials, self.plan.template.train.steps)
            if stop and stop.usable and trial.number not in self._outcomes:
                stop = None  # It has sent no model, so it can win only by running to its end.
        if stop:
            self.end(trial, stop.state, stop.reason, stop.usable)
        elif update.last:
            self.end(trial, "complete", None, usable=True)
        if update.traceback and self.plan.template.function:
            self._give_up_if_all_fail(update.traceback)
        return trial.state == "running"

    def _give_up_if_all_fail(self, traceback: str) -> None:
        """An error late in the user's own code would otherwise cost them the whole search."""
        ended = [trial for trial in self.trials if trial.state != "running"]
        if len(ended) >= _MOST_FAILED and all(trial.state == "failed" for trial in ended):
            raise FunctionError(f"Every trial fails.\n{traceback}{self._fresh_start}")

    @property
    def _fresh_start(self) -> str:
        return f"Once that is mended, run `shiftune delete {self.plan.spec.name}` and search again."

    def end(self, trial: Trial, state: State, reason: str | None, usable: bool = False) -> None:
        if trial.state == "running":
            self.check_lock()
            self._announce_end(trial, state, reason, usable)
            if self._study:
                self._study.end(trial)

    def interrupt(self) -> None:
        """End the running trials, in the journal first. A later driver can fill in the study from that."""
        running = [trial for trial in self.trials if trial.state == "running"]
        for trial in running:
            self._announce_end(trial, "interrupted", "The search was stopped while this trial ran.", False)
        if self._study:
            for trial in running:
                self._study.end(trial, retry_seconds=0)

    def check_lock(self) -> None:
        if self._study:
            self._study.check_lock()

    def _announce_end(self, trial: Trial, state: State, reason: str | None, usable: bool) -> None:
        # The trial itself changes only once the journal has its end, which a full disk can refuse.
        ended = replace(trial, state=state, reason=reason and reason[:_REASON_LENGTH], usable=usable)
        outcome = self._outcomes.pop(trial.number, None)
        if outcome and usable:
            self.outputs[trial.number] = outcome.outputs
        may_mix = self.plan.may_mix and self.plan.mixer.takes(ended)
        # Only its own code can build a function's model, so that cannot predict the rest of the target later.
        predicts_later = usable and not self.plan.template.function
        if outcome and (may_mix or (predicts_later and outcome.whole is None)):
            self.outputs.keep_model(trial.number, outcome.model_name, outcome.weights)
        so_far = provisional_selection([ended if each is trial else each for each in self.trials])
        self._observer.ended(ended, outcome, so_far)
        vars(trial).update(vars(ended))
        self._sampler.tell(trial)
