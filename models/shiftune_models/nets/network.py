"""A network as it ships: input normalisation, a backbone and the task's head."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.data.batches import to_float
from shiftune_models.errors import unknown_name
from shiftune_models.nets.backbone import Backbone
from shiftune_models.nets.layers import Layers
from shiftune_models.nets.normalisation import ByDomain, FixedNorm, PerImageNorm
from shiftune_models.nets.runtime import laid_out, widened, without_tf32
from shiftune_models.tasks.base import Inference, Task

_INFERENCE_ROWS = 128
_INFERENCE_VALUES = 2_500_000


@dataclass(frozen=True)
class Outputs:
    layers: Layers
    logits: Tensor

    @property
    def features(self) -> Tensor:
        return self.layers["features"]

    def first(self, count: int) -> "Outputs":
        return Outputs({name: layer[:count] for name, layer in self.layers.items()}, self.logits[:count])


class _Dropout(nn.Dropout):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.training and self.p and inputs.is_cpu:  # There, `bernoulli` takes four times as long.
            return inputs * (torch.rand(inputs.shape) >= self.p) / (1 - self.p)
        return super().forward(inputs)


class NetworkShape:
    """This is all that most methods need to know of a network. One of them stands in for a user's module."""

    def __init__(self, layer_shapes: dict[str, Shape], class_count: int, input_shape: Shape = ()) -> None:
        self.layer_shapes = layer_shapes  # of one sample. The head reads the layer "features".
        self.class_count = class_count
        self.input_shape = input_shape
        self.input_norm: nn.Module = nn.Identity()

    def width(self, layer: str) -> int:
        """Return how many values a layer has for one sample."""
        if layer not in self.layer_shapes:
            raise unknown_name("layer", layer, self.layer_shapes)
        return torch.Size(self.layer_shapes[layer]).numel()

    def feature_maps(self) -> dict[str, Shape]:
        """Return the layers that have channels, rows and columns."""
        return {name: shape for name, shape in self.layer_shapes.items() if len(shape) == 3}


class Network(nn.Module, NetworkShape):
    def __init__(self, model: ModelConfig, backbone: Backbone, recipe: Recipe, task: Task) -> None:
        super().__init__()
        self.model = model
        self.task = task
        self.input_shape = model.trained_shape
        self.class_count = task.head.width
        self.input_norm = FixedNorm(self.input_shape) if recipe.input_norm == "fixed" else PerImageNorm()
        self.reads_on_host = backbone.reads_on_host
        self.backbone = backbone.build(self.input_shape, recipe)
        self._domain_norms = [module for module in self.modules() if isinstance(module, ByDomain)]
        with torch.no_grad():
            layers = self.backbone.eval()(torch.zeros(1, *self.input_shape))
        self.backbone.train()
        self.layer_shapes = {name: tuple(layer.shape[1:]) for name, layer in layers.items()}
        self.head = nn.Sequential(
            _Dropout(recipe.dropout), nn.Linear(self.width("features"), task.head.width)
        )
        self.to(memory_format=torch.channels_last)

    def body_parameters(self) -> list[nn.Parameter]:
        """Return those that `backbone_lr_scale` slows down. A new bottleneck is not among them."""
        return list(getattr(self.backbone, "body", self.backbone).parameters())

    def forward(self, inputs: Tensor, source_rows: int = 0) -> Outputs:
        """The first `source_rows` rows come from the source, and the rest from the target."""
        for norm in self._domain_norms:
            norm.source_rows, norm.rows = source_rows, len(inputs) if source_rows else 0
        layers = self.backbone(inputs if self.reads_on_host else laid_out(self.input_norm(inputs)))
        return Outputs(layers, widened(self.head(layers["features"])))

    @torch.no_grad()
    @without_tf32()
    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        """Run samples in evaluation mode and full precision. This changes nothing that training uses."""
        was_training = self.training
        device = next(self.parameters()).device
        self.eval()
        samples = self.model.trained_rows(samples)
        found, features = [], []
        rows = min(_INFERENCE_ROWS, max(_INFERENCE_VALUES // samples[0].size, 1))
        for start in range(0, len(samples), rows):
            inputs = to_float(torch.tensor(samples[start : start + rows], device=device))
            outputs = self(inputs, len(inputs) if from_source else 0)
            found.append(self.task.head.infer(outputs.logits))
            features.append(outputs.features[:, : None if keep_features else 0].cpu().clone())
        self.train(was_training)
        return Inference(np.concatenate(found), torch.cat(features).numpy())
