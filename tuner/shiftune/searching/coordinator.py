"""Starting trials, and what each report means. Ray Tune only carries these decisions out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from shiftune.records import Selection, State, Trial
from shiftune.searching.agenda import Agenda
from shiftune.searching.messages import Outcome, Update
from shiftune.searching.plan import Plan
from shiftune.searching.sampler import Sampler
from shiftune.searching.study import Study
from shiftune.selection.outputs import OutputShelf
from shiftune.selection.standing import standing
from shiftune.space import Candidate
from shiftune.stopping import halve
from shiftune_models.config import Config

_REASON_LENGTH = 600


class Observer(Protocol):
    """Is told everything, and answers nothing: so what it knows, such as audit labels, cannot steer."""

    def started(self, trial: Trial, config: Config) -> None: ...

    def reported(self, trial: Trial, update: Update) -> None: ...

    def ended(self, trial: Trial, outcome: Outcome | None, selection: Selection) -> None: ...


class Coordinator:
    def __init__(
        self,
        plan: Plan,
        study: Study,
        trials: Sequence[Trial],
        shelf: OutputShelf,
        observer: Observer,
        leads: Sequence[Candidate] = (),
    ) -> None:
        """`trials` are the earlier ones, and `leads` the configs to try first."""
        self.plan, self.trials, self.shelf = plan, list(trials), shelf
        self._study, self._observer, search = study, observer, plan.spec.search
        self.agenda = Agenda(search, plan.space, leads)
        self._sampler = Sampler(plan.space, search.seed, search.sampler, trials)
        self._outcomes: dict[int, Outcome] = {}

    def remaining(self) -> tuple[int, int]:
        return self.agenda.remaining(self.trials)

    def start_next(self) -> Trial | None:
        if (order := self.agenda.next(self.trials)) is None:
            return None
        self.agenda.start_clock()
        number = len(self.trials)
        candidate = order.candidate if order.is_baseline else self._sampler.ask(number, order.candidate)
        assert candidate is not None
        trial = Trial(
            number, order.is_baseline, candidate.method, candidate.params, order.retry_of, order.seed
        )
        self._study.start(trial)
        self.trials.append(trial)
        self._observer.started(trial, self.plan.config(trial))
        return trial

    def report(self, trial: Trial, update: Update) -> bool:
        """Take in a worker's report, and say whether its trial goes on."""
        trial.steps, trial.seconds = update.step or trial.steps, update.seconds or trial.seconds
        trial.precision = update.placement.get("precision", trial.precision)
        if update.selected:
            trial.measures, trial.selected_step = update.selected, update.selected_step
        if update.outcome:
            self._outcomes[trial.number] = update.outcome
        self._observer.reported(trial, update)
        stop = update.stop
        if not update.last:
            stop = halve(self.plan.stopping, trial, self.trials, self.plan.template.train.steps)
        if stop:
            self.end(trial, stop.state, stop.reason, stop.usable)
        elif update.last:
            self.end(trial, "complete", None, usable=True)
        return trial.state == "running"

    def end(self, trial: Trial, state: State, reason: str | None, usable: bool = False) -> None:
        if trial.state == "running":
            self.check_lock()
            self._announce_end(trial, state, reason, usable)
            self._study.end(trial)

    def interrupt(self) -> None:
        """The journal comes first. If the study's database is away, a later driver fills it in from that."""
        running = [trial for trial in self.trials if trial.state == "running"]
        for trial in running:
            self._announce_end(trial, "interrupted", "The search was stopped while this trial ran.", False)
        for trial in running:
            self._study.end(trial, patience=0)

    def check_lock(self) -> None:
        self._study.check_lock()

    def _announce_end(self, trial: Trial, state: State, reason: str | None, usable: bool) -> None:
        # The trial itself changes only once the journal has its end, which a full disk can refuse.
        ended = replace(trial, state=state, reason=reason and reason[:_REASON_LENGTH], usable=usable)
        outcome = self._outcomes.pop(trial.number, None)
        if outcome and usable:
            self.shelf[trial.number] = outcome.outputs
        self._observer.ended(ended, outcome, standing([ended if t is trial else t for t in self.trials]))
        vars(trial).update(vars(ended))
        self._sampler.tell(trial)
