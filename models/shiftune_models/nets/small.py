"""Small networks that train from scratch."""

from torch import nn

from shiftune_models.data.pixels import Shape
from shiftune_models.nets.backbone import Stages
from shiftune_models.nets.normalisation import batch_norm
from shiftune_models.recipe import Recipe

_WIDTH = 256


def _convolution(inputs: int, outputs: int, recipe: Recipe) -> nn.Module:
    # Pooling first leaves a quarter of the values to normalise and rectify.
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 5),
        nn.MaxPool2d(2),
        batch_norm(recipe.batch_norm, outputs, True),
        nn.ReLU(),
    )


def _dense(inputs: int, outputs: int, recipe: Recipe) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(inputs, outputs), batch_norm(recipe.batch_norm, outputs, False), nn.ReLU()
    )


def digits(shape: Shape, recipe: Recipe) -> Stages:
    """After Ganin et al.'s MNIST network: two pooled 5 x 5 convolutions, narrower, and one dense layer."""
    channels, height, width = shape
    positions = (((height - 4) // 2 - 4) // 2) * (((width - 4) // 2 - 4) // 2)
    return Stages(
        {
            "conv1": _convolution(channels, 16, recipe),
            "conv2": _convolution(16, 32, recipe),
            "features": _dense(32 * positions, _WIDTH, recipe),
        }
    )


def mlp(shape: Shape, recipe: Recipe) -> Stages:
    return Stages({"hidden": _dense(shape[0], _WIDTH, recipe), "features": _dense(_WIDTH, _WIDTH, recipe)})
