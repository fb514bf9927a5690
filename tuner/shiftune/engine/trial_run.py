"""One trial, a report at a time: train, score, keep the best checkpoint, and watch for a reason to stop."""

import json
import math
import time
from dataclasses import dataclass
from functools import partial

import torch

from shiftune.engine.messages import Outcome, Update, Workload
from shiftune.engine.outcomes import outcome_of
from shiftune.engine.stopping import EarlyStopper, rungs_reached
from shiftune.selection.ranking import sort_key
from shiftune.state.storage import pack, unpack
from shiftune_models.arrays import OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.methods import METHODS
from shiftune_models.nets.runtime import using_threads
from shiftune_models.tasks.strata import entropy, or_ones
from shiftune_models.training.learner import REPORTS, Learner
from shiftune_models.training.resolution import start_learner
from shiftune_models.validation.measures import probe_accuracy
from shiftune_models.validation.scoring import Assessment, Scorer

_PROBE_ROWS = 512
_MOSTLY_ONE = 2 / 3
_SCORINGS = 5  # more would cost over a tenth of a trial


@dataclass(frozen=True)
class _Best:
    step: int
    assessment: Assessment
    snapshot: bytes


def _probe(learner: Learner) -> float:
    features = learner.discriminator_inputs(_PROBE_ROWS)
    return probe_accuracy(*features) if features else 0.0


def _expected_entropy(workload: Workload) -> float:
    """The source's, unless given labels, stated shares or the target's nearest in the source have less."""
    domains, survey = workload.prepared.domains, workload.survey
    told = survey.stated_shares if survey else None
    if validation := domains.validation:
        rows = validation.validation_rows
        told = validation.task.shares(validation.labels[rows], validation.weights_of(rows))
    elif survey and told is None and (told := survey.voted_shares) is not None and told.max() > _MOSTLY_ONE:
        return 0.0  # a vote is noisy, so the truth may be nearly all one stratum
    return min(float(entropy(shares)) for shares in (domains.labelled.shares, told) if shares is not None)


class TrialRun:
    def __init__(
        self,
        config: Config,
        workload: Workload,
        open_array: OpenArray,
        device: torch.device,
    ) -> None:
        self._started = time.monotonic()
        self._workload, self._open_array = workload, open_array
        self._learner = start_learner(config, workload.prepared, open_array, device)
        self._config, self._reports = self._learner.config, self._learner.run()
        domains, sees_target = workload.prepared.domains, METHODS.find(config.method).needs_target
        score, survey = workload.validator.score, workload.survey
        self._scorer = Scorer(config, domains, open_array, score, survey, workload.metric)
        labelled, balanced = domains.labelled, self._config.params.get("sampling") == "balanced"
        self._task = labelled.task
        rows = labelled.training_rows
        weights = or_ones(labelled.weights, labelled.labels)[rows]
        chance = self._task.chance_loss(labelled.labels[rows], balanced, weights)
        # A bound method here would be a cycle, and keep ended trials in a reused worker's memory.
        self._probe = partial(_probe, self._learner)
        steps, expected = config.train.steps, _expected_entropy(workload)
        self._stopper = EarlyStopper(workload.stopping, steps, chance, self._probe, sees_target, expected)
        self._best: _Best | None = None
        self._rungs = 0
        self._scorings = 0
        # The labels given for choosing are few, and the best step is worth finding.
        self._most_scorings = REPORTS if domains.validation else _SCORINGS
        self._sent_step = 0

    @property
    def steps_done(self) -> int:
        return self._learner.steps_done

    @property
    def precision(self) -> str:
        return self._config.train.precision

    def checkpoint(self) -> bytes:
        """Everything that another worker needs to go on from here. It lasts only as long as the driver."""
        state = {
            "seconds": time.monotonic() - self._started,
            "history": self._stopper.history,
            "counts": [self._rungs, self._scorings],
            "best_step": self._best and self._best.step,
        }
        best = {"best": self._best.snapshot} if self._best else {}
        return pack({"state": json.dumps(state).encode(), "latest": self._learner.checkpoint()} | best)

    def restore(self, checkpoint: bytes) -> None:
        parts = unpack(checkpoint)
        state = json.loads(parts["state"])
        self._learner.restore(parts["latest"])
        if "best" in parts:
            with self._learner.rewound(parts["best"]), using_threads(self._config.train.threads):
                self._assess(state["best_step"])
        self._started, self._stopper.history = time.monotonic() - state["seconds"], state["history"]
        self._rungs, self._scorings = state["counts"]

    def advance(self) -> Update:
        steps = self._config.train.steps
        with using_threads(self._config.train.threads):
            report = next(self._reports)
            curves, scorings = dict(report.curves), self._most_scorings * report.step // steps
            rungs = rungs_reached(self._workload.stopping, self._config, report.step, steps)
            if report.finite and (scorings > self._scorings or rungs > self._rungs):
                curves |= self._assess(report.step)
            stop = self._stopper.check(report.step, curves)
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
        assessment = self._scorer.assess(self._learner.model.infer)
        if not assessment.measures:
            return {"network_output": math.nan}
        self._keep(step, assessment)
        return assessment.measures

    def _keep(self, step: int, assessment: Assessment) -> None:
        best = sort_key(self._best.assessment.measures) if self._best else None
        if best is None or sort_key(assessment.measures) >= best:
            self._best = _Best(step, assessment, self._learner.snapshot())

    def _unsent_outcome(self) -> Outcome | None:
        if (best := self._best) is None or best.step == self._sent_step:
            return None
        self._sent_step, config, learner = best.step, self._config.ending_at(best.step), self._learner
        with learner.rewound(best.snapshot):
            return outcome_of(
                config, learner.model, best.assessment, self._workload, self._open_array, learner.pictures()
            )
