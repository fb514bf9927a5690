"""What passes between the driver and a trial's worker."""

from dataclasses import dataclass, field

from shiftune.engine.stopping import Stop
from shiftune.selection.outputs import TrialOutputs
from shiftune.state.storage import Storage
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.data.pictures import Picture


@dataclass(frozen=True)
class Assignment:
    number: int
    config: Config
    checkpoint_seconds: float
    resumes: bool  # from a checkpoint: the one here, or else the one in the storage
    checkpoint: bytes | None
    storage: Storage | None  # if workers reach it


def checkpoint_name(number: int) -> str:
    return f"checkpoints/{number}.zip"


@dataclass(frozen=True)
class Outcome:
    """This is a trial's model at its selected step."""

    config: Config
    model_name: str  # in MODELS
    weights: bytes
    outputs: TrialOutputs
    audit_outputs: Array | None
    pictures: dict[str, Picture]
    whole: Array | None = None  # its predictions for all of the target, where those cost little
    files: dict[str, bytes] = field(default_factory=dict)  # that the trial has written itself


@dataclass(repr=False)  # Tune formats every result for a log that is off, weights and all.
class Update:
    step: int
    seconds: float
    curves: dict[str, float] = field(default_factory=dict)
    selected: dict[str, float] = field(default_factory=dict)  # the measures at the selected step
    selected_step: int | None = None
    stop: Stop | None = None
    last: bool = False
    at_rung: bool = False  # The driver may stop it here.
    outcome: Outcome | None = None  # It is sent wherever the trial may end, since nobody asks afterwards.
    placement: dict[str, str] = field(default_factory=dict)
    traceback: str | None = None
    warning: str | None = None  # The driver shows the first of these.
    checkpointed: bool = False
    checkpoint: bytes | None = None  # unless the worker has stored it itself
    fatal: Exception | None = None  # Every other trial would meet this error too, so it ends the search.
