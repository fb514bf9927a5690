"""One search for an estimator: from data in memory to its winning model."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from shiftune.engine.coordinator import Coordinator, Observer
from shiftune.engine.executor import InProcess
from shiftune.engine.messages import Outcome
from shiftune.engine.plan import make_plan
from shiftune.engine.refitting import Refitting, with_labels_held_back
from shiftune.engine.search import Search, describe_data
from shiftune.records import Best, Selection, Trial, TrialRecord
from shiftune.selection.labelled import LabelledTrials, Predicted
from shiftune.selection.output_store import OutputStore
from shiftune.specs.spec import load_spec
from shiftune.state.storage import Storage
from shiftune.system.home import search_folder
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import ShiftuneError
from shiftune_models.frames import Records
from shiftune_models.inference.models import load_model
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs.memory import save_data
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.nets.runtime import placed

Fitted = tuple[Predictor, Best, Records[TrialRecord]]


class _Outcomes(dict[int, Outcome], Observer):
    """It keeps those of the usable trials, which a recorded search has in MLflow."""

    def ended(self, trial: Trial, outcome: Outcome | None, selection: Selection) -> None:
        if outcome and trial.usable:
            self[trial.number] = outcome

    def model(self, kept: OutputStore, number: int) -> tuple[str, bytes]:
        """An outranked trial is not usable, but its model is `kept` for an ensemble."""
        return (self[number].model_name, self[number].weights) if number in self else kept.model(number)


def _with_data(spec: Mapping[str, Any], data: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    places = {role: str(save_data(own, role, folder)) for role, own in data.items()}
    return {**spec, "data": {**spec["data"], **places}}


def fit_recorded(spec: Mapping[str, Any], data: Mapping[str, Any]) -> Fitted:
    """Run a search that MLflow records. The data is saved with the search, so that it can go on."""
    from shiftune.commands.results import pull, trials  # slow to import
    from shiftune.commands.search import search

    best = search(_with_data(spec, data, search_folder(spec["name"]) / "inputs"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = pull(best.search, Path(scratch, "model"))
        return Predictor.load(folder, allow_factory=best.config.model.factory), best, trials(best.search)


def fit_here(spec: Mapping[str, Any], data: Mapping[str, Any]) -> Fitted:
    """Search in this process, and leave nothing behind."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        loaded = load_spec(_with_data(spec, data, Path(scratch)))
        store = ArrayStore(Path(scratch, "store"))
        executor = InProcess(loaded, store, stack)
        plan, target_ids = make_plan(loaded, store, encode=executor.encode)
        whole, plan = plan, with_labels_held_back(plan)
        outcomes = _Outcomes()
        coordinator = Coordinator(plan, Storage(scratch, "search"), outcomes)
        search = Search(coordinator, executor)
        search.run_trials()
        ending = search.finish()
        chosen, records = ending.selection, Records(map(TrialRecord.of, coordinator.trials))
        if chosen.winner is None:
            raise ShiftuneError(
                f"No trial gave a usable model. The first {records[0].state}: {records[0].reason}"
            )
        about, learnt, predicted = describe_data(plan, target_ids, store.open), ending.learnt, Predicted()
        if plan is not whole:
            refitting = Refitting(loaded, outcomes[chosen.winner].config, chosen.winner, about, store)
            rivals = {n: outcomes[n].config for n in (chosen.winner, chosen.baseline) if n is not None}
            made = refitting.train({}, rivals, partial(outcomes.model, coordinator.outputs))
            outcomes[made.trial.number], predicted = made.outcome, made.predicted
            records.append(TrialRecord.of(made.trial))
        labelled = LabelledTrials(
            chosen,
            records,
            about,
            lambda n: outcomes[n].outputs,
            lambda _: predicted,
            {},
            predicted.held_back,
        )
        chosen = labelled.candidates.choose(labelled.labels)
        by_number: dict[int | None, TrialRecord] = {record.number: record for record in records}
        winner = by_number[chosen.winner]
        outcome, encoder = outcomes[winner.number], None
        config = replace(labelled.as_labels_set(winner.number, outcome.config, chosen), origin=None)
        learnt = made.learnt if winner.labels else learnt
        if config.model.has_encoder:
            weights = store.open(plan.prepared.weights_of(config.model)).tobytes()
            encoder = placed(build_encoder(config.model, weights), executor.device)
    estimate = labelled.estimate(winner.number, config.decision, chosen)
    outputs = plan.task.calibration.apply(outcome.outputs.calibrated, chosen.recalibration)
    expected = about.expected(estimate, outputs) if estimate else None
    model = load_model(config, plan.task, (outcome.model_name, outcome.weights), executor.device)
    profiles, known = (part.to_bytes() if part else None for part in (ending.profiles, learnt))
    predictor = Predictor(config, plan.task, model, encoder, profiles, expected, learnt=known)
    baseline = by_number.get(chosen.baseline)
    best = Best(loaded.name, winner, baseline, chosen.verdict, chosen.evidence, config, estimate)
    return predictor, best, records
