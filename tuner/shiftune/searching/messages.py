"""What passes between the driver and a trial's worker."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from shiftune.selection.outputs import TrialOutputs
from shiftune.selection.validators import Validator
from shiftune.spec import StoppingSpec
from shiftune.stopping import Stop
from shiftune.storage import Storage
from shiftune_models.allocator import keep_freed_memory
from shiftune_models.config import Config
from shiftune_models.data.domains import Unlabelled
from shiftune_models.data.pixels import Array
from shiftune_models.materials import Materials
from shiftune_models.methods import METHODS, make_importable
from shiftune_models.methods.base import Method
from shiftune_models.nets.factory import FACTORIES
from shiftune_models.pictures import Picture
from shiftune_models.survey import Survey


@dataclass(frozen=True)
class Workload:
    """What every trial of a search shares. The audit's samples come without their labels."""

    materials: Materials
    audit_inputs: Unlabelled | None
    stopping: StoppingSpec
    validator: Validator
    metric: str  # for the target labels given for choosing
    methods: tuple[type[Method], ...] = ()
    checkpoint_seconds: float = math.inf
    packages: tuple[str, ...] = ()  # the folders among the user's code, and a factory's file
    factories: dict[str, Callable[..., Any]] = field(default_factory=dict)
    survey: Survey | None = None

    def prepare_worker(self) -> None:
        """Above all, so that it knows a user's own methods and networks."""
        keep_freed_memory()
        FACTORIES.update(self.factories)
        METHODS.update({method.name: method for method in self.methods})
        for package in self.packages:
            make_importable(package)


@dataclass(frozen=True)
class Assignment:
    number: int
    config: Config
    is_baseline: bool
    resumes: bool  # from a checkpoint: the one here, or else the one in the storage
    checkpoint: bytes | None = None
    storage: Storage | None = None  # if workers reach it


def checkpoint_name(number: int) -> str:
    return f"checkpoints/{number}.zip"


@dataclass(frozen=True)
class Outcome:
    """A trial's model at its selected step."""

    config: Config
    weights: bytes
    outputs: TrialOutputs
    audit_predictions: Array | None
    pictures: dict[str, Picture]


@dataclass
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
