"""Measuring the target's space, in which a label speaks for its neighbours. No target label is read."""

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.inference.correction import Space, Waves
from shiftune_models.inference.simple_model import View
from shiftune_models.training.simple.heads import Rows
from shiftune_models.training.simple.views import Viewer

_MOST_DIMENSIONS = 256
_LEAST_RELEVANCE = 0.3  # of the mean. A column that says nothing in the source may do so in the target.
_RELEVANCE_TREES = 30
_ANSWERS_SHARE = 0.25  # of a squared distance
_FREQUENCIES = 1024
_SHARPNESS = (0.5, 2.0)  # The kernel is the mean of Gaussians with these inverse variances.


def fit_space(vectors: Array, means: Array, strata: Rows | None, are_features: bool, seed: int) -> Space:
    """Take a sample of the target with the members' answers, and any of the source with its strata."""
    view = Viewer(vectors, vectors, are_features).plain
    if not are_features:  # Flags are standardised too.
        spread = vectors.std(axis=0, dtype=np.float64)
        view = View(vectors.mean(axis=0, dtype=np.float64), (spread > 0) / np.where(spread > 0, spread, 1))
    squashed = np.arcsinh(view(vectors))
    scale = np.ones(squashed.shape[1]) if are_features or strata is None else _relevance(strata, seed) ** 0.5
    placing = _sized(squashed, scale, _directions(squashed * scale, seed), 1 - _ANSWERS_SHARE)
    answers = _sized(means, np.ones(means.shape[1]), None, _ANSWERS_SHARE, least=1e-3)
    shape = placing(squashed[:1]).shape[1] + means.shape[1], _FREQUENCIES
    frequencies = np.random.default_rng(seed).normal(size=shape) * np.resize(_SHARPNESS, _FREQUENCIES) ** 0.5
    return Space(view, placing, Waves(answers, frequencies.astype(np.float32)))


def _relevance(strata: Rows, seed: int) -> Array:
    from sklearn.ensemble import ExtraTreesClassifier  # slow to import

    forest = ExtraTreesClassifier(_RELEVANCE_TREES, random_state=seed)
    found = forest.fit(strata.seen, strata.labels, strata.weights).feature_importances_
    return np.nan_to_num(found) * len(found) + _LEAST_RELEVANCE


def _directions(values: Array, seed: int) -> Array | None:
    """Return the principal components, where there are too many columns."""
    from sklearn.utils.extmath import randomized_svd  # slow to import

    if values.shape[1] <= _MOST_DIMENSIONS:
        return None
    centred = (values - values.mean(axis=0)).astype(np.float32)
    return randomized_svd(centred, _MOST_DIMENSIONS, n_iter=2, random_state=seed)[2].T


def _sized(values: Array, scale: Array, matrix: Array | None, variance: float, least: float = 1e-9) -> View:
    """Return the view that centres these values, and gives them this total variance."""
    centre = values.mean(axis=0, dtype=np.float64)
    found = View(centre, scale, matrix)(values).var(axis=0).sum()
    return View(centre, scale * (variance / (found + least)) ** 0.5, matrix)
