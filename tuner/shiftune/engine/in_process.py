"""A whole search in this process: the same trials and the same choice, without Ray or any record."""

import tempfile
from dataclasses import dataclass, field
from functools import partial

import torch

from shiftune.engine.coordinator import Coordinator
from shiftune.engine.ensembling import add_ensemble
from shiftune.engine.messages import Outcome, Update, Workload
from shiftune.engine.plan import Plan, prepare_options
from shiftune.engine.trial_run import TrialRun
from shiftune.engine.workload import with_best_backbones
from shiftune.records import Earlier, Selection, Trial
from shiftune.selection.outputs import OutputStore
from shiftune.selection.verdict import give_verdict
from shiftune.specs.spec import Spec
from shiftune.state.storage import Storage
from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import first_words
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.nets.runtime import placed
from shiftune_models.training.features import Encode, encode_rows
from shiftune_models.training.gradient.cuda_graphs import CaptureError


class Unrecorded:
    """Nothing resumes."""

    def start(self, trial: Trial) -> None:
        return

    def end(self, trial: Trial, retry_seconds: float = 0) -> None:
        return

    def check_lock(self) -> None:
        return


@dataclass
class Keeper:
    outcomes: dict[int, Outcome] = field(default_factory=dict)  # of the usable trials

    def started(self, trial: Trial, config: Config) -> None:
        return

    def reported(self, trial: Trial, update: Update) -> None:
        return

    def ended(self, trial: Trial, outcome: Outcome | None, selection: Selection) -> None:
        if outcome and trial.usable:
            self.outcomes[trial.number] = outcome


@dataclass(frozen=True)
class Finished:
    trials: list[Trial]
    selection: Selection
    outcomes: dict[int, Outcome]


def encoding_here(store: ArrayStore, device: torch.device, workload: Workload) -> Encode:
    def encode(model: ModelConfig, digest: str, rows: Array) -> Array:
        weights = store.open(workload.prepared.weights_of(model)).tobytes()
        return encode_rows(placed(build_encoder(model, weights), device), store.open(digest), rows)

    return encode


def plan_here(spec: Spec, store: ArrayStore, device: torch.device) -> tuple[Plan, list[str]]:
    options = prepare_options(spec, store, Earlier())
    return with_best_backbones(spec, options, store, Earlier(), partial(encoding_here, store, device))


def search_here(plan: Plan, workload: Workload, open_array: OpenArray, device: torch.device) -> Finished:
    keeper = Keeper()
    with tempfile.TemporaryDirectory() as scratch:
        outputs = OutputStore(Storage(scratch), plan.prepared.domains.labelled.task)
        coordinator = Coordinator(plan, Unrecorded(), [], outputs, keeper)
        while trial := coordinator.start_next():
            try:
                run = TrialRun(plan.config(trial), workload, open_array, device)
                while coordinator.report(trial, run.advance()):
                    pass
            except CaptureError:
                raise
            except Exception as error:  # as on a worker, one trial's failure does not end the search
                coordinator.end(trial, "failed", f"{type(error).__name__}: {first_words(error)}")
        if plan.mixes:
            add_ensemble(coordinator, workload, open_array)
        selection = give_verdict(coordinator.pool(workload.survey, None), plan.validator)
    return Finished(coordinator.trials, selection, keeper.outcomes)
