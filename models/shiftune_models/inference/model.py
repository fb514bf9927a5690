"""What a model is: it predicts, saves, loads and exports. A `Predictor` adds the reading of users' data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self, TypeAlias

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.tasks.base import Inference, Task

if TYPE_CHECKING:
    import torch
    from onnx import ModelProto

Device: TypeAlias = "torch.device | str | None"  # None leaves the choice to the model.


class Model(ABC):
    """It reads encoded samples, or a frozen backbone's features of them."""

    name: ClassVar[str]

    @classmethod
    @abstractmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: Device) -> Self: ...

    @abstractmethod
    def weights(self) -> bytes:
        """Return them as safetensors, and never as a pickle."""

    @abstractmethod
    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference: ...

    @property
    def uses_torch(self) -> bool:
        """Whether torch computes any of it."""
        return True

    def sketch(self, samples: Array, from_source: bool = False, keep_features: bool = True) -> Inference:
        """Return outputs that are only to be scored, and so may be coarser."""
        return self.infer(samples, from_source, keep_features)

    @abstractmethod
    def to_onnx(self, input_name: str) -> "ModelProto":
        """Return a graph with a free batch size, and the one output `probabilities`."""

    def mixed(self, models: Sequence["Model"], shares: Sequence[float]) -> "Model | None":
        """Return one model made of these, which are like itself, or None if their outputs are averaged."""
        return None
