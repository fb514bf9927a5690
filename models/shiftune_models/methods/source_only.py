"""No adaptation: the baseline that every method has to beat."""

from shiftune_models.data.batches import Batch
from shiftune_models.methods.base import Losses, Method
from shiftune_models.nets.network import Outputs


class SourceOnly(Method):
    name = "source_only"
    replayable = True
    needs_target = False

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        return {}
