"""Adds audit accuracy to what the coordinator tells, on the way out to MLflow and the screen."""

import logging
from dataclasses import dataclass

from shiftune.engine.messages import Outcome, Update
from shiftune.records import Selection, Trial, TrialRecord
from shiftune.reporting.progress import Progress
from shiftune.tracking.audit import Audit
from shiftune.tracking.recorder import Recorder
from shiftune_models.configuration.config import Config

logger = logging.getLogger(__name__)


@dataclass
class AuditingObserver:
    recorder: Recorder
    progress: Progress
    audit: Audit | None
    warned_of_cpu: bool = False

    def started(self, trial: Trial, config: Config) -> None:
        record = TrialRecord.of(trial, None)
        self.recorder.start_trial(record, config)
        self.progress.show(record)

    def reported(self, trial: Trial, update: Update) -> None:
        if update.placement.get("gpu_ids") and update.placement["device"] == "cpu" and not self.warned_of_cpu:
            logger.warning(
                "Ray gave trial %d a GPU that torch cannot use, so it runs on the CPU.", trial.number
            )
            self.warned_of_cpu = True
        record = TrialRecord.of(trial, None)
        self.recorder.report(record, update)
        self.progress.show(record)

    def ended(self, trial: Trial, outcome: Outcome | None, selection: Selection) -> None:
        accuracy, confusion = None, None
        if self.audit and outcome and (predictions := outcome.audit_predictions) is not None:
            accuracy, confusion = self.audit.accuracy(predictions), self.audit.confusion(predictions)
        self.recorder.end_trial(trial, outcome, accuracy, confusion)
        self.recorder.select(selection)
        self.progress.show(TrialRecord.of(trial, accuracy))
