"""Finding the target's samples of classes that the source lacks, without labels.

A sample's distance to its second nearest class shows how far it would be if its own were missing. So the
share of samples that are that far from even their nearest class is the share of new ones.
"""

import logging
import warnings
from dataclasses import dataclass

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


@dataclass(frozen=True)
class NewClasses:
    unknown: int  # the class that takes all of them

    def guess_labels(self, source: Array, labels: Array, target: Array) -> tuple[Array, Array]:
        """Return the target's rows whose label seems clear, and those labels. Near has to mean alike."""
        classes, labels = np.unique(labels, return_inverse=True)
        count = len(classes)
        centre = target.mean(axis=0)
        source, target = normalize(source - centre), normalize(target - centre)
        anchors = _means(source, labels, count)
        graph = _neighbours(target, count)
        source, target = _smoothed(source, _neighbours(source, count)), _smoothed(target, graph)
        strays = _far_share(pairwise_distances(source, anchors), slice(None))
        if strays >= _OVERLAP:
            logger.warning(
                "The source's classes overlap too much for a new one to stand out, so none is found. Give "
                "labelled target samples of every class, new and known, as data.target_train."
            )
            return np.zeros(0, int), np.zeros(0, int)
        # A few strays say little of the target. Classes that overlap do so there too.
        distances = pairwise_distances(target, _centres(target, anchors, graph, strays**2 / _OVERLAP))
        guesses = distances.argmin(axis=1)
        margins = np.diff(np.sort(distances, axis=1)[:, :2])[:, 0]
        order = np.argsort(-margins, kind="stable")
        by_class = (order[guesses[order] == label] for label in range(count))
        sure = (own[: int(np.ceil(_SURE * len(own)))] for own in by_class)
        rows = np.sort(np.concatenate([*sure, np.flatnonzero(guesses >= count)]))
        return rows, np.append(classes, self.unknown)[guesses[rows].clip(max=count)]


def _centres(target: Array, anchors: Array, graph: csr_array, expected: float) -> Array:
    """Return the target's centres of the known classes, and then those of new ones."""
    count, centres = len(anchors), anchors
    is_known = np.ones(len(target), bool)
    for _ in range(_ROUNDS + 1):
        distances = pairwise_distances(target, centres)
        excess = (_far_share(distances, is_known) - expected) / (_RECALL - expected)
        share = float(np.clip(excess, 0, _MOST_SHARE))
        nearest = distances.min(axis=1)
        is_known = nearest <= np.quantile(nearest, 1 - share)
        centres = _moved(anchors, _cores(target, distances.argmin(axis=1), anchors))
    if is_known.all():
        return centres
    # New classes are clusters too, and a sample on the border goes with its cluster.
    wanted = min(max(round(count * share / (1 - share)), 1), (~is_known).sum(), _MOST_CLUSTERS)
    with warnings.catch_warnings(action="ignore"):  # There may be fewer different points than clusters.
        new = KMeans(wanted, n_init=1, random_state=0).fit(target[~is_known]).cluster_centers_
    centres = np.vstack([centres, normalize(new)])
    for _ in range(_ROUNDS - 1):
        found = _means(target, pairwise_distances(target, centres).argmin(axis=1), len(centres))
        centres = np.vstack([_moved(anchors, found[:count]), found[count:]])
    # A piece that was cut from a known class has many neighbours in that.
    guesses = pairwise_distances(target, centres).argmin(axis=1)
    is_new = guesses >= count
    sizes = np.bincount(guesses, minlength=len(centres))
    among_new = np.bincount(guesses, graph @ is_new, len(centres)) / sizes.clip(1)
    is_apart = among_new >= np.interp(_LEAST_APART, (0, 1), (is_new.mean(), 1))
    return np.vstack([centres[:count], centres[count:][is_apart[count:]]])


def _means(samples: Array, labels: Array, count: int) -> Array:
    """Return each label's mean at unit length, or 0 for a label that no sample has."""
    members = csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), (count, len(labels)))
    return normalize(members @ samples)


def _moved(anchors: Array, found: Array) -> Array:
    """Move each anchor to its samples' mean, unless they are barely alike, as for a missing class."""
    likeness = found @ anchors.T
    own, others = likeness.diagonal(), (likeness - 2 * np.eye(len(anchors))).max(axis=1)
    is_present = own >= np.interp(_LEAST_LIKENESS, (0, 1), (np.median(others), np.median(own)))
    return normalize(_SOURCE_WEIGHT * anchors + (1 - _SOURCE_WEIGHT) * found * is_present[:, None])


def _neighbours(samples: Array, classes: int) -> csr_array:
    """Return the matrix that takes the mean of each sample's neighbours, which are at most half a class."""
    count = min(_NEIGHBOURS, len(samples) // (2 * classes))
    if not count:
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
    """Return the mean of each class's samples that are most like the source's. The others may be new."""
    usual = np.median(np.bincount(guesses))
    order = np.argsort(-(target * anchors[guesses]).sum(axis=1), kind="stable")
    by_class = (order[guesses[order] == label] for label in range(len(anchors)))
    rows = np.concatenate([own[: max(int(_CORE * min(len(own), usual)), 1)] for own in by_class])
    return _means(target[rows], guesses[rows], len(anchors))
