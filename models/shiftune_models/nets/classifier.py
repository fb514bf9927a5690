"""The model that ships: input normalisation, a backbone and a label head."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from shiftune_models.config import ModelConfig
from shiftune_models.data.batches import to_float
from shiftune_models.data.pixels import Array, Shape
from shiftune_models.errors import unknown_name
from shiftune_models.nets.backbone import Layers
from shiftune_models.nets.catalogue import check_input_shape, find_backbone
from shiftune_models.nets.normalisation import ByDomain, FixedNorm, PerImageNorm
from shiftune_models.recipe import Recipe
from shiftune_models.runtime import widened

_INFERENCE_ROWS, _INFERENCE_VALUES = 128, 2_500_000


@dataclass(frozen=True)
class Outputs:
    layers: Layers
    logits: Tensor

    @property
    def features(self) -> Tensor:
        return self.layers["features"]

    def first(self, count: int) -> "Outputs":
        return Outputs({name: layer[:count] for name, layer in self.layers.items()}, self.logits[:count])


@dataclass(frozen=True)
class Inference:
    probabilities: Array
    features: Array


class _Dropout(nn.Dropout):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.training and self.p and inputs.is_cpu:  # there, `bernoulli` takes four times as long
            return inputs * (torch.rand(inputs.shape) >= self.p) / (1 - self.p)
        return super().forward(inputs)


class Classifier(nn.Module):
    def __init__(
        self, model: ModelConfig, recipe: Recipe, class_count: int, backbone_weights: bytes | None = None
    ) -> None:
        super().__init__()
        check_input_shape(model)
        self.input_shape, self.class_count = model.trained_shape, class_count
        self.input_norm = FixedNorm(self.input_shape) if recipe.input_norm == "fixed" else PerImageNorm()
        self.backbone = find_backbone(model, backbone_weights).build(self.input_shape, recipe)
        self._domain_norms = [module for module in self.modules() if isinstance(module, ByDomain)]
        with torch.no_grad():
            layers = self.backbone.eval()(torch.zeros(1, *self.input_shape))
        self.backbone.train()
        self.layer_shapes: dict[str, Shape] = {name: tuple(layer.shape[1:]) for name, layer in layers.items()}
        self.head = nn.Sequential(_Dropout(recipe.dropout), nn.Linear(self.width("features"), class_count))
        self.to(memory_format=torch.channels_last)

    def width(self, layer: str) -> int:
        """How many values a layer has for one sample."""
        if layer not in self.layer_shapes:
            raise unknown_name("layer", layer, self.layer_shapes)
        return torch.Size(self.layer_shapes[layer]).numel()

    def body_parameters(self) -> list[nn.Parameter]:
        """Those that `backbone_lr_scale` slows down. A new bottleneck is not among them."""
        return list(getattr(self.backbone, "body", self.backbone).parameters())

    def forward(self, inputs: Tensor, source_rows: int = 0) -> Outputs:
        """The first `source_rows` rows come from the source, and the rest from the target."""
        for norm in self._domain_norms:
            norm.source_rows = source_rows
        inputs = self.input_norm(inputs)
        layers = self.backbone(inputs.to(memory_format=torch.channels_last) if inputs.ndim == 4 else inputs)
        return Outputs(layers, widened(self.head(layers["features"])))

    @torch.no_grad()
    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        """Run prepared samples in evaluation mode and full precision. Changes nothing that training uses."""
        was_training, device = self.training, next(self.parameters()).device
        self.eval()
        probabilities, features = [], []
        rows = min(_INFERENCE_ROWS, max(_INFERENCE_VALUES // samples[0].size, 1))
        for start in range(0, len(samples), rows):
            inputs = to_float(torch.tensor(samples[start : start + rows], device=device))
            outputs = self(inputs, len(inputs) if from_source else 0)
            probabilities.append(outputs.logits.softmax(1).cpu())
            features.append(outputs.features[:, : None if keep_features else 0].cpu().clone())
        self.train(was_training)
        return Inference(torch.cat(probabilities).numpy(), torch.cat(features).numpy())
