"""Dense layers, and the stages that the built-in networks are made of."""

import math

from torch import Tensor, nn

from shiftune_models.arrays import Shape
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.nets.layers import FEATURE_WIDTH, Layers
from shiftune_models.nets.normalisation import batch_norm


class Stages(nn.ModuleDict):
    """Runs its modules in order, and returns each one's output by name."""

    def forward(self, inputs: Tensor) -> Layers:
        layers = {}
        for name, stage in self.items():
            inputs = layers[name] = stage(inputs)
        return layers


class _Flatten(nn.Module):
    """Flattens in the order of channels-last memory, which needs no copy either way."""

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs.permute(0, 2, 3, 1) if inputs.ndim == 4 else inputs).flatten(1)


def dense(inputs: int, outputs: int, recipe: Recipe) -> nn.Module:
    norm = batch_norm(recipe.batch_norm, outputs, False)
    return nn.Sequential(_Flatten(), nn.Linear(inputs, outputs), norm, nn.ReLU())


def dense_encoder(values: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(values, width), nn.BatchNorm1d(width), nn.ReLU())


def dense_autoencoder(shape: Shape, width: int) -> tuple[nn.Module, nn.Module, nn.Module]:
    """Return two encoders of samples of any shape, and a decoder."""
    values = math.prod(shape)
    source, target = (dense_encoder(values, width) for _ in range(2))
    decoder = nn.Sequential(nn.Linear(width, FEATURE_WIDTH), nn.ReLU(), nn.Linear(FEATURE_WIDTH, values))
    if len(shape) == 1:
        return source, target, decoder
    source, target = (nn.Sequential(nn.Flatten(), encoder) for encoder in (source, target))
    return source, target, nn.Sequential(decoder, nn.Unflatten(1, shape))
