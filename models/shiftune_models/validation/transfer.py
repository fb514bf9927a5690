"""How well a backbone's features suit a pair of domains. Source labels judge, so backbones compare."""

import numpy as np

from shiftune_models.arrays import Array, unit_rows
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.strata import balanced_mean

_PENALTY = 0.3


def transferability(source: Array, labels: Array, target: Array, task: Task) -> float:
    """The mean of a ridge model's two scores on the source: with each row left out, and after a round trip.

    On the way out the source labels the target, and on the way back those guesses alone label the source.
    """
    source, target = (unit_rows(x - x.mean(axis=0, dtype=np.float64)) for x in (source, target))
    wanted = np.eye(task.width)[labels] if task.has_classes else labels[:, None] - labels.mean()

    def inverse(rows: Array) -> Array:
        return np.linalg.inv(rows @ rows.T + _PENALTY * np.eye(len(rows)))

    def judged(found: Array) -> float:
        if task.has_classes:
            return balanced_mean(found.argmax(axis=1) == labels, labels)
        return 1 - float(np.square(found - wanted).mean() / max(wanted.var(), 1e-12))

    duals = (own := inverse(source)) @ wanted
    guesses = target @ source.T @ duals
    guesses = np.eye(task.width)[guesses.argmax(axis=1)] if task.has_classes else guesses
    left_out = wanted - duals / own.diagonal()[:, None]
    return (judged(left_out) + judged(source @ target.T @ inverse(target) @ guesses)) / 2
