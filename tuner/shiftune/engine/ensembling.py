"""A search's last trial: an ensemble of the others. The driver builds it from their weights."""

import time
from collections.abc import Sequence
from dataclasses import replace

import torch

from shiftune.engine.coordinator import Coordinator
from shiftune.engine.messages import Update, Workload
from shiftune.engine.outcomes import outcome_of
from shiftune.engine.plan import Plan
from shiftune.records import ENSEMBLE, Trial
from shiftune.selection.mixing import mix
from shiftune_models.arrays import OpenArray
from shiftune_models.inference.ensemble import EnsembleModel
from shiftune_models.inference.models import MODELS
from shiftune_models.inputs import reads_columns
from shiftune_models.nets.runtime import using_threads
from shiftune_models.training.resolution import resolve
from shiftune_models.validation.scoring import Scorer

_CPU = torch.device("cpu")


def weights_in(plan: Plan, trials: Sequence[Trial]) -> dict[int, float]:
    model, task = plan.template.model, plan.prepared.domains.labelled.task
    classes = task.width if model.frozen else 2
    return mix(
        trials, plan.effective_count, task.has_classes, reads_columns(model), classes, not plan.is_flat
    )


def add_ensemble(coordinator: Coordinator, workload: Workload, open_array: OpenArray) -> None:
    """Unless one trial outweighs all, this ensemble exists, or the best trial ran before models were kept."""
    started, domains = time.monotonic(), workload.prepared.domains
    kept, plan = coordinator.outputs.with_models(), coordinator.plan
    weights = weights_in(plan, coordinator.trials)
    if next(iter(weights), None) in kept:
        weights = weights_in(plan, [trial for trial in coordinator.trials if trial.number in kept])
    members = [[number, weight] for number, weight in weights.items()]
    made = [x.members for x in coordinator.trials if x.method == ENSEMBLE and x.usable]
    if len(weights) < 2 or members in made or not kept >= set(weights):
        return
    trial = Trial(len(coordinator.trials), False, ENSEMBLE, {}, seed=plan.spec.search.seed, members=members)
    coordinator.start(trial)
    config, task = resolve(coordinator.config(trial), _CPU), domains.labelled.task
    stored = ((member, *coordinator.outputs.model(member.trial)) for member in config.members)
    models = [
        MODELS.find(name).load(config.of(member), task, content, _CPU) for member, name, content in stored
    ]
    model, steps = EnsembleModel(config, task, models), config.train.steps
    scorer = Scorer(config, domains, open_array, workload.validator.score, workload.survey, workload.metric)
    with using_threads(config.train.threads):
        assessment = scorer.assess(model.infer)
        outcome = outcome_of(config.ending_at(steps), model, assessment, workload, open_array, {})
    measures = assessment.measures
    update = Update(steps, time.monotonic() - started, measures, measures, steps, last=True, outcome=outcome)
    coordinator.report(
        trial, replace(update, placement={"device": "cpu", "precision": config.train.precision})
    )
