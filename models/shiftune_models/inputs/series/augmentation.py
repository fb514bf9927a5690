"""What differs between sensors, and between people: pace, gain, offset, noise, and how a device is held."""

import torch
from torch import Tensor

_PACE, _GAIN, _OFFSET, _NOISE, _TILT = 0.2, 0.15, 0.1, 0.03, 0.08


def _draws(windows: Tensor, *shape: int) -> Tensor:
    return torch.randn(len(windows), *shape, device=windows.device)


def _deviations(windows: Tensor) -> Tensor:
    return windows.std((0, 2), keepdim=True)


def jitter(windows: Tensor) -> Tensor:
    return windows + _NOISE * _deviations(windows) * torch.randn_like(windows)


def stretched(windows: Tensor) -> Tensor:
    """Played faster or slower from another start, and mirrored at its ends."""
    last = windows.shape[2] - 1
    steps = torch.arange(last + 1, device=windows.device) - last / 2
    places = steps * (_PACE / 2 * _draws(windows, 1, 1)).exp() + last * (
        0.5 + _PACE / 2 * _draws(windows, 1, 1)
    )
    places = last - (places.remainder(2 * last) - last).abs()
    below = places.floor().clamp(max=last - 1)
    before, after = (windows.gather(2, (below + n).long().expand_as(windows)) for n in (0, 1))
    return before + (after - before) * (places - below)


def sensor(windows: Tensor) -> Tensor:
    centre, channels = windows.mean((0, 2), keepdim=True), windows.shape[1]
    gains = (_GAIN * _draws(windows, channels, 1)).exp()
    offsets = _OFFSET * _deviations(windows) * _draws(windows, channels, 1)
    return jitter(centre + (stretched(windows) - centre) * gains + offsets)


def sensor_tilt(windows: Tensor) -> Tensor:
    """Each three channels in a row are taken for the axes of a sensor, and all are turned alike."""
    if windows.shape[1] % 3:
        return sensor(windows)
    axes = windows.unflatten(1, (-1, 3))
    turn = _TILT * _draws(windows, 1, 3, 1).expand_as(axes)
    once = torch.linalg.cross(turn, axes, dim=2)
    turned = axes + 2 * (once + torch.linalg.cross(turn, once, dim=2)) / (
        1 + turn.square().sum(2, keepdim=True)
    )
    return sensor(turned.flatten(1, 2))


AUGMENTATIONS = {each.__name__: each for each in (jitter, sensor, sensor_tilt)}
MILDER = {"sensor_tilt": "sensor", "sensor": "jitter"}
