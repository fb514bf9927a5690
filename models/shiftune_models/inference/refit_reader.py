"""What a refit reads of a sample, from the ensemble that it corrects."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.inference.model import Model
from shiftune_models.inputs import trained_kind
from shiftune_models.nets.extractor import Extractor
from shiftune_models.tasks.base import Inference, Task

if TYPE_CHECKING:
    from shiftune_models.inference.network_model import NetworkModel
    from shiftune_models.io.onnx_nodes import Nodes


@dataclass(frozen=True)
class Reader:
    """It gives the members' mean output, and a vector for each sample.

    The vector is what a simple learner would read. Where none could, it is the first member's features, or
    else the output itself.
    """

    members: Model
    first: Model  # of the members
    config: Config
    task: Task
    extractor: Extractor | None

    @property
    def reads_samples(self) -> bool:
        return trained_kind(self.config.model).networks.suits_simple_learners

    @property
    def _network(self) -> "NetworkModel | None":
        if self.reads_samples:
            return None
        from shiftune_models.inference.network_model import NetworkModel  # slow to import

        return self.first if isinstance(self.first, NetworkModel) else None

    def vectors(self, samples: Array) -> Array:
        """Return the vectors alone, if it `reads_samples`."""
        rows = self.config.model.trained_part(samples)
        return self.extractor(rows) if self.extractor else rows

    def __call__(self, samples: Array, keep_features: bool = False) -> tuple[Inference, Array]:
        found = self.members.infer(samples, keep_features=keep_features or bool(self._network))
        if self.reads_samples:
            return found, self.vectors(samples)
        return found, found.features if self._network else found.outputs

    def to_onnx(self, nodes: "Nodes", samples: str) -> tuple[str, str]:
        outputs = nodes.include(self.members.to_onnx(samples), "members/")
        if self.reads_samples:
            return outputs, self.extractor.to_onnx(nodes, samples) if self.extractor else samples
        if self._network:
            return outputs, nodes.include(self._network.features_to_onnx(samples), "vectors/")
        return outputs, outputs
