"""Finding the target's samples of classes that the source lacks, without labels.

A sample's distance to its second nearest class shows how far it would be if its own were missing. So the
share of samples that are that far from even their nearest class is the share of new ones.
"""

import logging
import warnings

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from shiftune_models.arrays import Array

logger = logging.getLogger(__name__)

_NEIGHBOURS, _SMOOTHING, _SMOOTHINGS = 10, 0.7, 4
_ROUNDS, _SOURCE_WEIGHT, _CORE = 3, 0.3, 0.5
_RECALL = 0.9  # of new samples, by the distance that marks them
_OVERLAP = 0.4  # of the source: where so much of it looks new, nothing can be told
_MOST_SHARE, _MOST_CLUSTERS = 0.9, 200
_LEAST_LIKENESS = 0.15  # between what is usual for a wrong class, and for the right one
_LEAST_APART = 0.65  # a new cluster's neighbours that are new too, above chance
_SURE = 0.8  # of each known class


def guess_labels(source: Array, labels: Array, target: Array, unknown: int) -> tuple[Array, Array]:
    """The target's rows whose label seems clear, and those labels. Near has to mean alike."""
    classes, labels = np.unique(labels, return_inverse=True)
    centre, count = target.mean(axis=0), len(classes)
    source, target = normalize(source - centre), normalize(target - centre)
    anchors, graph = _means(source, labels, count), _neighbours(target, count)
    source, target = _smoothed(source, _neighbours(source, count)), _smoothed(target, graph)
    strays = _far_share(pairwise_distances(source, anchors), slice(None))
    # A few strays say little of the target. Classes that overlap do so there too.
    expected = strays**2 / _OVERLAP
    if strays >= _OVERLAP:
        logger.warning(
            "The source's classes overlap too much for a new one to stand out, so none is found. Give "
            "labelled target samples of every class, new and known, as data.target_train."
        )
        return np.zeros(0, int), np.zeros(0, int)

    centres, is_known = anchors, np.ones(len(target), bool)
    for _ in range(_ROUNDS + 1):
        distances = pairwise_distances(target, centres)
        excess = (_far_share(distances, is_known) - expected) / (_RECALL - expected)
        share, nearest = float(np.clip(excess, 0, _MOST_SHARE)), distances.min(axis=1)
        is_known = nearest <= np.quantile(nearest, 1 - share)
        centres = _moved(anchors, _cores(target, distances.argmin(axis=1), anchors))
    if not is_known.all():
        # New classes are clusters too, and a sample on the border goes with its cluster.
        wanted = min(max(round(count * share / (1 - share)), 1), (~is_known).sum(), _MOST_CLUSTERS)
        with warnings.catch_warnings(action="ignore"):  # fewer different points than clusters
            new = KMeans(wanted, n_init=1, random_state=0).fit(target[~is_known]).cluster_centers_
        centres = np.vstack([centres, normalize(new)])
        for _ in range(_ROUNDS - 1):
            found = _means(target, pairwise_distances(target, centres).argmin(axis=1), len(centres))
            centres = np.vstack([_moved(anchors, found[:count]), found[count:]])
        # A piece that was cut from a known class has many neighbours in that.
        guesses = pairwise_distances(target, centres).argmin(axis=1)
        is_new, sizes = guesses >= count, np.bincount(guesses, minlength=len(centres))
        among_new = np.bincount(guesses, graph @ is_new, len(centres)) / sizes.clip(1)
        is_apart = among_new >= np.interp(_LEAST_APART, (0, 1), (is_new.mean(), 1))
        centres = np.vstack([centres[:count], centres[count:][is_apart[count:]]])

    distances = pairwise_distances(target, centres)
    guesses, margins = distances.argmin(axis=1), np.diff(np.sort(distances, axis=1)[:, :2])[:, 0]
    order = np.argsort(-margins, kind="stable")
    by_class = (order[guesses[order] == label] for label in range(count))
    sure = (own[: int(np.ceil(_SURE * len(own)))] for own in by_class)
    rows = np.sort(np.concatenate([*sure, np.flatnonzero(guesses >= count)]))
    return rows, np.append(classes, unknown)[guesses[rows].clip(max=count)]


def _means(samples: Array, labels: Array, count: int) -> Array:
    """Of unit length, or 0 for a label that no sample has."""
    members = csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), (count, len(labels)))
    return normalize(members @ samples)


def _moved(anchors: Array, found: Array) -> Array:
    """Each to its samples' mean, unless that is barely like it: a missing class would take a new one's."""
    likeness = found @ anchors.T
    own, others = likeness.diagonal(), (likeness - 2 * np.eye(len(anchors))).max(axis=1)
    is_present = own >= np.interp(_LEAST_LIKENESS, (0, 1), (np.median(others), np.median(own)))
    return normalize(_SOURCE_WEIGHT * anchors + (1 - _SOURCE_WEIGHT) * found * is_present[:, None])


def _neighbours(samples: Array, classes: int) -> csr_array:
    """The matrix that takes their mean. A sample has no more of them than half a class."""
    if not (count := min(_NEIGHBOURS, len(samples) // (2 * classes))):
        return csr_array(np.eye(len(samples)))
    finder = NearestNeighbors(n_neighbors=count, algorithm="brute")
    return csr_array(finder.fit(samples).kneighbors_graph()) / count


def _smoothed(samples: Array, graph: csr_array) -> Array:
    found = samples
    for _ in range(_SMOOTHINGS):
        found = _SMOOTHING * (graph @ found) + (1 - _SMOOTHING) * samples
    return normalize(found)


def _far_share(distances: Array, known: Array | slice) -> float:
    first, second = np.sort(distances, axis=1)[:, :2].T
    return float((first > np.quantile(second[known], 1 - _RECALL)).mean())


def _cores(target: Array, guesses: Array, anchors: Array) -> Array:
    """The mean of each class's samples that are most like the source's. The others may be new."""
    usual = np.median(np.bincount(guesses))
    order = np.argsort(-(target * anchors[guesses]).sum(axis=1), kind="stable")
    by_class = (order[guesses[order] == label] for label in range(len(anchors)))
    rows = np.concatenate([own[: max(int(_CORE * min(len(own), usual)), 1)] for own in by_class])
    return _means(target[rows], guesses[rows], len(anchors))
