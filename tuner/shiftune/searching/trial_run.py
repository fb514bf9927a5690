"""One trial, a report at a time: train, score, keep the best checkpoint, and watch for a reason to stop."""

import json
import math
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import safetensors.torch
import torch

from shiftune.searching.messages import Outcome, Update, Workload
from shiftune.selection.outputs import TrialOutputs
from shiftune.selection.standing import merit
from shiftune.stopping import Watch, rungs_reached
from shiftune.storage import pack, unpack
from shiftune_models import validators
from shiftune_models.config import Config
from shiftune_models.data.domains import OpenArray
from shiftune_models.nets.fetching import dump_weights
from shiftune_models.runtime import using_threads
from shiftune_models.scoring import Assessment, Scorer, labelled_validation
from shiftune_models.training import REPORTS, Trainer

_PROBE_ROWS = 512
_SCORINGS = 5  # more would cost over a tenth of a trial


@dataclass(frozen=True)
class _Checkpoint:
    step: int
    assessment: Assessment
    weights: dict[str, torch.Tensor]


def _probe(trainer: Trainer) -> float:
    features = trainer.discriminator_inputs(_PROBE_ROWS)
    return validators.probe_accuracy(*features) if features else 0.0


def _target_entropy(workload: Workload) -> float:
    """Of the class shares that the user stated, or those of the labels given for choosing."""
    if validation := labelled_validation(workload.materials.domains):
        labels = validation.labels[validation.validation_rows]
        return float(validators.entropy(np.bincount(labels) / len(labels)))
    stated = workload.survey.class_shares if workload.survey else None
    return math.inf if stated is None else float(validators.entropy(stated))


class TrialRun:
    def __init__(
        self,
        config: Config,
        is_baseline: bool,
        workload: Workload,
        open_array: OpenArray,
        device: torch.device,
    ) -> None:
        self._started = time.monotonic()
        self._is_baseline, self._workload, self._open_array = is_baseline, workload, open_array
        self._trainer = Trainer(config, workload.materials, open_array, device)
        self._config, self._reports = self._trainer.config, self._trainer.run()
        domains, sees_target = workload.materials.domains, self._trainer.method.needs_target
        self._scorer = Scorer(
            config, domains, open_array, workload.validator.score, workload.survey, workload.metric
        )
        entropy = float(validators.entropy(domains.labelled.class_shares))
        # A bound method here would be a cycle, and keep ended trials in a reused worker's memory.
        self._probe = partial(_probe, self._trainer)
        self._watch = Watch(
            workload.stopping,
            config.train.steps,
            math.log(len(domains.labelled.classes))
            if self._trainer.recipe.sampling == "balanced"
            else entropy,
            self._probe,
            sees_target,
            min(entropy, _target_entropy(workload)),
        )
        self._best: _Checkpoint | None = None
        self._rungs = 0
        self._scorings = 0
        # The labels given for choosing are few, and the best step is worth finding.
        self._most_scorings = REPORTS if labelled_validation(domains) else _SCORINGS
        self._sent_step = 0

    @property
    def steps_done(self) -> int:
        return self._trainer.steps_done

    @property
    def precision(self) -> str:
        return self._config.train.precision

    def checkpoint(self) -> bytes:
        """Everything that another worker needs to go on from here. It lasts only as long as the driver."""
        state = {
            "seconds": time.monotonic() - self._started,
            "history": self._watch.history,
            "counts": [self._rungs, self._scorings],
            "best_step": self._best and self._best.step,
        }
        best = {"best": safetensors.torch.save(self._best.weights)} if self._best else {}
        return pack({"state": json.dumps(state).encode(), "latest": self._trainer.checkpoint()} | best)

    def restore(self, checkpoint: bytes) -> None:
        parts = unpack(checkpoint)
        state = json.loads(parts["state"])
        self._trainer.restore(parts["latest"])
        if "best" in parts:
            best = safetensors.torch.load(parts["best"])
            with self._trainer.with_weights(best), using_threads(self._config.train.threads):
                self._assess(state["best_step"])
        self._started, self._watch.history = time.monotonic() - state["seconds"], state["history"]
        self._rungs, self._scorings = state["counts"]

    def advance(self) -> Update:
        steps = self._config.train.steps
        with using_threads(self._config.train.threads):
            report = next(self._reports)
            curves, scorings = dict(report.curves), self._most_scorings * report.step // steps
            rungs = rungs_reached(self._workload.stopping, self._config, report.step, steps)
            if report.finite and (scorings > self._scorings or rungs > self._rungs):
                curves |= self._assess(report.step)
            stop = self._watch.check(report.step, curves)
            if stop and report.finite and "score" not in curves:
                curves |= self._assess(report.step)
            last = stop is not None or report.step == steps
            at_rung = rungs > self._rungs
            outcome = self._unsent_outcome() if last or at_rung else None
            self._rungs, self._scorings = rungs, scorings
        update = Update(report.step, time.monotonic() - self._started, curves, stop=stop, last=last)
        if self._best:
            update.selected, update.selected_step = self._best.assessment.measures, self._best.step
        update.outcome, update.at_rung = outcome, at_rung
        return update

    def _assess(self, step: int) -> dict[str, float]:
        assessment = self._scorer.assess(self._trainer.network)
        if not assessment.measures:
            return {"network_output": math.nan}
        self._keep(step, assessment)
        return assessment.measures

    def _keep(self, step: int, assessment: Assessment) -> None:
        best = merit(self._best.assessment.measures, self._is_baseline) if self._best else None
        if best is None or merit(assessment.measures, self._is_baseline) >= best:
            self._best = _Checkpoint(step, assessment, self._trainer.weights())

    def _unsent_outcome(self) -> Outcome | None:
        best, audit = self._best, self._workload.audit_inputs
        if best is None or best.step == self._sent_step:
            return None
        self._sent_step = best.step
        with self._trainer.with_weights(best.weights):
            network, pictures = self._trainer.network, self._trainer.pictures()
            audited = network.infer(self._open_array(audit.digest)).probabilities.argmax(1) if audit else None
            weights = dump_weights(network)
        target, source = best.assessment.target, best.assessment.source
        outputs = TrialOutputs(
            target.probabilities, target.features, source.features if source else target.features[:0]
        )
        config = self._config.ending_at(best.step)
        return Outcome(config, weights, outputs, audited, pictures)
