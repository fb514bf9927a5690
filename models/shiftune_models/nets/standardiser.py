"""Standardising a scene's pixels and feature maps, by its own moments or by those of its domain."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

PIXEL_CHANNELS = 6  # the colours, and their detail
_DETAIL_SIDE = 8
_LEAST_PIXEL_VARIANCE = 1 / 255**2
_LEAST_SHARE = 0.05  # of a map's usual variance. It keeps a channel that is nearly dead from growing loud.


def with_detail(layers: Sequence[Tensor]) -> list[Tensor]:
    """Add to the pixels how each differs from its surroundings, which shading would otherwise drown."""
    pixels, *maps = layers
    coarse = functional.avg_pool2d(pixels, _DETAIL_SIDE)
    smooth = functional.interpolate(coarse, scale_factor=_DETAIL_SIDE, mode="bilinear")
    return [torch.cat([pixels, pixels - smooth], 1), *maps]


def moments_of(layers: Sequence[Tensor]) -> Tensor:
    """Return each channel's mean and variance, of shape (scenes, 2, channels), for layers with detail."""
    means = [layer.mean((2, 3)) for layer in layers]
    deviations = (layer - mean[..., None, None] for layer, mean in zip(layers, means, strict=True))
    variances = [each.square().mean((2, 3)) for each in deviations]
    return torch.stack([torch.cat(means, 1), torch.cat(variances, 1)], 1)


def pooled(moments: Tensor) -> Tensor:
    """Return the moments of a domain, from those of its scenes."""
    means, variances = moments.unbind(1)
    return torch.stack([means.mean(0), variances.mean(0) + means.var(0, correction=0)])


class Standardiser(nn.Module):
    source: Tensor
    target: Tensor

    def __init__(self, channels: Sequence[int], per_image: bool) -> None:
        super().__init__()
        self.channels = [PIXEL_CHANNELS, *channels]
        self.per_image = per_image
        for domain in ("source", "target"):
            self.register_buffer(domain, torch.tensor([[0.0], [1.0]]).repeat(1, sum(self.channels)))

    def forward(self, layers: Sequence[Tensor], from_source: bool, own: Tensor | None = None) -> list[Tensor]:
        """`own` has the moments of the scenes that the layers are cut from, unless those are whole."""
        layers = with_detail(layers)
        moments = (self.source if from_source else self.target)[None]
        if self.per_image:
            moments = moments_of(layers) if own is None else own
        standardised: list[Tensor] = []
        for layer, part in zip(layers, moments[..., None, None].split(self.channels, 2), strict=True):
            mean, variance = part.unbind(1)
            least = _LEAST_SHARE * variance.mean(1, keepdim=True) if standardised else _LEAST_PIXEL_VARIANCE
            standardised.append((layer - mean) * (variance + least + 1e-8).rsqrt())
        return standardised
