"""Small networks that train from scratch, and DSN's encoders and decoder."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.arrays import Shape
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.nets.dense import Stages, dense, dense_encoder
from shiftune_models.nets.layers import FEATURE_WIDTH
from shiftune_models.nets.normalisation import batch_norm

_CHANNELS = 16


def _normed(convolution: nn.Conv2d, pool: nn.Module, recipe: Recipe) -> nn.Module:
    # Pooling first leaves a quarter of the values to normalise and rectify.
    norm = batch_norm(recipe.batch_norm, convolution.out_channels, True)
    return nn.Sequential(convolution, pool, norm, nn.ReLU())


class _PooledConvolution(nn.Conv2d):
    """A 5 x 5 convolution and 2 x 2 pooling. The bias is added last, to a quarter of the values."""

    bias: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 5)

    def forward(self, inputs: Tensor) -> Tensor:
        pooled = functional.max_pool2d(functional.conv2d(inputs, self.weight), 2)
        return pooled + self.bias.to(pooled.dtype)[:, None, None]


def _two_convolutions(
    shape: Shape, recipe: Recipe, first: int, second: int
) -> tuple[dict[str, nn.Module], int]:
    """Return the stages, and how many values they give."""
    channels, height, width = shape
    stages: dict[str, nn.Module] = {
        name: nn.Sequential(
            _PooledConvolution(inputs, outputs), batch_norm(recipe.batch_norm, outputs, True), nn.ReLU()
        )
        for name, inputs, outputs in (("conv1", channels, first), ("conv2", first, second))
    }
    return stages, second * (((height - 4) // 2 - 4) // 2) * (((width - 4) // 2 - 4) // 2)


def _half_unsigned(channels: int) -> nn.Module:
    """Half of the channels start as absolute values, to which light on dark is the same as dark on light."""
    layer = nn.PReLU(channels)
    layer.weight.data = torch.linspace(-1, 1, channels).sign()
    return layer


def glyphs(shape: Shape, recipe: Recipe) -> Stages:
    """Build a small network for glyphs. A stride in its first convolution more than pays for the third."""
    channels, *sides = shape
    padding = 1 if min(sides) >= 18 else 2
    convolution = partial(nn.Conv2d, bias=recipe.batch_norm == "none")  # batch norm would remove it
    unsigned = _half_unsigned(16) if channels > 1 else nn.Identity()
    positions = math.prod(((side + 2 * padding - 5) // 2 - 1) // 2 - 2 for side in sides)
    return Stages(
        {
            "conv1": _normed(convolution(channels, 16, 5, 2, padding), unsigned, recipe),
            "conv2": _normed(convolution(16, 32, 3), nn.MaxPool2d(2), recipe),
            "conv3": _normed(convolution(32, 64, 3), nn.Identity(), recipe),
            "features": dense(64 * positions, FEATURE_WIDTH, recipe),
        }
    )


def digits(shape: Shape, recipe: Recipe) -> Stages:
    """Build Ganin et al.'s MNIST network, with narrower convolutions and one wider dense layer."""
    stages, values = _two_convolutions(shape, recipe, 16, 32)
    return Stages(stages | {"features": dense(values, FEATURE_WIDTH, recipe)})


def dann_mnist(shape: Shape, recipe: Recipe) -> Stages:
    """Build Ganin et al.'s MNIST network. Their discriminator reads `conv2`."""
    stages, values = _two_convolutions(shape, recipe, 32, 48)
    return Stages(stages | {"hidden": dense(values, 100, recipe), "features": dense(100, 100, recipe)})


def dann_svhn(shape: Shape, recipe: Recipe) -> Stages:
    """Build Ganin et al.'s SVHN network. Their discriminator reads `conv3`."""
    channels, height, width = shape
    positions = (((height - 1) // 2 - 1) // 2) * (((width - 1) // 2 - 1) // 2)
    return Stages(
        {
            "conv1": _normed(nn.Conv2d(channels, 64, 5, padding=2), nn.MaxPool2d(3, 2), recipe),
            "conv2": _normed(nn.Conv2d(64, 64, 5, padding=2), nn.MaxPool2d(3, 2), recipe),
            "conv3": _normed(nn.Conv2d(64, 128, 5, padding=2), nn.Identity(), recipe),
            "hidden": dense(128 * positions, 3072, recipe),
            "features": dense(3072, 2048, recipe),
        }
    )


def vgg9(shape: Shape, recipe: Recipe, width: int = 64) -> Stages:
    """Build eight 3 x 3 convolutions in five pooled stages. The label head is the ninth layer."""
    stages: dict[str, nn.Module] = {}
    channels = shape[0]
    for number, (factor, depth) in enumerate([(1, 1), (2, 1), (4, 2), (8, 2), (8, 2)], 1):
        layers = []
        for pool in [nn.Identity()] * (depth - 1) + [nn.MaxPool2d(2)]:
            layers.append(_normed(nn.Conv2d(channels, factor * width, 3, padding=1), pool, recipe))
            channels = factor * width
        stages[f"stage{number}"] = nn.Sequential(*layers)
    return Stages(stages | {"features": nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())})


def autoencoder(shape: Shape, width: int) -> tuple[nn.Module, nn.Module, nn.Module]:
    rows, columns = (math.ceil(side / 4) for side in shape[1:])
    source, target = (
        nn.Sequential(
            *_block(shape[0], _CHANNELS, stride=2),
            *_block(_CHANNELS, _CHANNELS, stride=2),
            nn.Flatten(),
            dense_encoder(_CHANNELS * rows * columns, width),
        )
        for _ in range(2)
    )
    decoder = nn.Sequential(
        nn.Linear(width, _CHANNELS * rows * columns),
        nn.ReLU(),
        nn.Unflatten(1, (_CHANNELS, rows, columns)),
        *_block(_CHANNELS, _CHANNELS, stride=1),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(_CHANNELS, 4 * shape[0], 3, padding=1),
        nn.PixelShuffle(2),  # the last convolution then works on a quarter of the positions
        nn.ZeroPad2d((0, shape[2] - 4 * columns, 0, shape[1] - 4 * rows)),  # negative, so it crops
    )
    return source, target, decoder


def _block(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
