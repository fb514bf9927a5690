"""What is kept of a trial's model, once its best step is known."""

import numpy as np
import torch

from shiftune.engine.messages import Outcome, Workload
from shiftune.selection.outputs import TrialOutputs
from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.data.pictures import Picture
from shiftune_models.inference.model import Model
from shiftune_models.inference.models import MODELS
from shiftune_models.tasks.base import Task
from shiftune_models.validation.scoring import Assessment, as_measured

MOST_PREDICTED = 20_000  # rows of a target, for every trial to predict it whole


def calibrated(config: Config, task: Task, model: Model, samples: Array) -> Array:
    return task.tempered(model.infer(samples).probabilities, config.temperature)


def outcome_of(
    config: Config,
    model: Model,
    assessment: Assessment,
    workload: Workload,
    open_array: OpenArray,
    pictures: dict[str, Picture],
) -> Outcome:
    config, domains = as_measured(config, assessment.measures), workload.prepared.domains
    task, target, audit = domains.labelled.task, domains.target, workload.audit_inputs
    assert target is not None
    outputs, audited, whole = TrialOutputs.of(task, assessment), None, None
    if audit:
        audited = task.deciding(config.decision).predict(
            calibrated(config, task, model, open_array(audit.digest))
        )
    samples, scored = open_array(target.digest), outputs.probabilities
    if len(samples) == len(scored):
        whole = scored
    elif (
        len(samples) <= MOST_PREDICTED and target.contents is not None and target.contents.max() < len(scored)
    ):
        whole = scored[target.contents]  # the others are repeats
    elif len(samples) <= MOST_PREDICTED and len(config.model.trained_shape) == 1:
        whole = calibrated(config, task, model, samples)
    return Outcome(config, model.name, model.weights(), outputs, audited, pictures, whole)


def predict_target(
    config: Config, stored: tuple[str, bytes], workload: Workload, open_array: OpenArray, device: torch.device
) -> Array:
    """All of it, with a stored model: its name in MODELS, and its weights."""
    domains, (name, weights) = workload.prepared.domains, stored
    assert domains.target is not None
    model = MODELS.find(name).load(config, domains.labelled.task, weights, device)
    samples, task = open_array(domains.target.digest), domains.labelled.task
    starts = range(0, len(samples), MOST_PREDICTED)
    return np.concatenate([calibrated(config, task, model, samples[n : n + MOST_PREDICTED]) for n in starts])
