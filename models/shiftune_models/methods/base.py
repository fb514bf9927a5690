"""What a method is: its settings, what it needs, and its named losses."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from shiftune_models.configuration.settings import Params, Setting, Value
from shiftune_models.data.batches import Batch
from shiftune_models.data.pictures import Picture
from shiftune_models.nets.network import NetworkShape, Outputs

Losses = dict[str, Tensor]
Unused = Mapping[tuple[str, Value], tuple[str, ...]]


@dataclass(frozen=True)
class NoSettings:
    pass


class Algorithm:
    """This is what a search has to know of a method, whichever learner runs it."""

    name: ClassVar[str]
    learner: ClassVar[str]
    Settings: ClassVar[type[Any]] = NoSettings
    needs_source: ClassVar[bool] = True  # Otherwise it learns from target_train.
    needs_target: ClassVar[bool] = True
    needs_teachers: ClassVar[bool] = False
    needs_names: ClassVar[bool] = False  # It needs a backbone that reads the classes' names.
    tasks: ClassVar[tuple[str, ...]] = ()  # Its mathematics allows only these tasks, if it names any.
    baselines: ClassVar[tuple[str, ...]] = ("source_only",)  # The first is the one to beat.
    unadapted: ClassVar[Params] = {}  # With these settings, it is a baseline.
    warmups: ClassVar[tuple[str, ...]] = ()  # These settings have the role of a warm-up.
    # These settings do nothing while another has some value. It is not inherited: a subclass may use them.
    unused: ClassVar[Unused] = {}
    uses_gpu: ClassVar[bool] = False  # Otherwise a search runs it on a core, beside those that do.
    fits_at_once: ClassVar[bool] = False  # It is a simple learner, which takes no steps.
    # A user's own loop has to give it these: "labels" or "decoder".
    loop_inputs: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def suits(cls, task: str) -> bool:
        return not cls.tasks or task in cls.tasks


class Method(nn.Module, Algorithm):
    """A loss named `x` is weighted by the setting `lambda_x`, and the label loss by 1.

    Modules that a method adds to itself are trained with the network and left out of the saved model.
    """

    learner = "gradient"
    uses_gpu = True
    runs_network: ClassVar[bool] = False  # It reads more than outputs, so a user's own loop cannot run it.
    # Past its warm-ups, every step runs the same operations, so a CUDA graph may replay it. Not inherited.
    replayable: ClassVar[bool] = False
    recipe: ClassVar[Mapping[str, Setting]] = {}  # These replace the shared defaults and ranges.

    def __init__(self, network: NetworkShape, settings: Any) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        self.measures: dict[str, Tensor] = {}  # They are set during a step, and logged as averages.

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        """Return the method's own losses, unweighted. `progress` runs from 0 to 1."""
        return {}

    def label_weight(self, progress: float) -> float:
        return 1.0

    def hold(self, progress: float, device: torch.device) -> None:
        """Before each replayed step, write whatever follows `progress` into the tensors that it reads."""

    def logged(self, progress: float) -> dict[str, float]:
        """Return the values to log at each report."""
        return {}

    def pictures(self, batch: Batch) -> dict[str, Picture]:
        """Return artifacts by name. This is called in evaluation mode."""
        return {}

    def discriminator_input(self, outputs: Outputs) -> Tensor | None:
        """Return what the method's domain classifier reads, if it has one."""
        return None

    def own_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return the optimisers that `after_step` uses. The trainer calls this once, and checkpoints them."""
        return []

    def after_step(self, batch: Batch, optimizer: torch.optim.Optimizer, step: int) -> None:
        """This runs after each update, counted from 0, for a method with an update order of its own."""
