"""A whole search in this process, through its own coordinator, but without Ray and MLflow."""

import tempfile
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from replay_record import CPU, Unobserved
from shiftune.engine.coordinator import Coordinator
from shiftune.engine.ensembling import add_ensemble
from shiftune.engine.messages import Outcome, Workload
from shiftune.engine.plan import Plan
from shiftune.engine.trial_run import TrialRun
from shiftune.ray_backend.capacity import Slots
from shiftune.ray_backend.features import with_features, with_survey
from shiftune.records import Selection, Trial
from shiftune.selection.outputs import OutputStore
from shiftune.selection.verdict import give_verdict
from shiftune.state.locking import SearchLock, study_url
from shiftune.state.storage import Storage
from shiftune.state.study import Study
from shiftune.tracking.audit import Audit
from shiftune_models.data.store import ArrayStore
from shiftune_models.training.unknown import with_guessed_labels
from shiftune_models.validation.survey import Survey

ONE_SLOT = Slots(1, 0, 1)


class Keeper(Unobserved):
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def ended(self, trial: Trial, outcome: Outcome | None, selection: Any) -> None:
        if outcome and trial.usable:
            self.arrays[f"{trial.number}.probabilities"] = outcome.outputs.probabilities
            self.arrays[f"{trial.number}.audited"] = outcome.audit_predictions


def workload_here(plan: Plan, audit: Audit | None, store: ArrayStore) -> Workload:
    """An encoder's features have to be in the store already."""
    workload = Workload.of(plan, audit and audit.inputs)
    if plan.template.model.has_encoder:
        workload = with_features(workload, plan.template, store, ONE_SLOT, print)
    workload = replace(workload, prepared=with_guessed_labels(workload.prepared, plan.template, store))
    return with_survey(workload, plan, store, ONE_SLOT)


def search_here(plan: Plan, audit: Audit, store: ArrayStore) -> tuple[list[Trial], Survey, Selection, Keeper]:
    workload, keeper = workload_here(plan, audit, store), Keeper()
    with tempfile.TemporaryDirectory() as scratch:
        lock = SearchLock("picks", study_url("", f"sqlite:///{scratch}/study.db"))
        with closing(Study(lock, plan.space)) as study:
            coordinator = Coordinator(plan, study, [], OutputStore(Storage(scratch), audit.task), keeper)
            while trial := coordinator.start_next():
                run = TrialRun(plan.config(trial), workload, store.open, CPU)
                while coordinator.report(trial, run.advance()):
                    pass
            add_ensemble(coordinator, workload, store.open)
            selection = give_verdict(coordinator.pool(workload.survey, None), plan.validator)
    return coordinator.trials, workload.survey, selection, keeper
