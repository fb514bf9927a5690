"""Which trials an ensemble mixes, and how much of each."""

import math
from collections.abc import Sequence

import numpy as np

from shiftune.records import ENSEMBLE, Trial
from shiftune.selection.ranking import sort_key
from shiftune_models.arrays import Array

MOST_MEMBERS = 20
_BASELINES_OF_A_METHOD = 2
_NETWORKS_ON_COLUMNS = 6  # they share one weight, and more would each fall below the least
_NETWORKS_ON_PIXELS = 6  # each costs a whole training and a whole pass, and more gain little
_SHARPNESS = 15  # a score that is lower by 0.05 gives half the weight
_REGRESSION_SHARPNESS = 6  # an error that is larger by an eighth does
_LEAST_WEIGHT = 0.1  # of the greatest


def is_mixable(trial: Trial, has_classes: bool, are_pixels: bool) -> bool:
    """An outranked network often has other mistakes than the leaders, and no more of them.

    In regression and on pixels it is left out, since it is imprecise until its learning rate has fallen.
    """
    is_outranked = has_classes and not are_pixels and trial.state == "outranked" and not trial.is_baseline
    return (trial.usable or is_outranked) and trial.method != ENSEMBLE


def mix(
    trials: Sequence[Trial],
    validation_count: float = 0,
    has_classes: bool = True,
    are_columns: bool = False,
    feature_classes: int = 2,  # how many classes there are, if a frozen backbone's features are read
    are_pixels: bool = False,
) -> dict[int, float]:
    """Weights by trial, the heaviest first. No score can name the best, but a mean is seldom far off."""
    usable = [trial for trial in trials if is_mixable(trial, has_classes, are_pixels)]
    if not has_classes and not validation_count:  # its first trials are the baselines, where those are right
        usable = [trial for trial in usable if not trial.is_baseline]
    members: list[Trial] = []
    for trial in sorted(usable, key=lambda trial: sort_key(trial.measures), reverse=True):
        kin = [x for x in members if x.is_baseline and x.method == trial.method]
        is_repeat = any(x.params == trial.params for x in kin)  # on another seed
        if not trial.is_baseline or (len(kin) < _BASELINES_OF_A_METHOD and not is_repeat):
            members.append(trial)
    if are_columns and not validation_count:
        spare = [x.number for x in members if "view" not in x.params][_NETWORKS_ON_COLUMNS:]
        members = [x for x in members if x.number not in spare]
    if not (members := members[: _NETWORKS_ON_PIXELS if are_pixels else MOST_MEMBERS]):
        return {}
    scores = np.array([trial.measures["score"] for trial in members])
    # Any split of such features in two pleases their neighbours, but few wrong splits into many classes do.
    sharpness = _SHARPNESS * math.log2(max(feature_classes, 2)) if has_classes else _REGRESSION_SHARPNESS
    # On labels, a standard error is about 0.5 / sqrt(n).
    weights = np.exp((2 * math.sqrt(validation_count) or sharpness) * (scores - scores[0]))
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
