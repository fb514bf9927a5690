"""Feature maps at several scales, from the stages of convolutional networks and the tokens of ViTs."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.configuration.typed import optional
from shiftune_models.data.scene_maps import GRID
from shiftune_models.nets.decoder import Decoder
from shiftune_models.nets.network import Outputs
from shiftune_models.nets.runtime import laid_out, widened
from shiftune_models.nets.stages import find_stages, watching

_STRIDES = (4, 8, GRID)
_MOST_OTHER_TOKENS = 16  # class tokens and registers, which come first
_OTHER_SIZE = (6 * GRID, 10 * GRID)


@dataclass(frozen=True)
class Tap:
    """It names a module whose output is one of the maps."""

    path: str
    layout: str  # channels_first, channels_last or tokens
    cell: int  # in pixels of the backbone's own input
    stride: int  # in pixels of the scene
    channels: int


@dataclass(frozen=True)
class Reading:
    """It says what a backbone is shown of a scene, and where its maps are."""

    taps: tuple[Tap, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    pitch: int = optional(0)  # A ViT gets a token for so many of the scene's pixels.
    side: int = optional(0)  # The backbone reads only squares of this size.


class _Enough(Exception):
    """The layers after the last tap need not run."""


def _stop(*_: Any) -> None:
    if not torch.compiler.is_exporting():  # An export cannot be interrupted, and drops those layers itself.
        raise _Enough


def _resized(maps: Tensor, size: Sequence[int], antialias: bool = False) -> Tensor:
    if all(ours == theirs for ours, theirs in zip(maps.shape[2:], size, strict=True)):
        return maps
    return functional.interpolate(maps, size, mode="bilinear", antialias=antialias)


class Tapped(nn.Module):
    """It returns one backbone's maps of pixels from 0 to 1, each at exactly its stride."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, reading: Reading) -> None:
        super().__init__()
        self.network = network
        self.reading = reading
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(reading, name)).view(-1, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        taps, pitch = self.reading.taps, self.reading.pitch
        height, width = size = list(pixels.shape[2:])
        if self.reading.side:
            size = [self.reading.side] * 2
        elif pitch:
            size = [(side + pitch - 1) // pitch * taps[0].cell for side in size]
        inputs = (_resized(pixels, size, antialias=True) - self.mean) / self.std
        last = self.network.get_submodule(taps[-1].path)
        paths = [tap.path for tap in taps]
        with watching(self.network, paths) as seen, last.register_forward_hook(_stop), suppress(_Enough):
            self.network(inputs)
        found = []
        for tap in taps:
            maps = seen[tap.path].output
            if tap.layout == "tokens":
                rows, columns = (side // tap.cell for side in size)
                maps = maps[:, maps.shape[1] - rows * columns :].unflatten(1, (rows, columns))
            maps = maps if tap.layout == "channels_first" else maps.permute(0, 3, 1, 2)
            found.append(_resized(maps, (height // tap.stride, width // tap.stride)))
        return found


class Pyramid(nn.ModuleList):
    """It returns the maps of all its backbones."""

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return [maps for backbone in self for maps in backbone(pixels)]

    def train(self, mode: bool = True) -> Self:
        """Its batch norms keep their statistics even while it is fine-tuned, since batches are small."""
        return super().train(False)


class WithBackbone(nn.Module):
    """It is a decoder that reads pixels alone, through a backbone of its own."""

    levels = ()

    def __init__(self, pyramid: nn.Module, decoder: Decoder) -> None:
        super().__init__()
        self.pyramid = pyramid.eval()
        self.decoder = decoder

    def standardised(self, layers: Sequence[Tensor], from_source: bool = False) -> list[Tensor]:
        maps = map(widened, self.pyramid(laid_out(layers[0])))
        return self.decoder.standardised([layers[0], *maps], from_source)

    def forward(self, layers: Sequence[Tensor]) -> Outputs:
        return self.decoder(layers)


@torch.no_grad()
def find_reading(network: nn.Module, side: int, untapped: Reading) -> Reading | None:
    """Run a network at the `side` that it was trained on, to find its maps and the sizes that it takes."""
    taps = _stage_taps(network, side)
    reading = (
        replace(untapped, taps=taps, pitch=0) if taps else replace(untapped, taps=_tokens(network, side))
    )
    if not reading.taps:
        return None
    try:
        Tapped(network.eval(), reading)(torch.zeros(1, 3, *_OTHER_SIZE))
    except Exception:  # Each library refuses another size in its own way.
        return replace(reading, side=side)
    return reading


def _stage_taps(network: nn.Module, side: int) -> tuple[Tap, ...]:
    stages = find_stages(network, (3, side, side)).values()
    with watching(network, [stage.path for stage in stages]) as seen:
        network.eval()(torch.zeros(1, 3, side, side))
    taps = {}
    for stage in stages:
        stride = 2 ** round(math.log2(side / stage.side))
        channels = stage.maps(seen[stage.path].output).shape[1]
        taps[stride] = Tap(stage.path, stage.layout, side // stage.side, stride, channels)
    return tuple(taps[stride] for stride in _STRIDES if stride in taps)


def _tokens(network: nn.Module, side: int) -> tuple[Tap, ...]:
    """Return the tap of the last block or norm that has a token for each patch, if there is one."""
    modules = {path: module for path, module in network.named_modules() if path}
    with watching(network, modules) as seen:
        network.eval()(torch.zeros(1, 3, side, side))
    embeddings = [call for path, call in seen.items() if isinstance(modules[path], nn.Conv2d)]
    if not embeddings:
        return ()
    across = embeddings[-1].output.shape[-1]
    for path, call in reversed(seen.items()):
        shape = call.output.shape
        if shape == call.input_shape and len(shape) == 3 and 0 <= shape[1] - across**2 <= _MOST_OTHER_TOKENS:
            return (Tap(path, "tokens", side // across, GRID, shape[2]),)
    return ()
