"""One row of features for each sample, or for each of some cells, from whatever a layer puts out."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from shiftune_models.data.batches import send
from shiftune_models.functions.mistakes import LoopError
from shiftune_models.nets.calling import leaves
from shiftune_models.nets.runtime import widened

_CELLS = 1024  # of each domain in a step


class Layout(Enum):
    """These are the orders that the three axes of a sequence can have."""

    CHANNELS_FIRST = auto()  # samples, channels, time
    BATCH_FIRST = auto()  # samples, tokens, values
    TIME_FIRST = auto()  # tokens, samples, values


def layout_of(ran: Sequence[nn.Module]) -> Layout:
    """Return the layout after these modules have run. The last convolution, RNN or attention decides."""
    for module in reversed(ran):
        if isinstance(module, nn.Conv1d | nn.BatchNorm1d):
            return Layout.CHANNELS_FIRST
        if isinstance(module, nn.RNNBase | nn.MultiheadAttention):
            return Layout.BATCH_FIRST if module.batch_first else Layout.TIME_FIRST
        if isinstance(module, nn.Linear | nn.LayerNorm | nn.Embedding):
            attention = [x for x in ran if isinstance(x, nn.MultiheadAttention)]
            return layout_of(attention[-1:])
    return Layout.BATCH_FIRST


def pooled(output: Any, rows: int, mask: Tensor | None, layout: Layout) -> Tensor:
    """Average a feature map over its positions, and a sequence over the tokens that are not padding."""
    if isinstance(output, Tensor) and output.ndim == 2 and len(output) == rows:
        return widened(output)
    packed = next((x for x in (output, _first(output)) if isinstance(x, PackedSequence)), None)
    if packed is not None:
        output, lengths = pad_packed_sequence(packed, batch_first=True)
        mask = (torch.arange(output.shape[1]) < lengths[:, None]).to(output.device)
        layout = Layout.BATCH_FIRST
    values = widened(next(iter(leaves(output)), torch.zeros(())))
    if values.ndim == 3 and values.shape[1] == rows and (layout is Layout.TIME_FIRST or len(values) != rows):
        values = values.transpose(0, 1)
    if values.shape[:1] != (rows,):
        raise LoopError(
            f"The layer puts out the shape {tuple(values.shape)} for {rows} samples. Name a `layer` that has "
            "a vector, a feature map or a sequence for each sample."
        )
    if values.ndim < 3:
        return values.reshape(rows, -1)
    if values.ndim > 3 or layout is Layout.CHANNELS_FIRST:
        return values.flatten(2).mean(2)
    if not isinstance(mask, Tensor) or mask.shape != values.shape[:2]:
        return values.mean(1)
    weights = mask.to(values.dtype)[:, :, None]
    return (values * weights).sum(1) / weights.sum(1).clamp(min=1)


def feature_maps(output: Any, layout: Layout) -> list[Tensor]:
    """Return the layer's widest maps, such as all levels of a pyramid. Tokens count as one column."""
    maps = []
    for values in leaves(output):
        if values.ndim == 3 and layout is not Layout.CHANNELS_FIRST:
            values = values.permute((1, 2, 0) if layout is Layout.TIME_FIRST else (0, 2, 1))
        if values.ndim in (2, 3, 4) and values.is_floating_point():
            maps.append(values[(..., *[None] * (4 - values.ndim))])
    if not maps:
        raise LoopError("The layer puts out no feature map. Name a `layer` that does, such as the backbone.")
    widest = max(values.shape[1] for values in maps)
    return [values for values in maps if values.shape[1] == widest]


def cells(maps: Sequence[Tensor], seed: Sequence[int]) -> Tensor:
    """Return a row for each of some random cells, equally many of each map. A seed has its own places."""
    places = np.array_split(np.random.default_rng(seed).random((_CELLS, 3)), len(maps))
    found = []
    for values, own in zip(maps, places, strict=True):
        numbers = torch.from_numpy(own * (len(values), *values.shape[2:])).long()
        pictures, rows, columns = send(numbers, values.device).T
        found.append(values[pictures, :, rows, columns])
    return widened(torch.cat(found))


def _first(output: Any) -> Any:
    return output[0] if isinstance(output, tuple) and output else None
