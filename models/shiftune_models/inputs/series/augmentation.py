"""What differs between sensors, and between people: pace, gain, offset, noise, and how a device is held."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from shiftune_models.arrays import Array
from shiftune_models.inputs.base import Augmentations
from shiftune_models.inputs.series.kernels import kernel_descriptors
from shiftune_models.nets.runtime import RandomStream
from shiftune_models.tasks.strata import balanced_mean, round_robin

_PACE, _GAIN, _OFFSET, _NOISE, _TILT = 0.2, 0.15, 0.1, 0.03, 0.08
_PROBED_ROWS, _FEWEST_PROBED = 600, 40
_MOST_LOST = 0.1  # of the probe's accuracy


def _draws(windows: Tensor, *shape: int) -> Tensor:
    return torch.randn(len(windows), *shape, device=windows.device)


def jitter(windows: Tensor) -> Tensor:
    return windows + _NOISE * windows.std((0, 2), keepdim=True) * torch.randn_like(windows)


def stretched(windows: Tensor) -> Tensor:
    """Play each window faster or slower from another start, mirrored at its ends."""
    last = windows.shape[2] - 1
    pace = (_PACE / 2 * _draws(windows, 1, 1)).exp()
    middle = last * (0.5 + _PACE / 2 * _draws(windows, 1, 1))
    places = (torch.arange(last + 1, device=windows.device) - last / 2) * pace + middle
    places = last - (places.remainder(2 * last) - last).abs()
    below = places.floor().clamp(max=last - 1)
    before, after = (windows.gather(2, (below + n).long().expand_as(windows)) for n in (0, 1))
    return before + (after - before) * (places - below)


def sensor(windows: Tensor) -> Tensor:
    centre = windows.mean((0, 2), keepdim=True)
    gains = (_GAIN * _draws(windows, windows.shape[1], 1)).exp()
    offsets = _OFFSET * windows.std((0, 2), keepdim=True) * _draws(windows, windows.shape[1], 1)
    return jitter(centre + (stretched(windows) - centre) * gains + offsets)


def sensor_tilt(windows: Tensor) -> Tensor:
    """Rotate the sensors a little, and all alike. Each three channels in a row count as one's axes."""
    if windows.shape[1] % 3:
        return sensor(windows)
    axes = windows.unflatten(1, (-1, 3))
    turn = _TILT * _draws(windows, 1, 3, 1).expand_as(axes)
    once = torch.linalg.cross(turn, axes, dim=2)
    twice = torch.linalg.cross(turn, once, dim=2)
    turned = axes + 2 * (once + twice) / (1 + turn.square().sum(2, keepdim=True))
    return sensor(turned.flatten(1, 2))


def harm_test(samples: Array, strata: Array) -> Callable[[str], bool]:
    """Return a test in which a linear probe learns from half of each stratum, and is tried on the rest."""
    from sklearn.linear_model import RidgeClassifier  # slow to import

    rows = round_robin(strata)[:_PROBED_ROWS]
    rows = rows[np.argsort(strata[rows], kind="stable")]
    fitted, tried = rows[::2], rows[1::2]
    if len(rows) < _FEWEST_PROBED or len(np.unique(strata[fitted])) < 2:
        return lambda name: False

    def accuracy(transform: Callable[[Tensor], Tensor]) -> float:
        with RandomStream(0, torch.device("cpu")).active():
            changed = transform(torch.tensor(samples[fitted])).numpy()
        ours, theirs = kernel_descriptors(changed, samples[tried])
        guesses = RidgeClassifier(0.1).fit(ours, strata[fitted]).predict(theirs)
        return balanced_mean(guesses == strata[tried], strata[tried])

    plain = accuracy(torch.nn.Identity())
    return lambda name: accuracy(TRANSFORMS[name]) < plain - _MOST_LOST


TRANSFORMS = {each.__name__: each for each in (jitter, sensor, sensor_tilt)}
AUGMENTATIONS = Augmentations(TRANSFORMS, {"sensor_tilt": "sensor", "sensor": "jitter"}, harm_test)
