"""One trial, a report at a time: train, score, select a step, and watch for a reason to stop."""

import errno
import json
import math
import socket
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from shiftune.engine.messages import Outcome, Update
from shiftune.engine.stopping import FITTED_ACCURACY, EarlyStopper, Stop, past_warmup, rungs_reached
from shiftune.engine.workload import Workload
from shiftune.selection.outputs import TrialOutputs
from shiftune.selection.ranking import sort_key
from shiftune.state.storage import pack, unpack
from shiftune.system.failures import is_full_disk
from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import Labelled
from shiftune_models.functions.learner import OwnCode
from shiftune_models.functions.mistakes import LoopError
from shiftune_models.methods import METHODS
from shiftune_models.nets.runtime import using_threads
from shiftune_models.tasks.strata import entropy, or_ones
from shiftune_models.training.gradient.cuda_graphs import CaptureError
from shiftune_models.training.learner import (
    CrossFitted,
    Illustrated,
    Learner,
    Probed,
    Resumable,
    Rewindable,
)
from shiftune_models.validation.measures import probe_accuracy
from shiftune_models.validation.scoring import Assessment, Scorer, as_measured, scored_rows

MOST_PREDICTED = 20_000  # rows of a target, for every trial to predict it whole
_PROBE_ROWS = 512
_MOSTLY_ONE = 2 / 3


@dataclass(frozen=True)
class _Selected:
    step: int
    assessment: Assessment
    snapshot: bytes | None  # None if the learner cannot be rewound


class TrialRun:
    def __init__(
        self, config: Config, workload: Workload, open_array: OpenArray, device: torch.device
    ) -> None:
        self._started = time.monotonic()
        self._workload = workload
        self._open_array = open_array
        self.learner = workload.start_learner(config, workload.prepared, open_array, device)
        self._config = self.learner.config
        self._reports = self.learner.run()
        self._placement = {"device": device.type, "precision": self._config.train.precision}

        domains, labelled = workload.prepared.domains, workload.prepared.domains.labelled
        self._task = labelled.task
        score = workload.validator.score
        shift, calibrates = workload.domain_shift, not isinstance(self.learner, CrossFitted)
        self._scorer = Scorer(config, domains, open_array, score, shift, workload.metric, calibrates)
        rows, is_balanced = labelled.training_rows, self._config.params.get("sampling") == "balanced"
        weights = or_ones(labelled.weights, labelled.labels)[rows]
        self._stopper = EarlyStopper(
            workload.stopping,
            config.train.steps,
            None
            if config.function
            else self._task.head.chance_loss(labelled.labels[rows], is_balanced, weights),
            partial(_probe, self.learner),  # A bound method would keep ended trials in memory, by a cycle.
            METHODS.find(config.method).needs_target,
            _expected_entropy(workload),
            _above_chance(labelled) if config.function else FITTED_ACCURACY,
        )
        budget, is_on_labels = self._task.defaults.budget, domains.validation and not config.function
        self._most_scorings = budget.scorings_on_labels if is_on_labels else budget.scorings
        self._selected: _Selected | None = None
        self._rungs = self._scorings = self._sent_step = 0

    def advance(self) -> Update:
        steps, rules = self._config.train.steps, self._workload.stopping
        with using_threads(self._config.train.threads):
            report = next(self._reports)
            curves = dict(report.curves)
            scorings = self._most_scorings * report.step // steps
            rungs = rungs_reached(rules, self._config, report.step, steps)
            at_rung = rungs > self._rungs
            # A run that cannot be rewound has no use for a score until that can stop it.
            may_end_early = isinstance(self.learner, Rewindable)
            is_of_use = may_end_early or report.step == steps or past_warmup(rules, report.step, steps)
            if report.finite and ((scorings > self._scorings and is_of_use) or at_rung):
                curves |= self._assess(report.step)
            stop = self._stopper.check(report.step, curves)
            if stop and report.finite and "score" not in curves:
                curves |= self._assess(report.step)
            last = stop is not None or report.step == steps
            # Without rewinding, only a run that has ended by itself is one that production can repeat.
            if stop and not may_end_early:
                stop = replace(stop, usable=False)
            outcome = self._unsent_outcome(report.step) if last or (at_rung and may_end_early) else None
        self._rungs, self._scorings = rungs, scorings
        update = Update(report.step, time.monotonic() - self._started, curves, stop=stop, last=last)
        update.at_rung = at_rung
        update.outcome = outcome
        if report.step == steps and isinstance(self.learner, OwnCode):
            update.warning = self.learner.warning()
        update.placement, self._placement = self._placement, {}  # Only the first update has it.
        if self._selected:
            update.selected, update.selected_step = self._selected.assessment.measures, self._selected.step
        return update

    def close(self) -> None:
        self._reports.close()
        if isinstance(self.learner, OwnCode):
            self.learner.close()

    def checkpoint(self) -> bytes | None:
        """Return what another worker needs to go on from here, if one can. Only this driver reads it."""
        if not isinstance(self.learner, Resumable):
            return None
        state = {
            "seconds": time.monotonic() - self._started,
            "history": self._stopper.history,
            "counts": [self._rungs, self._scorings],
            "selected_step": self._selected and self._selected.step,
        }
        parts = {"state": json.dumps(state).encode(), "latest": self.learner.checkpoint()}
        if self._selected and self._selected.snapshot:
            parts["selected"] = self._selected.snapshot
        return pack(parts)

    def restore(self, checkpoint: bytes) -> None:
        learner, parts = self.learner, unpack(checkpoint)
        state = json.loads(parts["state"])
        assert isinstance(learner, Resumable)
        learner.restore(parts["latest"])
        if "selected" in parts and isinstance(learner, Rewindable):
            with learner.rewound(parts["selected"]), using_threads(self._config.train.threads):
                self._assess(state["selected_step"])
        self._started = time.monotonic() - state["seconds"]
        self._stopper.history = state["history"]
        self._rungs, self._scorings = state["counts"]
        self._placement["resumed_from_step"] = str(learner.steps_done)

    def _assess(self, step: int) -> dict[str, float]:
        """Score the current weights. Select them if they are the best, or if there is no going back."""
        assessment = self._scorer.assess(self.learner.model.sketch)
        if not assessment.measures:
            return {"network_output": math.nan}
        best = self._selected
        if not isinstance(self.learner, Rewindable):
            self._selected = _Selected(step, assessment, None)
        elif not best or sort_key(assessment.measures) >= sort_key(best.assessment.measures):
            self._selected = _Selected(step, assessment, self.learner.snapshot())
        return assessment.measures

    def _unsent_outcome(self, step: int) -> Outcome | None:
        selected, learner = self._selected, self.learner
        if selected is None or selected.step == self._sent_step:
            return None
        self._sent_step = selected.step
        if selected.snapshot is not None and isinstance(learner, Rewindable):
            with learner.rewound(selected.snapshot):
                return self._outcome(selected)
        return self._outcome(selected) if selected.step == step else None

    def _outcome(self, selected: _Selected) -> Outcome:
        config = as_measured(self._config.ending_at(selected.step), selected.assessment.measures)
        model = self.learner.model
        audit, target = self._workload.audit_inputs, self._workload.prepared.domains.target
        assert target is not None
        pictures = self.learner.pictures() if isinstance(self.learner, Illustrated) else {}

        def calibrated(samples: Array) -> Array:
            return self._task.calibration.apply(model.infer(samples).outputs, config.temperature)

        outputs, whole = TrialOutputs.of(self._task, selected.assessment), None
        is_audited = audit is not None and audit.digest == target.digest
        if not selected.assessment.target.is_coarse:
            whole = self._whole(outputs.calibrated, calibrated, is_audited)
        audited = whole if is_audited else None
        if audit and audited is None:
            audited = calibrated(self._open_array(audit.digest))
        files = self.learner.files() if isinstance(self.learner, OwnCode) else {}
        return Outcome(config, model.name, model.weights(), outputs, audited, pictures, whole, files)

    def _whole(self, scored: Array, calibrated: Callable[[Array], Array], is_audited: bool) -> Array | None:
        """Return the outputs on the whole target if they are cheap, or if the audit needs them anyway."""
        config, domains = self._config, self._workload.prepared.domains
        assert domains.target is not None
        samples, contents = self._open_array(domains.target.digest), domains.target.contents
        if len(samples) == len(scored):
            return scored
        if len(samples) > MOST_PREDICTED:
            return None
        if contents is not None and contents.max() < len(scored):
            return scored[contents]  # The other rows are repeats.
        # The scoring sample grows with the training, and only that shows what a function's model costs.
        if config.function:
            return calibrated(samples) if len(samples) <= 4 * len(scored) else None
        if self._task.defaults.budget.row_cost == 1:
            return calibrated(samples) if len(config.model.trained_shape) == 1 else None
        if not is_audited:
            return None
        rows = scored_rows(config, domains, self._open_array)
        rest = np.setdiff1d(np.arange(len(samples)), rows)
        return np.concatenate([scored, calibrated(samples[rest])])[np.argsort([*rows, *rest])]


def failure(error: Exception) -> Update:
    """Return the last update of a trial that has raised this error."""
    if isinstance(error, CaptureError | LoopError):
        return Update(0, 0.0, last=True, fatal=type(error)(str(error)))  # Its cause may not survive pickling.
    if is_full_disk(error):
        full = OSError(errno.ENOSPC, f"On the node {socket.gethostname()}: {error}")
        return Update(0, 0.0, last=True, fatal=full)
    reason = f"{type(error).__name__}: {error}"
    # On the CPU, torch has no type of error for this.
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in reason:
        reason = f"It ran out of memory. {reason}"
    return Update(0, 0.0, stop=Stop("failed", reason), last=True, traceback=traceback.format_exc())


def _probe(learner: Learner) -> float:
    features = learner.discriminator_inputs(_PROBE_ROWS) if isinstance(learner, Probed) else None
    return probe_accuracy(*features) if features else 0.0


def _above_chance(labelled: Labelled) -> float:
    """Return an accuracy that shows learning: a quarter of the way up from that of shuffled labels."""
    labels = labelled.labels[labelled.validation_rows]
    chance = max(labelled.task.metrics.primary(np.roll(labels, 1, axis=0), labels, labelled.is_skewed), 0)
    return chance + (1 - chance) / 4


def _expected_entropy(workload: Workload) -> float:
    """Return that of the source's strata, unless what is known of the target's shares has less."""
    domains, shift = workload.prepared.domains, workload.domain_shift
    known = shift.stated_shares if shift else None
    if domains.validation:
        labelled, rows = domains.validation, domains.validation.validation_rows
        known = labelled.task.labels.shares(labelled.labels[rows], labelled.weights_of(rows))
    elif shift and known is None:
        known = shift.voted_shares
        if known is not None and known.max() > _MOSTLY_ONE:
            return 0.0  # A vote is noisy, so the truth may be nearly all one stratum.
    return min(float(entropy(shares)) for shares in (domains.labelled.shares, known) if shares is not None)
