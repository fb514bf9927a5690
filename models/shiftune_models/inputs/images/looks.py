"""How images look, in the terms in which a camera or its lighting changes."""

import numpy as np
import torch
from torch.nn import functional

from shiftune_models.arrays import Array
from shiftune_models.data.batches import to_float
from shiftune_models.data.gauges import Gauge, Gauges

_LAYOUT = 6  # cells a side


def looks(samples: Array) -> Gauges:
    images = to_float(torch.tensor(samples))
    grey, colours = images.mean(1), images.mean((2, 3))
    steps = sum(torch.diff(grey, dim=axis).abs().sum((1, 2)) for axis in (1, 2)) / grey[0].numel()
    found = {
        Gauge("brightness"): grey.mean((1, 2)),
        Gauge("contrast"): grey.std((1, 2), correction=0),
        Gauge("fine detail"): steps,
        Gauge("colour", is_ordered=False): colours - colours[:, :1],
        Gauge("layout", is_ordered=False): functional.adaptive_avg_pool2d(grey, _LAYOUT),
    }
    # Rounded, since a sum's last digits depend on its batch, and grey images must have no colour at all.
    return {gauge: np.asarray(values).reshape(len(samples), -1).round(5) for gauge, values in found.items()}
