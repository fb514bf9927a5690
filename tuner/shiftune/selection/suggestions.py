"""Which rows to ask labels for, and how much of the target each label then stands for."""

from collections.abc import Collection, Sequence

import numpy as np
import scipy

from shiftune_models.arrays import Array
from shiftune_models.tasks.intervals import placements

_COMPONENTS = 32  # Rows are compared along so many principal axes.
_MOST_COMPARED = 1000  # rows, of which the axes are taken or the nearest is sought
_MOST_DRAWS, _HALVINGS = 2**17, 40
_LEAST_WEIGHT = 0.1  # samples, so that labels still count once the whole target has them
_LEAST_FILLED = 0.5  # of a form. A user's own doubtful or extreme rows also come early, but more thinly.
_FLUKE = 3  # So many standard errors from a random sample are taken as no fluke.


def describe(parts: Sequence[Array]) -> Array:
    """Return a short vector for each row, in which each of the parts counts the same."""
    centred = [x.reshape(len(x), -1) - x.reshape(len(x), -1).mean(axis=0, dtype=np.float64) for x in parts]
    joined = np.hstack([x / (np.linalg.norm(x) or 1) for x in centred])
    if joined.shape[1] <= _COMPONENTS:
        return joined
    return joined @ np.linalg.svd(joined[:: len(joined) // _MOST_COMPARED + 1], False)[2][:_COMPONENTS].T


def draw(vectors: Array, chances: Array) -> list[int]:
    """Return all rows in an order whose every beginning is spread over them (Stevens and Olsen, 2004).

    Rows are laid on a line, like beside like, each as long as its chance. Each draw halves a largest gap
    between those before it. The first falls at random, so each draw takes a row with that row's chance.
    """
    line = np.arange(len(vectors))
    if len(line) > 1:
        line = scipy.cluster.hierarchy.leaves_list(scipy.cluster.hierarchy.ward(vectors))
    places = np.random.default_rng(len(line)).random(1)
    while len(places) < _MOST_DRAWS:
        places = np.concatenate([places, places + 0.5 / len(places)])
    ends = np.cumsum(chances[line])
    drawn = line[ends.searchsorted(places % 1 * ends[-1])]
    return list(dict.fromkeys([*drawn.tolist(), *line.tolist()]))


def asked_for(order: Sequence[int], rows: Collection[int]) -> list[int]:
    """Return those of the rows that came from the beginning of this order, of which some may be left out.

    That beginning ends where the share of labelled rows falls most clearly. Rows that were found in another
    way lie all over the order, and show no such fall.
    """
    is_given = np.isin(order, list(rows))
    counts, lengths = np.cumsum(is_given), np.arange(1, len(order) + 1)
    if not is_given.any():
        return []

    def fit(given: Array, length: Array) -> Array:
        share = given / np.maximum(length, 1)
        return scipy.special.xlogy(given, share) + scipy.special.xlog1py(length - given, -share)

    fits = fit(counts, lengths) + fit(counts[-1] - counts, len(order) - lengths)
    gains = np.where(counts / lengths >= counts[-1] / len(order), fits - fits[-1], 0)
    end = int(gains.argmax()) + 1
    if gains.max() <= np.log(len(order)) or counts[end - 1] < _LEAST_FILLED * end:
        return []
    return [row for row, is_in in zip(order[:end], is_given, strict=False) if is_in]


def weights_of(sizes: Array, chances: Array, total: float) -> Array:
    """Return each labelled row's share of the unlabelled target. It stands for its size over its chance.

    No row is drawn more surely than for certain, so each stands at least for its own `size` of the `total`.
    """
    odds, low, high = sizes / chances, 0.0, total / (sizes / chances).sum()
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if np.maximum(sizes, middle * odds).sum() < total else (low, middle)
    weights = (np.maximum(sizes, high * odds) - 1).clip(_LEAST_WEIGHT)
    return weights / weights.sum()


def isolation(vectors: Array, rows: Array) -> Array:
    """Return each row's distance from the nearest other one of these rows, which are two or more."""
    rows = rows[:: len(rows) // _MOST_COMPARED + 1]
    nearest, second = scipy.spatial.KDTree(vectors[rows]).query(vectors, 2)[0].T
    nearest[rows] = second[rows]
    return nearest


def unlike_share(labelled: Array, others: Array, sizes: Array) -> float:
    """Return the share of the others that the labelled rows fail to cover, or 0 if they may be random.

    In a random sample, a row with no label is as near to a labelled one as those are to each other.
    """
    if min(len(labelled), len(others)) < 2:
        return 0.0
    labelled = labelled[:: len(labelled) // _MOST_COMPARED + 1]
    distances = isolation(np.vstack([labelled, others]), np.arange(len(labelled)))
    share = 1 - float(2 * placements(distances[: len(labelled)], distances[len(labelled) :], sizes).mean())
    # Labelled rows are often each other's nearest, which doubles their part of the rank test's variance.
    deviation = np.sqrt((2 / len(labelled) + 1 / len(others)) / 3)
    return share if share > _FLUKE * deviation else 0.0
