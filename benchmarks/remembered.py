"""Searches through the product's own coordinator, whose trials are each trained once and then remembered."""

import hashlib
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import r2_score

from in_process import planned, workload_here
from shiftune.engine.coordinator import Coordinator
from shiftune.engine.ensembling import add_ensemble
from shiftune.engine.in_process import Keeper, Unrecorded
from shiftune.engine.messages import Outcome, Update
from shiftune.engine.plan import Plan
from shiftune.engine.portfolio import suited
from shiftune.engine.trial_run import TrialRun
from shiftune.records import Trial
from shiftune.selection.outputs import OutputStore
from shiftune.selection.verdict import give_verdict
from shiftune.specs.space import Candidate
from shiftune.specs.spec import load_spec
from shiftune.state.storage import Storage
from shiftune.system.home import data_cache
from shiftune.tracking.audit import Audit
from shiftune_models.configuration.settings import Start
from shiftune_models.data.store import ArrayStore
from shiftune_models.validation.scoring import scored_rows


class Remembered:
    """One task. The target's labels are read only by `figure`."""

    def __init__(self, spec: dict[str, Any], folder: Path) -> None:
        self._store, self._folder = ArrayStore(data_cache()), folder
        folder.mkdir(parents=True, exist_ok=True)
        if not (kept := folder / "task.pickle").exists():
            plan = planned(load_spec(spec), self._store)
            audit = Audit.prepare(spec["data"]["target"], plan, self._store)
            truth = audit.labels[scored_rows(plan.template, plan.prepared.domains, self._store.open)]
            kept.write_bytes(pickle.dumps((plan, workload_here(plan, None, self._store), truth)))
        self.plan, self._workload, self._truth = pickle.loads(kept.read_bytes())
        self.survey = self._workload.survey
        self._runs: dict[str, list[Update]] = {}

    def figure(self, probabilities: np.ndarray) -> float:
        """In points, on the scoring sample: the search's metric, or for regression R²."""
        task = self.plan.prepared.domains.labelled.task
        found = task.predict(probabilities)
        if not task.has_classes:
            return 100 * r2_score(self._truth, found)
        return 100 * task.accuracy(found, self._truth, self.plan.metric == "balanced_accuracy")

    def updates(self, trial: Trial) -> Iterator[Update]:
        """As far as the caller reads."""
        key = str((trial.method, sorted(trial.params.items()), trial.seed))
        path = self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:20]}.pickle"
        known = self._runs.setdefault(
            key, pickle.loads(path.read_bytes()) if key not in self._runs and path.exists() else []
        )
        yield from known
        if known and known[-1].last:
            return
        config = self.plan.config(Trial(0, False, trial.method, trial.params, seed=trial.seed))
        run, found, outcome = (
            TrialRun(config, self._workload, self._store.open, torch.device("cpu")),
            [],
            None,
        )
        try:
            while not (found and found[-1].last):
                update = run.advance()
                outcome = _lean(update.outcome) if update.outcome else outcome
                found.append(replace(update, outcome=outcome))
                if len(found) > len(known):
                    yield found[-1]
        finally:
            self._runs[key] = found
            path.write_bytes(pickle.dumps(found))

    def candidates(self, starts: Sequence[Start]) -> list[Candidate]:
        return [self.plan.space.completed(*suited(start, self.plan.prepared)) for start in starts]

    def whole(self, candidate: Candidate) -> tuple[Trial, np.ndarray | None]:
        """Run to its end, with its probabilities if it is usable."""
        trial = Trial(0, False, candidate.method, candidate.params)
        *_, last = self.updates(trial)
        trial.measures, trial.usable = last.selected, last.stop is None
        return trial, last.outcome.outputs.probabilities if trial.usable else None

    def starting_from(self, starts: Sequence[Start], **search: Any) -> Plan:
        space, spec = copy(self.plan.space), self.plan.spec
        space.starts = self.candidates(starts)
        return replace(
            self.plan,
            space=space,
            spec=spec.model_copy(update={"search": spec.search.model_copy(update=search)}),
        )

    def search(self, plan: Plan) -> tuple[list[Trial], dict[int, float], int]:
        """Its trials, the figure of each that is usable, and the winner's number."""
        keeper, task = Keeper(), plan.prepared.domains.labelled.task
        with tempfile.TemporaryDirectory() as scratch:
            coordinator = Coordinator(plan, Unrecorded(), [], OutputStore(Storage(scratch), task), keeper)
            while trial := coordinator.start_next():
                with closing(self.updates(trial)) as updates:
                    all(coordinator.report(trial, update) for update in updates)
            add_ensemble(coordinator, self._workload, self._store.open)
            winner = give_verdict(coordinator.pool(self._workload.survey, None), plan.validator).winner
        usable = (trial.number for trial in coordinator.trials if trial.usable)
        return (
            coordinator.trials,
            {n: self.figure(keeper.outcomes[n].outputs.probabilities) for n in usable},
            winner,
        )


def _lean(outcome: Outcome) -> Outcome:
    nothing = np.zeros((0, 0))
    return replace(
        outcome,
        whole=None,
        outputs=replace(outcome.outputs, target_features=nothing, source_features=nothing),
    )
