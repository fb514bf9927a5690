"""A frozen network whose feature maps a student learns from."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.arrays import Shape
from shiftune_models.nets.backbone import Layers
from shiftune_models.nets.network import Network
from shiftune_models.nets.pretrained import Encoder
from shiftune_models.nets.runtime import widened


class Teacher(nn.Module):
    def __init__(self, name: str, network: Network | Encoder, input_shape: Shape) -> None:
        super().__init__()
        self.name, self.input_shape = name, input_shape
        self.network = network.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Layers:
        """Its spatial layers, each scaled to a mean square of 1, so that one weight suits every teacher."""
        channels, *size = self.input_shape
        if images.shape[1] != channels:
            images = images.mean(1, keepdim=True).expand(-1, channels, -1, -1)
        outputs = self.network(functional.interpolate(images, size, mode="bilinear"))
        layers = outputs if isinstance(outputs, dict) else outputs.layers
        spatial = {name: widened(maps) for name, maps in layers.items() if maps.ndim == 4}
        return {name: maps * (maps.square().mean() + 1e-12).rsqrt() for name, maps in spatial.items()}
