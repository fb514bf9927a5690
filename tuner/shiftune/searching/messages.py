"""What passes between the driver and a trial's worker."""

from dataclasses import dataclass, field

from shiftune.spec import StoppingSpec
from shiftune.stopping import Stop
from shiftune_models.config import Config
from shiftune_models.data.domains import Domains, Unlabelled
from shiftune_models.data.pixels import Array


@dataclass(frozen=True)
class Workload:
    """What every trial of a search shares. The audit's samples come without their labels."""

    domains: Domains
    audit_inputs: Unlabelled | None
    stopping: StoppingSpec


@dataclass(frozen=True)
class Outcome:
    """A trial's model at its selected step."""

    config: Config
    weights: bytes
    target_probabilities: Array
    audit_predictions: Array | None


@dataclass
class Update:
    step: int
    seconds: float
    curves: dict[str, float] = field(default_factory=dict)
    selected: dict[str, float] = field(default_factory=dict)  # the measures of the best checkpoint so far
    stop: Stop | None = None
    last: bool = False
    # Sent wherever the trial may end, since a stopped worker is not asked again.
    outcome: Outcome | None = None
    placement: dict[str, str] = field(default_factory=dict)
    traceback: str | None = None
