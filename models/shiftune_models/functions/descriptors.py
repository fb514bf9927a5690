"""Vectors by which a function's samples are each other's neighbours. No trial has a hand in them."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.arrays import Array
from shiftune_models.inputs import KINDS
from shiftune_models.inputs.base import centred_directions
from shiftune_models.nets.calling import Batch, Pictures, are_texts, has_items, rows_in
from shiftune_models.tasks.strata import neighbour_agreement

Pair = tuple[Array, Array]  # of the source and of the target

_KINDS_BY_RANK = {3: "series", 4: "images"}
_MOST_SIDE = 64  # of an image
_MOST_VALUES = 20_000  # of any other sample
_WORD_BUCKETS = 4096
_NEIGHBOURS = 3
# An untrained layer only repeats its inputs, so it has to be clearly better before it passes for pretrained.
_CLEARLY_BETTER = 0.03


def choose_descriptors(inputs: Pair | None, features: Sequence[Pair], source_strata: Array) -> Pair:
    """Return those of the inputs, unless some of the model's features bring the source's strata closer."""
    from sklearn.neighbors import NearestNeighbors  # slow to import

    def agreement(pair: Pair) -> float:
        source = pair[0]
        finder = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(source) - 1), algorithm="brute")
        return neighbour_agreement(source_strata, finder.fit(source).kneighbors(return_distance=False))

    best = max((centred_directions(*map(np.nan_to_num, pair)) for pair in features), key=agreement)
    return best if inputs is None or agreement(best) > agreement(inputs) + _CLEARLY_BETTER else inputs


def describe_inputs(
    model: nn.Module, run: Callable[[Batch], Any], source: Iterable[Batch], target: Iterable[Batch]
) -> Pair | None:
    """Describe the model's inputs as the kind of their shape would. Return None if they have no one shape."""
    ours, theirs = (
        [x for batch in feed for x in _samples(_input_of(model, run, batch))] for feed in (source, target)
    )
    every = ours + theirs
    if not ours or not theirs:
        return None
    if isinstance(every[0], list):
        counts = _weighted_words(every)
        return centred_directions(counts[: len(ours)], counts[len(ours) :])
    if len({sample.shape for sample in every}) > 1 or every[0].size > _MOST_VALUES:
        return None
    values = np.nan_to_num(np.stack(every))
    views = KINDS[_KINDS_BY_RANK.get(values.ndim, "vectors")].views
    return views.descriptors(values[: len(ours)], values[len(ours) :])


def _input_of(model: nn.Module, run: Callable[[Batch], Any], batch: Batch) -> Batch:
    """Return the model's first input. A batch may hold more, such as another form of the label."""
    first = batch[0] if has_items(batch) else batch
    if isinstance(first, Tensor) or are_texts(first):
        return first
    if isinstance(first, Pictures) and len(first) == 1:
        return first[0][None]
    given: list[Any] = []

    def note(module: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        given.extend([*arguments, *map(keywords.get, inspect.signature(module.forward).parameters)])

    with model.register_forward_pre_hook(note, with_kwargs=True):
        run(batch)
    return next((x for x in given if isinstance(x, Tensor) and x.ndim > 1 and len(x) == rows_in(batch)), None)


def _samples(inputs: Batch) -> list[Any]:
    """Return each sample as a list of its words or tokens, or else as an array."""
    if are_texts(inputs):
        return [text.lower().split() for text in inputs]
    if inputs is None or inputs.ndim < 2:
        return []
    values = inputs.detach().cpu()
    if values.ndim == 2 and values.dtype in (torch.int32, torch.int64):
        return [[*map(str, row)] for row in values.tolist()]
    values = values.float()
    if values.ndim == 4 and min(values.shape[2:]) > _MOST_SIDE:
        values = functional.adaptive_avg_pool2d(values, _MOST_SIDE)
    return list(values.numpy())


def _weighted_words(samples: list[list[str]]) -> Array:
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer  # slow to import

    hashing = HashingVectorizer(analyzer=list, n_features=_WORD_BUCKETS, binary=True, norm=None)
    return TfidfTransformer().fit_transform(hashing.transform(samples)).astype(np.float32).toarray()
