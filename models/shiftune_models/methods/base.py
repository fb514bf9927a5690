"""What a method is: its settings, what it needs, and its named losses."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from shiftune_models.configuration.settings import Params, Setting, Value
from shiftune_models.data.batches import Batch
from shiftune_models.data.pictures import Picture
from shiftune_models.methods.terms import Terms
from shiftune_models.nets.names import NameTeacher
from shiftune_models.nets.network import Network, Outputs

Losses = dict[str, Tensor]
Unused = Mapping[tuple[str, Value], tuple[str, ...]]


@dataclass(frozen=True)
class NoSettings:
    pass


class Algorithm:
    """What a search has to know of a method, whichever learner runs it."""

    name: ClassVar[str]
    Settings: ClassVar[type[Any]] = NoSettings
    needs_source: ClassVar[bool] = True  # otherwise it learns from target_train
    needs_target: ClassVar[bool] = True
    needs_teachers: ClassVar[bool] = False
    needs_names: ClassVar[bool] = False
    fits_at_once: ClassVar[bool] = False
    packages: ClassVar[tuple[str, ...]] = ()
    baselines: ClassVar[tuple[str, ...]] = ("source_only",)  # the first is the one to beat
    unadapted: ClassVar[Params] = {}  # the settings with which it is a baseline
    warmups: ClassVar[tuple[str, ...]] = ()  # settings that hold adaptation back for a share of the run
    # The settings that do nothing while another has some value. Not inherited: a subclass may use them.
    unused: ClassVar[Unused] = {}
    learner: ClassVar[str]
    uses_gpu: ClassVar[bool] = False  # otherwise a search runs it on a core, beside those that do
    tasks: ClassVar[tuple[str, ...]] = ()  # those that its mathematics allows, if not all


class Method(nn.Module, Algorithm):
    """A loss named `x` is weighted by the setting `lambda_x`, and the label loss by 1.

    Modules that a method adds to itself are trained with the network and left out of the saved model.
    """

    learner = "gradient"
    uses_gpu = True
    # Past its warm-ups, every step runs the same operations, so a CUDA graph may replay it. Not inherited.
    replayable: ClassVar[bool] = False
    recipe: ClassVar[Mapping[str, Setting]] = {}  # replaces the shared defaults and ranges

    def __init__(self, network: Network, settings: Any) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        self.terms = Terms()
        self.by_name: NameTeacher | None = None
        self.measures: dict[str, Tensor] = {}  # set during a step, and logged as averages

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        """The method's own losses, unweighted. `progress` runs from 0 to 1."""
        return {}

    def label_weight(self, progress: float) -> float:
        return 1.0

    def hold(self, progress: float, device: torch.device) -> None:
        """Before each replayed step: write whatever follows `progress` into the tensors that it reads."""

    def logged(self, progress: float) -> dict[str, float]:
        """Values to log at each report."""
        return {}

    def pictures(self, batch: Batch) -> dict[str, Picture]:
        """Artifacts by name. This is called in evaluation mode."""
        return {}

    def discriminator_input(self, outputs: Outputs) -> Tensor | None:
        """What the method's domain classifier reads, if it has one."""
        return None

    def own_optimizers(self) -> list[torch.optim.Optimizer]:
        """For parameters that `after_step` updates. The trainer calls this once, and checkpoints them."""
        return []

    def after_step(self, batch: Batch, optimizer: torch.optim.Optimizer, step: int) -> None:
        """Runs after each update, counted from 0, for a method with an update order of its own."""

    def forward(self, batch: Batch, progress: float) -> tuple[Tensor, Losses]:
        """The objective, and the losses that it sums."""
        outputs, given = self._forward_all(batch)
        label = self.network.task.loss(batch.source(outputs.logits), batch.labels)
        own = self.losses(batch, outputs, progress)
        added = self.terms.losses(self.network, batch, outputs, progress, self.by_name) | given
        parts = [weight * label] if (weight := self.label_weight(progress)) else []
        for weights, losses in ((self.settings, own), (self.terms, added)):
            parts += [getattr(weights, f"lambda_{name}") * loss for name, loss in losses.items()]
        return sum(parts[1:], parts[0]), {"label": label, **own, **added}

    def _forward_all(self, batch: Batch) -> tuple[Outputs, Losses]:
        """Labelled target rows join the pass and the label loss. The method's own losses never see them."""
        if batch.labelled_target is None:
            return self.network(batch.inputs, len(batch.labels)), {}
        inputs, labels = batch.labelled_target
        outputs = self.network(torch.cat([batch.inputs, inputs]), len(batch.labels))
        loss = self.network.task.loss(outputs.logits[len(batch.inputs) :], labels)
        return outputs.first(len(batch.inputs)), {"target_label": loss}
