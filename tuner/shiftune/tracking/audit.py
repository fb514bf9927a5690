"""Audit labels. They stay in the driver, and join each result on its way out to MLflow and the screen."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shiftune.engine.messages import Outcome, Update
from shiftune.engine.plan import Plan
from shiftune.records import Selection, Trial, TrialRecord
from shiftune.reporting.progress import Progress
from shiftune.tracking.recorder import Recorder
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import Unlabelled
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.opening import open_labelled
from shiftune_models.tasks.base import Task


@dataclass(frozen=True)
class Audit:
    inputs: Unlabelled
    labels: Array
    task: Task
    weights: Array | None = None
    rows: Array | None = None  # of the inputs that the labels are for, unless they are for all

    @classmethod
    def prepare(cls, place: str | Sequence[str], plan: Plan, store: ArrayStore) -> "Audit":
        task = plan.prepared.domains.labelled.task
        samples, labels = open_labelled(place, "audit", plan.template.data, plan.template.model, task)
        stored = store.prepare(samples, plan.template.model)
        weights = samples.weights()
        weights = None if weights is None else weights[stored.order]
        return cls(Unlabelled(stored.digest), labels[stored.order], task, weights)

    def without(self, learnt: Array, store: ArrayStore) -> "Audit | None":
        """Leave out the samples whose labels a trial has learnt. An audit is often of the target itself."""
        seen = {sample.tobytes() for sample in learnt}
        rows = np.flatnonzero([x.tobytes() not in seen for x in np.asarray(store.open(self.inputs.digest))])
        weights = None if self.weights is None else self.weights[rows]
        if not len(rows) or (weights is not None and not weights.any()):
            return None
        return replace(self, labels=self.labels[rows], weights=weights, rows=rows)

    def confusion(self, predictions: Array) -> list[list[int]]:
        """Return the true stratum, the predicted one and the count of each cell that is not empty."""
        if self.labels.ndim > 1 or self.labels.dtype == object:  # A stratum is then only part of a label.
            return []
        pairs = np.column_stack([self.task.labels.stratify(x) for x in (self.labels, predictions)])
        return np.column_stack(np.unique(pairs, axis=0, return_counts=True)).tolist()

    def of(self, outcome: Outcome, metric: str) -> tuple[dict[str, float], list[list[int]]]:
        """Return its figures by name, the task's primary one and then the served one, and its confusion."""
        assert outcome.audit_outputs is not None
        task = self.task.deciding(outcome.config.decision)
        outputs = outcome.audit_outputs if self.rows is None else outcome.audit_outputs[self.rows]
        score = task.metrics.score(metric, outputs, self.labels, self.weights)
        name, served = task.estimates.figure(metric, score)
        primary = task.metrics.primary_of(outputs, self.labels, weights=self.weights)
        figures = {task.metrics.primary_name: primary, name: served}
        return figures, self.confusion(task.outputs.predict(outputs))

    def content_hash(self) -> str:
        weights = b"" if self.weights is None else self.weights.tobytes()
        labels = self.task.labels.as_bytes(self.labels)
        return hashlib.sha256(self.inputs.digest.encode() + labels + weights).hexdigest()


@dataclass
class AuditingObserver:
    recorder: Recorder
    progress: Progress
    audit: Audit | None

    def started(self, trial: Trial, config: Config) -> None:
        record = TrialRecord.of(trial)
        self.recorder.start_trial(record, config)
        self.progress.show(record)

    def reported(self, trial: Trial, update: Update) -> None:
        record = TrialRecord.of(trial)
        self.recorder.report(record, update)
        self.progress.show(record)

    def ended(self, trial: Trial, outcome: Outcome | None, selection: Selection) -> None:
        audit = self.audit
        if audit and outcome and outcome.audit_outputs is not None:
            figures, confusion = audit.of(outcome, self.recorder.data.metric)
            self.recorder.end_trial(trial, outcome, figures, confusion)
            record = TrialRecord.of(trial, figures)
        else:
            self.recorder.end_trial(trial, outcome)
            record = TrialRecord.of(trial)
        self.recorder.select(selection)
        self.progress.show(record)
