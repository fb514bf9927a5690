"""What passes between the driver and a trial's worker."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shiftune.engine.plan import Plan
from shiftune.engine.stopping import Stop
from shiftune.selection.outputs import TrialOutputs
from shiftune.selection.validators import Validator
from shiftune.specs.spec import StoppingSpec
from shiftune.specs.values import seconds
from shiftune.state.storage import Storage
from shiftune.system.allocator import keep_freed_memory
from shiftune.system.collector import collect_as_before
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import Unlabelled
from shiftune_models.data.pictures import Picture
from shiftune_models.methods import METHODS
from shiftune_models.methods.base import Algorithm
from shiftune_models.methods.user_code import holds_factory, make_importable
from shiftune_models.nets.factory import FACTORIES
from shiftune_models.training.preparation import PreparedData
from shiftune_models.validation.survey import Survey


@dataclass(frozen=True)
class Workload:
    """What every trial of a search shares. The audit's samples come without their labels."""

    prepared: PreparedData
    audit_inputs: Unlabelled | None
    stopping: StoppingSpec
    validator: Validator
    metric: str  # for the target labels given for choosing
    methods: tuple[type[Algorithm], ...] = ()
    checkpoint_seconds: float = math.inf
    packages: tuple[str, ...] = ()  # the folders among the user's code, and a factory's file
    factories: dict[str, Callable[..., Any]] = field(default_factory=dict)
    survey: Survey | None = None

    @classmethod
    def of(cls, plan: Plan, audit_inputs: Unlabelled | None) -> "Workload":
        methods = [METHODS.find(name) for name in plan.space.methods]
        methods += [METHODS.find(name) for method in methods for name in method.baselines]
        models = [plan.template.model, *(teacher.model for teacher in plan.prepared.teachers)]
        return cls(
            *(plan.prepared, audit_inputs, plan.stopping, plan.validator, plan.metric, tuple(methods)),
            seconds(plan.spec.search.checkpoint_every),
            tuple(x for x in plan.spec.code if Path(x).is_dir() or holds_factory(x, models[0].factory)),
            {model.factory: FACTORIES[model.factory] for model in models if model.factory},
        )

    def prepare_worker(self) -> None:
        """Above all, so that it knows a user's own methods and networks."""
        keep_freed_memory()
        FACTORIES.update(self.factories)
        METHODS.update({method.name: method for method in self.methods})
        for package in self.packages:
            make_importable(package)
        collect_as_before()


@dataclass(frozen=True)
class Assignment:
    number: int
    config: Config
    resumes: bool  # from a checkpoint: the one here, or else the one in the storage
    checkpoint: bytes | None = None
    storage: Storage | None = None  # if workers reach it


def checkpoint_name(number: int) -> str:
    return f"checkpoints/{number}.zip"


@dataclass(frozen=True)
class Outcome:
    """A trial's model at its selected step."""

    config: Config
    model_name: str  # in MODELS
    weights: bytes
    outputs: TrialOutputs
    audit_predictions: Array | None
    pictures: dict[str, Picture]
    whole: Array | None = None  # its probabilities on all of the target, where that costs little


@dataclass(repr=False)  # Tune formats every result for a log that is off, weights and all
class Update:
    step: int
    seconds: float
    curves: dict[str, float] = field(default_factory=dict)
    selected: dict[str, float] = field(default_factory=dict)  # the measures of the best checkpoint so far
    selected_step: int | None = None
    stop: Stop | None = None
    last: bool = False
    at_rung: bool = False  # the driver may stop it here
    # Sent wherever the trial may end, since a stopped worker is not asked again.
    outcome: Outcome | None = None
    placement: dict[str, str] = field(default_factory=dict)
    traceback: str | None = None
    checkpointed: bool = False
    checkpoint: bytes | None = None  # unless the worker has stored it itself
    trouble: str | None = None  # with the node and not the trial, so it ends the search
