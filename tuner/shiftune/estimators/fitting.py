"""One search for an estimator: from data in memory to its winning model."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from shiftune.engine.in_process import encoding_here, plan_here, search_here
from shiftune.engine.summaries import described, profiled
from shiftune.engine.workload import prepare_workload
from shiftune.records import Best, TrialRecord
from shiftune.selection.choice import Candidates
from shiftune.specs.spec import load_spec
from shiftune.system.home import search_folder
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import ShiftuneError
from shiftune_models.frames import Records
from shiftune_models.inference.learnt import Learnt
from shiftune_models.inference.models import MODELS
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs.memory import save_data
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.nets.devices import choose_device
from shiftune_models.nets.runtime import placed


@dataclass(frozen=True)
class Fitted:
    model: Predictor
    best: Best
    trials: Records[TrialRecord]


def _with_data(spec: Mapping[str, Any], data: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    places = {role: str(save_data(own, role, folder)) for role, own in data.items()}
    return {**spec, "data": {**spec["data"], **places}}


def fit_recorded(spec: Mapping[str, Any], data: Mapping[str, Any]) -> Fitted:
    """On Ray, and in MLflow. The data is saved with the search, so that it can go on."""
    from shiftune.commands.results import pull, trials  # slow to import
    from shiftune.commands.search import search

    best = search(_with_data(spec, data, search_folder(spec["name"]) / "inputs"))
    with tempfile.TemporaryDirectory() as scratch:
        model = Predictor.load(
            pull(best.search, Path(scratch, "model")), allow_factory=best.config.model.factory
        )
    return Fitted(model, best, trials(best.search))


def fit_here(spec: Mapping[str, Any], data: Mapping[str, Any]) -> Fitted:
    """It leaves nothing behind."""
    with tempfile.TemporaryDirectory() as scratch:
        loaded, store = load_spec(_with_data(spec, data, Path(scratch))), ArrayStore(Path(scratch, "store"))
        device = choose_device("cpu" if loaded.resources.gpus_per_trial == 0 else None)
        plan, target_ids = plan_here(loaded, store, device)
        workload = prepare_workload(plan, None, store, partial(encoding_here, store, device))
        done = search_here(plan, workload, store.open, device)
        if (winner := done.selection.winner) is None:
            raise ShiftuneError(
                f"No trial gave a usable model. The first {done.trials[0].state}: {done.trials[0].reason}"
            )
        outcome, about, encoder = done.outcomes[winner], described(plan, target_ids, store.open), None
        config, task = replace(outcome.config, origin=None), about.task
        if config.model.has_encoder:
            weights = store.open(plan.prepared.weights_of(config.model)).tobytes()
            encoder = placed(build_encoder(config.model, weights), device)
        profiles = profiled(plan, workload, store.open)[0]
        learnt = Learnt.of_domains(plan.template, plan.prepared.domains, store.open).to_bytes()
    records, chosen, outputs = Records(map(TrialRecord.of, done.trials)), done.selection, outcome.outputs
    answers = task.deciding(config.decision).predict(outputs.probabilities)
    estimate = Candidates(chosen, records, lambda n: done.outcomes[n].outputs, about).estimate(
        winner, {}, answers
    )
    expected = about.expected(estimate, outputs.probabilities) if estimate else None
    model = MODELS.find(outcome.model_name).load(config, task, outcome.weights, device)
    baseline = None if chosen.baseline is None else records[chosen.baseline]
    return Fitted(
        Predictor(
            config, task, model, encoder, profiles.to_bytes() if profiles else None, expected, learnt=learnt
        ),
        Best(loaded.name, records[winner], baseline, chosen.verdict, chosen.evidence, config, estimate),
        records,
    )
