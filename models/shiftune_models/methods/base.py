"""What a method is: its settings, what it needs, and its named losses."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.data.batches import Batch
from shiftune_models.nets.classifier import Classifier, Outputs

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class NoSettings:
    pass


class Method(nn.Module):
    """A loss named `x` is weighted by the setting `lambda_x`, and the label loss by 1.

    Modules that a method adds to itself are trained with the network and left out of the saved model.
    """

    name: ClassVar[str]
    Settings: ClassVar[type[Any]] = NoSettings
    needs_target: ClassVar[bool] = True

    def __init__(self, network: Classifier, settings: Any) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        self.measures: dict[str, Tensor] = {}  # set during a step, and logged as averages

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        """The method's own losses, unweighted. `progress` runs from 0 to 1."""
        raise NotImplementedError

    def scheduled(self, progress: float) -> dict[str, float]:
        """Values that follow a schedule, to be logged."""
        return {}

    def discriminator_input(self, outputs: Outputs) -> Tensor | None:
        """What the method's domain classifier reads, if it has one."""
        return None

    def forward(self, batch: Batch, progress: float) -> tuple[Tensor, Losses]:
        """The objective, and the losses that it sums."""
        outputs = self.network(batch.inputs, source_rows=len(batch.labels))
        label = functional.cross_entropy(batch.source(outputs.logits), batch.labels)
        own = self.losses(batch, outputs, progress)
        total = sum((getattr(self.settings, f"lambda_{name}") * loss for name, loss in own.items()), label)
        return total, {"label": label, **own}
