"""The private encoders and the decoder of a Domain Separation Network."""

import math

from torch import nn

from shiftune_models.arrays import Shape
from shiftune_models.inputs.vectors.kind import dense_encoder

_CHANNELS = 16


def private_encoder(shape: Shape, width: int) -> nn.Module:
    positions = math.ceil(shape[1] / 4) * math.ceil(shape[2] / 4)
    return nn.Sequential(
        *_block(shape[0], _CHANNELS, stride=2),
        *_block(_CHANNELS, _CHANNELS, stride=2),
        nn.Flatten(),
        dense_encoder(_CHANNELS * positions, width),
    )


def decoder(shape: Shape, width: int) -> nn.Module:
    rows, columns = math.ceil(shape[1] / 4), math.ceil(shape[2] / 4)
    return nn.Sequential(
        nn.Linear(width, _CHANNELS * rows * columns),
        nn.ReLU(),
        nn.Unflatten(1, (_CHANNELS, rows, columns)),
        *_block(_CHANNELS, _CHANNELS, stride=1),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(_CHANNELS, 4 * shape[0], 3, padding=1),
        nn.PixelShuffle(2),  # the last convolution then works on a quarter of the positions
        nn.ZeroPad2d((0, shape[2] - 4 * columns, 0, shape[1] - 4 * rows)),  # negative, so it crops
    )


def _block(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
