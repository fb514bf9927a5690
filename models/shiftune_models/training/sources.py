"""How much each labelled row counts in training, by its own weight and by that of its source."""

from functools import partial

import numpy as np

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.domains import Domains, distinct_rows, whole_counts
from shiftune_models.inputs import find_descriptors, trained_kind
from shiftune_models.tasks.strata import or_ones, round_robin

_COMPARED_ROWS = 1000  # of the target, and of all sources together
_LEAST_VOTE = 0.02  # Only the user drops a source.
_COPIES = 4  # of a row of average weight, where batches are drawn


def row_weights(model: ModelConfig, domains: Domains, open_array: OpenArray, sources: str) -> Array | None:
    """Return the weight of each row of `domains.labelled`, or None if all count alike."""
    source = domains.labelled
    if source.origins is None or sources == "pooled":
        return source.weights
    sizes = np.bincount(source.origins, source.column_weights)
    factors = or_ones(source.source_weights, source.labels) / sizes[source.origins]
    if sources == "nearest" and domains.target:
        factors = factors * (_votes(model, domains, open_array) + _LEAST_VOTE)[source.origins]
    return source.reweighted(factors)


def drawn_rows(rows: Array, weights: Array | None) -> Array:
    """Return each row as often as its weight asks."""
    if weights is None:
        return rows
    counts = whole_counts(_COPIES * weights[rows])
    if counts.sum() < len(rows):  # Most of the weight is held out.
        counts = whole_counts(_COPIES * weights[rows] / weights[rows].mean())
    return np.repeat(rows, counts)


def _votes(model: ModelConfig, domains: Domains, open_array: OpenArray) -> Array:
    """Return for each source the share of the target whose nearest sample is in it."""
    from sklearn.metrics import pairwise_distances_argmin  # slow to import

    source, target = domains.labelled, domains.target
    assert source.origins is not None and target is not None
    if model.has_encoder and not model.frozen:  # Distances between tokens or activations mean nothing.
        return np.bincount(source.origins) / len(source.origins)
    origins = source.origins[source.training_rows]
    rows = np.sort(source.training_rows[round_robin(origins)[:_COMPARED_ROWS]])
    ours = open_array(source.digest)[rows]
    theirs = open_array(target.digest)[distinct_rows(target, _COMPARED_ROWS, open_array)]
    describe = partial(find_descriptors, model) if model.frozen else trained_kind(model).views.descriptors
    ours, theirs = describe(ours, theirs)
    nearest = source.origins[rows][pairwise_distances_argmin(theirs, ours)]
    return np.bincount(nearest, minlength=source.origins.max() + 1) / len(nearest)
