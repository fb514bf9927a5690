"""Which trials an ensemble mixes, and how much of each."""

import math
from collections.abc import Sequence

import numpy as np

from shiftune.records import ENSEMBLE, Trial
from shiftune.selection.ranking import sort_key
from shiftune_models.arrays import Array

MOST_MEMBERS = 20
_BASELINES_OF_A_METHOD = 2
_SHARPNESS = 15  # a score that is lower by 0.05 gives half the weight
_REGRESSION_SHARPNESS = 6  # an error that is larger by an eighth does
_LEAST_WEIGHT = 0.1  # of the greatest


def mix(
    trials: Sequence[Trial], validation_count: float = 0, has_classes: bool = True, are_columns: bool = False
) -> dict[int, float]:
    """Weights by trial, the heaviest first. No score can name the best, but a mean is seldom far off."""
    usable = [trial for trial in trials if trial.usable and trial.method != ENSEMBLE]
    if not has_classes and not validation_count:  # its first trials are the baselines, where those are right
        usable = [trial for trial in usable if not trial.is_baseline]
    members: list[Trial] = []
    for trial in sorted(usable, key=lambda trial: sort_key(trial.measures), reverse=True):
        kin = [x for x in members if x.is_baseline and x.method == trial.method]
        is_repeat = any(x.params == trial.params for x in kin)  # on another seed
        if not trial.is_baseline or (len(kin) < _BASELINES_OF_A_METHOD and not is_repeat):
            members.append(trial)
    if not (members := members[:MOST_MEMBERS]):
        return {}
    scores = np.array([trial.measures["score"] for trial in members])
    # On labels, a standard error is about 0.5 / sqrt(n).
    sharpness = 2 * math.sqrt(validation_count) or (_SHARPNESS if has_classes else _REGRESSION_SHARPNESS)
    weights = np.exp(sharpness * (scores - scores[0]))
    if are_columns and not validation_count:
        weights = _by_family(members, weights, has_classes)
    kept = [n for n in np.argsort(-weights, kind="stable") if weights[n] >= _LEAST_WEIGHT * weights.max()]
    return {members[n].number: round(float(weights[n] / weights[kept].sum()), 4) for n in kept}


def _by_family(members: Sequence[Trial], weights: Array, has_classes: bool) -> Array:
    """On columns, a search finds many networks that score alike and make the same mistakes.

    So they share their best's weight. With classes, each simple method's trials do too, and as the score
    ranks such families poorly, each gets only the root of that weight.
    """
    names = [x.method if has_classes else str(x.number) for x in members]
    families = np.where(["view" in x.params for x in members], names, "network")
    own = families[:, None] == families
    return weights / (own @ weights) * (own * weights).max(axis=1) ** (0.5 if has_classes else 1)
