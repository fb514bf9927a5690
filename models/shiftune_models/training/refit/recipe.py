"""Learning a correction from the source and a few target labels."""

from dataclasses import replace

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.inference.correction import Correction
from shiftune_models.training.simple.heads import Rows, fit_forest


def fit_correction(source: Rows, few: Rows, means: Array, seed: int) -> tuple[Correction, Array, Array]:
    """Return the correction, and its out-of-fold means and spreads for the labelled rows."""

    def fitted(own: Rows, trees: int) -> Correction:
        weight = max(len(source.labels) / 2 / max(len(own.labels), 1), 1)
        rows = source + replace(own, weights=own.weights * weight)
        marks = np.arange(len(rows.labels))[:, None] >= len(source.labels)
        marked = replace(rows, seen=np.hstack([rows.seen, marks]))
        return Correction(fit_forest(marked, means.shape[1], seed, trees))

    found, spreads = np.zeros(means.shape), np.ones((len(means), 1))
    folds = np.random.default_rng(seed).permutation(len(means)) % 10
    for fold in np.unique(folds):
        held = folds == fold
        found[held], spreads[held] = fitted(few[~held], 20)(few.seen[held], means[held])
    return fitted(few, 100), found, spreads
