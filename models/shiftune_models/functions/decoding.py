"""DSN's autoencoder around a user's decoder."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from shiftune_models.arrays import Shape
from shiftune_models.functions.mistakes import LoopError
from shiftune_models.methods.dsn import Autoencoder
from shiftune_models.methods.losses import shrunk


class _Decoder(nn.Module):
    """DSN compares large samples at a smaller size, which the user's decoder need not know."""

    def __init__(self, own: nn.Module, input_shape: Shape, compared_shape: Shape) -> None:
        super().__init__()
        self.own = own
        self.input_shape = input_shape
        self.compared_shape = compared_shape

    def forward(self, codes: Tensor) -> Tensor:
        rebuilt = self.own(codes)
        if rebuilt[0].numel() != math.prod(self.input_shape):
            raise LoopError(
                f"The decoder has to turn the layer's {codes.shape[1]} features into an input of shape "
                f"{self.input_shape}, and gives {tuple(rebuilt.shape[1:])}."
            )
        rebuilt = rebuilt.reshape(-1, *self.input_shape)
        return (
            rebuilt if self.input_shape == self.compared_shape else shrunk(rebuilt, self.compared_shape[1:])
        )


def autoencoder_with(decoder: nn.Module | None, input_shape: Shape) -> Autoencoder | None:
    """Each domain's private encoder is one dense layer."""
    if decoder is None:
        return None

    def build(shape: Shape, width: int) -> Sequence[nn.Module]:
        encoders = [
            nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width), nn.ReLU()) for _ in range(2)
        ]
        return [*encoders, _Decoder(decoder, input_shape, shape)]

    return Autoencoder(build, np.asarray)
