"""Which trials an ensemble mixes, and how much of each. No score names the best, but a mean is near it."""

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
_NETWORKS_ON_COLUMNS = 6  # They share one weight, and more would each fall below the least.
_NETWORKS_ON_PIXELS = 6  # Each costs a whole training and a whole pass, and more gain little.
_LEAST_WEIGHT = 0.1  # of the greatest


@dataclass(frozen=True)
class Mixer:
    task: Task
    validation_count: float = 0
    are_columns: bool = False
    are_pixels: bool = False
    are_features: bool = False  # of a frozen backbone

    @property
    def _rules(self) -> Mixing:
        return self.task.selector.mixing(self.are_features)

    def takes(self, trial: Trial) -> bool:
        """A network on pixels is imprecise until its learning rate has fallen, so it has to finish."""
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
            kin = [x for x in members if x.is_baseline and x.method == trial.method]
            is_repeat = any(x.params == trial.params for x in kin)  # on another seed
            if not trial.is_baseline or (len(kin) < most_baselines and not is_repeat):
                members.append(trial)
        if self.are_columns and not self.validation_count:
            spare = [x.number for x in members if "view" not in x.params][_NETWORKS_ON_COLUMNS:]
            members = [x for x in members if x.number not in spare]
        return members[: _NETWORKS_ON_PIXELS if self.are_pixels else MOST_MEMBERS]

    def _by_family(self, members: Sequence[Trial], weights: Array) -> Array:
        """On columns, a search finds many networks that score alike and make the same mistakes.

        So they share their best's weight. Where each simple method's trials do too, the score ranks those
        families poorly, so each gets only the root of that weight.
        """
        are_grouped = self._rules.groups_methods
        names = [x.method if are_grouped else str(x.number) for x in members]
        families = np.where(["view" in x.params for x in members], names, "network")
        own = families[:, None] == families
        return weights / (own @ weights) * (own * weights).max(axis=1) ** (0.5 if are_grouped else 1)
