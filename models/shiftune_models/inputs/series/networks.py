"""A 1-D convolutional network, on a window's course in time, on its spectrum, or on both."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.arrays import Shape
from shiftune_models.configuration.recipe import Recipe, recipe_with
from shiftune_models.configuration.settings import Choice, Setting, setting
from shiftune_models.inputs.series.augmentation import TRANSFORMS
from shiftune_models.nets.backbone import ADAMW, NOT_SEARCHED, Backbone
from shiftune_models.nets.dense import Stages, dense
from shiftune_models.nets.normalisation import batch_norm

_SIGNALS = Choice(("time", "frequency", "both"))
_WIDTHS, _FEATURES = (32, 48, 64), 128
_KERNEL, _LENGTH, _FRAME = 5, 64, 256  # steps: of a kernel, after the first layer, and of a spectrum's frame
_RECIPE = {
    **ADAMW,
    **recipe_with(input_norm=NOT_SEARCHED, dropout={"default": 0.2}, batch_norm=NOT_SEARCHED),
    "augmentation": Setting("jitter", Choice(("none", *TRANSFORMS)), Choice(TRANSFORMS)),
}


@dataclass(frozen=True)
class SeriesRecipe(Recipe):
    signal: str = setting("both", _SIGNALS, search=_SIGNALS)


class _Spectrum(nn.Module):
    """It gives the log power at each frequency, over half-overlapping frames (Welch, 1967).

    It is a convolution, since not every runtime has a Fourier transform.
    """

    kernels: Tensor

    def __init__(self, steps: int) -> None:
        super().__init__()
        frame = min(steps, _FRAME)
        self.count = frame // 2 + 1
        self._hop = max(frame // 2, 1)
        angles = 2 * math.pi * torch.outer(torch.arange(self.count), torch.arange(frame)) / frame
        waves = torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(frame + 2, False)[1:-1]
        self.register_buffer("kernels", waves[:, None] / frame**0.5, persistent=False)

    def forward(self, windows: Tensor) -> Tensor:
        parts = functional.conv1d(windows.flatten(0, 1)[:, None], self.kernels, stride=self._hop)
        power = parts.square().mean(2).reshape(-1, windows.shape[1], 2, self.count).sum(2)
        return (power + 1e-3).log() / 2


def _tower(channels: int, length: int, recipe: Recipe) -> tuple[list[nn.Module], int]:
    """Return three convolutions and their output's length. The first one's stride bounds the cost."""
    layers: list[nn.Module] = []
    for width, stride in zip(_WIDTHS, (math.ceil(length / _LENGTH), 2, 2), strict=True):
        kernel = max(_KERNEL, 4 * stride - 1 if not layers else 0)
        layers += [nn.Conv1d(channels, width, kernel, stride, kernel // 2, bias=recipe.batch_norm == "none")]
        layers += [batch_norm(recipe.batch_norm, width, False), nn.ReLU()]
        channels = width
        length = math.ceil(length / stride)
    return layers, length


class _Towers(nn.Module):
    def __init__(self, shape: Shape, recipe: SeriesRecipe) -> None:
        super().__init__()
        self.width = 0
        self.time = self.frequency = None
        if recipe.signal != "frequency":
            self.time = nn.Sequential(*_tower(shape[0], shape[1], recipe)[0])
            self.width += 2 * _WIDTHS[-1]
        if recipe.signal != "time":
            spectrum = _Spectrum(shape[1])
            layers, length = _tower(shape[0], spectrum.count, recipe)
            # Where in the spectrum something lies is what counts, so this is not pooled.
            mixing = nn.Linear(length * _WIDTHS[-1], _WIDTHS[-1])
            self.frequency = nn.Sequential(spectrum, *layers, nn.Flatten(), mixing)
            self.width += _WIDTHS[-1]

    def forward(self, windows: Tensor) -> Tensor:
        parts = []
        if self.time:
            maps = self.time(windows)
            # The second part lets it see a trend, and where in the window something happened.
            ramp = torch.linspace(-1, 1, maps.shape[2], device=maps.device)
            parts += [maps.mean(2), (maps * ramp).mean(2)]
        if self.frequency:
            parts.append(self.frequency(windows))
        return torch.cat(parts, 1)


def conv1d(shape: Shape, recipe: Recipe) -> Stages:
    assert isinstance(recipe, SeriesRecipe)
    towers = _Towers(shape, recipe)
    return Stages({"pooled": towers, "features": dense(towers.width, _FEATURES, recipe)})


CONV1D = Backbone(conv1d, 300, 32, recipe=_RECIPE, settings=SeriesRecipe)
