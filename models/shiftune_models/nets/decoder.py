"""The small network that turns a scene's feature maps into a head's logits. Masks and boxes share it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.configuration.config import Config
from shiftune_models.configuration.settings import Choice, Range, setting, take
from shiftune_models.data.scene_maps import GRID, Levels
from shiftune_models.nets.network import Outputs
from shiftune_models.nets.runtime import laid_out, widened
from shiftune_models.nets.standardiser import PIXEL_CHANNELS, Standardiser
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.maps import MapHead, map_head

INPUT_NORMS = Choice(("per_image", "per_domain", "fixed"))
_FINEST_STAGE = 4  # its stride


@dataclass(frozen=True)
class DecoderSettings:
    input_norm: str = setting("per_image", INPUT_NORMS, search=INPUT_NORMS)
    decoder_width: int = setting(64, Range(4, 1024))  # of its coarsest map. Finer ones are narrower.


def _normed(width: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]


def _block(width: int) -> list[nn.Module]:
    return [nn.Conv2d(width, width, 3, padding=1, bias=False), *_normed(width)]


def _enlarged(maps: Tensor, factor: int = 2) -> Tensor:
    return functional.interpolate(maps, scale_factor=factor, mode="bilinear")


class _CellHead(nn.Conv2d):
    """It gives logits for each cell of the last stage."""

    def forward(self, stages: list[Tensor], pixels: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(stages[-1])


class _PixelHead(nn.Module):
    """It gives logits for each pixel: coarse ones from a wide stage, and a thin branch's corrections.

    Each cell of that branch answers for four pixels, at a quarter of the cost.
    """

    def __init__(self, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        width = widths[-1] // 2
        self.stem = nn.Sequential(nn.Conv2d(PIXEL_CHANNELS, width, 4, 2, 1, bias=False), *_normed(width))
        self.narrowing = nn.Conv2d(widths[-1], width, 1, bias=False)
        self.fine = nn.Sequential(*_block(width), nn.Conv2d(width, 4 * outputs, 1))
        self.coarse = nn.Conv2d(widths[-2], outputs, 1)

    def forward(self, stages: list[Tensor], pixels: Tensor) -> Tensor:
        fine = self.fine(_enlarged(self.narrowing(stages[-1])) + self.stem(pixels))
        return functional.pixel_shuffle(fine, 2) + _enlarged(self.coarse(stages[-2]), 2 * _FINEST_STAGE)


class Decoder(nn.Module):
    """It runs from the coarsest maps to the finest, as a feature pyramid does (Lin et al., 2017).

    The head's stride is 1, or else that of a stage: 4, 8 or 16.
    """

    def __init__(self, levels: Levels, head: MapHead, settings: DecoderSettings) -> None:
        super().__init__()
        self.levels = levels
        self.standardiser = Standardiser([x[1] for x in levels], settings.input_norm == "per_image")
        finest = max(head.stride, _FINEST_STAGE)
        strides = [GRID >> halvings for halvings in range((GRID // finest).bit_length())]
        widths = [settings.decoder_width * (4 - number) // 4 for number in range(len(strides))]
        self.feature_width = widths[-1]
        self.places = [strides.index(max(stride, finest)) for stride, _ in levels]
        self.laterals = nn.ModuleList()
        for (stride, channels), place in zip(levels, self.places, strict=True):
            cells = strides[place] // stride
            self.laterals.append(nn.Conv2d(channels, widths[place], cells, cells, bias=False))
        self.narrowings = nn.ModuleList(nn.Conv2d(*pair, 1, bias=False) for pair in pairwise(widths))
        self.stages = nn.ModuleList(nn.Sequential(*_normed(width), *_block(width)) for width in widths)
        self.head = (
            _PixelHead(widths, head.width) if head.stride == 1 else _CellHead(widths[-1], head.width, 1)
        )

    def kernels(self) -> list[nn.Parameter]:
        """Return the weights of the hidden convolutions. Only those that give logits have a bias."""
        return [
            cast(nn.Parameter, x.weight)
            for x in self.modules()
            if isinstance(x, nn.Conv2d) and x.bias is None
        ]

    def standardised(self, layers: Sequence[Tensor], from_source: bool = False) -> list[Tensor]:
        """Prepare the pixels and the maps of whole scenes. `forward` reads these, or aligned parts."""
        return self.standardiser(layers, from_source)

    def forward(self, layers: Sequence[Tensor]) -> Outputs:
        pixels, *maps = map(laid_out, layers)
        laterals = [lateral(each) for lateral, each in zip(self.laterals, maps, strict=True)]
        found: list[Tensor] = []
        for number, stage in enumerate(self.stages):
            parts = [x for x, place in zip(laterals, self.places, strict=True) if place == number]
            if found:
                parts.append(_enlarged(self.narrowings[number - 1](found[-1])))
            found.append(stage(sum(parts[1:], parts[0])))
        return Outputs({"features": found[-1]}, widened(self.head(found, pixels)))


def build_decoder(config: Config, task: Task) -> Decoder:
    return Decoder(config.model.network.levels, map_head(task), take(DecoderSettings, config.params))
