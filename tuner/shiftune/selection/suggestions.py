"""Which rows to ask labels for, and how much of the target each label then stands for."""

from collections.abc import Collection, Sequence

import numpy as np
import scipy

from shiftune_models.arrays import Array

_COMPONENTS = 32  # Rows are compared along so many principal axes.
_MOST_COMPARED = 1000  # rows of each side, to see whether labelled rows are like the others
_MOST_DRAWS = 2**17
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
    end = int(gains.argmax()) + 1 if gains.max() > np.log(len(order)) else 0
    return [row for row, is_in in zip(order[:end], is_given, strict=False) if is_in]


def weights_of(sizes: Array, chances: Array, total: float) -> Array:
    """Return the share of the target that each labelled row stands for: its size over its chance.

    No row is drawn more surely than for certain, so each stands at least for its own `size` of the `total`.
    """
    odds = sizes / chances
    factors = np.sort(np.append(chances, [0, total / odds.sum()]))
    order = np.argsort(chances)
    passed = chances[order].searchsorted(factors)
    below, above = (np.append(0, np.cumsum(x[order]))[passed] for x in (odds, sizes))
    weights = np.maximum(sizes, odds * np.interp(total, factors * below + sizes.sum() - above, factors))
    return weights / weights.sum()


def unlike_share(labelled: Array, others: Array) -> float:
    """Return the share of the others that the labelled rows fail to cover, or 0 if they may be random.

    In a random sample, a row with no label is as near to a labelled one as those are to each other.
    """
    random = np.random.default_rng(0)
    labelled, others = (random.permutation(x)[:_MOST_COMPARED] for x in (labelled, others))
    if min(len(labelled), len(others)) < 2:
        return 0.0
    within = np.partition(scipy.spatial.distance.cdist(labelled, labelled), 1)[:, 1]
    across = scipy.spatial.distance.cdist(others, labelled).min(axis=1)
    share = float(np.sign(across[:, None] - within).mean())
    # Labelled rows are often each other's nearest, which doubles their part of the rank test's variance.
    deviation = np.sqrt((2 / len(within) + 1 / len(across)) / 3)
    return share if share > _FLUKE * deviation else 0.0
