"""Which trials an ensemble mixes, and how much of each. A mix is safer than trusting the top score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shiftune.records import Trial
from shiftune.selection.ranking import sort_key
from shiftune_models.arrays import Array
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.selector import Mixing

MOST_MEMBERS = 20
_BASELINES_OF_A_METHOD = 2
_NETWORKS_ON_COLUMNS = 6  # They share one weight, and more would each fall below _LEAST_WEIGHT.
_NETWORKS_ON_PIXELS = 6  # Each costs a whole training and a whole pass, and more gain little.
_LEAST_WEIGHT = 0.1  # A member with less than this share of the greatest weight is dropped.


@dataclass(frozen=True)
class Mixer:
    """A mixer weighs the best trials by a softmax of their scores."""

    task: Task
    validation_count: float = 0  # This is the effective number of the target's validation labels.
    are_columns: bool = False
    are_pixels: bool = False
    are_features: bool = False  # The trials read a frozen backbone's features.

    @property
    def _rules(self) -> Mixing:
        return self.task.selector.mixing(self.are_features)

    def takes(self, trial: Trial) -> bool:
        """Return whether a trial may be a member. On pixels it has to finish, or it is imprecise."""
        is_outranked = trial.state == "outranked" and not trial.is_baseline and not self.are_pixels
        return (trial.usable or (is_outranked and self._rules.takes_outranked)) and not trial.members

    def weights(self, trials: Sequence[Trial]) -> dict[int, float]:
        """Return the members' weights by trial, the heaviest first."""
        members = self._members(trials)
        if not members:
            return {}
        scores = np.array([trial.measures["score"] for trial in members])
        # On labels, a standard error is about 0.5 / sqrt(n).
        weights = np.exp(
            (2 * math.sqrt(self.validation_count) or self._rules.sharpness) * (scores - scores[0])
        )
        if self.are_columns and not self.validation_count:
            weights = self._by_family(members, weights)
        kept = [n for n in np.argsort(-weights, kind="stable") if weights[n] >= _LEAST_WEIGHT * weights.max()]
        return {members[n].number: round(float(weights[n] / weights[kept].sum()), 4) for n in kept}

    def _members(self, trials: Sequence[Trial]) -> list[Trial]:
        most_baselines = _BASELINES_OF_A_METHOD if self.validation_count or self._rules.takes_baselines else 0
        members: list[Trial] = []
        for trial in sorted(filter(self.takes, trials), key=lambda x: sort_key(x.measures), reverse=True):
            baselines = [x for x in members if x.is_baseline and x.method == trial.method]
            is_repeat = any(x.params == trial.params for x in baselines)  # on another seed
            if not trial.is_baseline or (len(baselines) < most_baselines and not is_repeat):
                members.append(trial)
        if self.are_columns and not self.validation_count:
            spare = [x.number for x in members if not _is_simple(x)][_NETWORKS_ON_COLUMNS:]
            members = [x for x in members if x.number not in spare]
        return members[: _NETWORKS_ON_PIXELS if self.are_pixels else MOST_MEMBERS]

    def _by_family(self, members: Sequence[Trial], weights: Array) -> Array:
        """Return the weights so that each family of trials shares the weight of its best member.

        On tabular data many networks score alike and make the same mistakes, so they are one family. If each
        simple method is one too, scores rank the families poorly, so each gets the square root of its weight.
        """
        are_grouped = self._rules.groups_methods
        names = [x.method if are_grouped else str(x.number) for x in members]
        families = np.where([_is_simple(x) for x in members], names, "network")
        own = families[:, None] == families
        return weights / (own @ weights) * (own * weights).max(axis=1) ** (0.5 if are_grouped else 1)


def _is_simple(trial: Trial) -> bool:
    """Return whether it is a simple learner, and no network. Only those have the setting `view`."""
    return "view" in trial.params
