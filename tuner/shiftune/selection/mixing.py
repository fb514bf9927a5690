"""Which trials an ensemble mixes, and how much of each. A mix is safer than trusting the top score."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from shiftune.records import Trial
from shiftune.selection.ranking import sort_key
from shiftune_models.configuration.settings import Params
from shiftune_models.methods import METHODS
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.evidence import DomainShift
from shiftune_models.tasks.selector import Mixing

MOST_MEMBERS = 20
_BASELINES_OF_A_METHOD = 2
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

    @property
    def is_blind_on_columns(self) -> bool:
        """Return whether only the score judges models of columns. It tells less there than elsewhere."""
        return self.are_columns and not self.validation_count

    @property
    def _joins_networks(self) -> bool:
        """Return whether the networks count as one trial, since they make the same mistakes."""
        return (self.are_columns or self.are_features) and not self.validation_count

    def takes(self, trial: Trial) -> bool:
        """Return whether a trial may be a member. On pixels it has to finish, or it is imprecise."""
        is_outranked = trial.state == "outranked" and not trial.is_baseline and not self.are_pixels
        return (trial.usable or (is_outranked and self._rules.takes_outranked)) and not trial.members

    def weights(self, trials: Sequence[Trial]) -> dict[int, float]:
        """Return the members' weights by trial, the heaviest first."""
        most_baselines = _BASELINES_OF_A_METHOD if self.validation_count or self._rules.takes_baselines else 0
        members = self._ranked(trials, most_baselines)
        if not (self._joins_networks or self.are_pixels):
            return self._weighed(members[:MOST_MEMBERS])
        simple, networks = ([x for x in members if _is_simple(x) == own] for own in (True, False))
        return self._weighed(simple[:MOST_MEMBERS] + networks[: self._rules.most_networks])

    def baseline_weights(self, trials: Sequence[Trial]) -> dict[int, float]:
        """Return the unadapted runs' weights. Mixing alone gains, so a fair baseline mixes."""
        if self._rules.mixes_baselines:
            return self.weights([trial for trial in trials if trial.is_baseline])
        unadapted = (x for x in trials if x.is_baseline and _is_simple(x))
        return self._weighed(self._ranked(unadapted, 1)) if self.is_blind_on_columns else {}

    def params(self, shift: DomainShift | None) -> Params:
        """Return the ensemble's settings. A student gains only as far as look-alike samples share a class."""
        share = round(self._rules.student * shift.trust, 2) if shift and self.are_columns else 0
        share = self._rules.student_on_pixels if self.are_pixels else share
        return {"student": share} if share >= _LEAST_WEIGHT else {}

    def _ranked(self, trials: Iterable[Trial], most_baselines: int) -> list[Trial]:
        """Return the best first, with up to so many baselines of each method."""
        members: list[Trial] = []
        for trial in sorted(filter(self.takes, trials), key=lambda x: sort_key(x.measures), reverse=True):
            baselines = [x for x in members if x.is_baseline and x.method == trial.method]
            is_repeat = any(x.params == trial.params for x in baselines)  # on another seed
            has_room = self._rules.mixes_baselines or (len(baselines) < most_baselines and not is_repeat)
            if not trial.is_baseline or has_room:
                members.append(trial)
        return members

    def _weighed(self, members: Sequence[Trial]) -> dict[int, float]:
        if not members:
            return {}
        scores = np.array([trial.measures["score"] for trial in members])
        # On labels, a standard error is about 0.5 / sqrt(n).
        sharpness = 2 * math.sqrt(self.validation_count) or self._rules.sharpness
        weights = np.exp(sharpness * (scores - scores.max()))
        networks = [n for n, trial in enumerate(members) if not _is_simple(trial)]
        if self.is_blind_on_columns and self._rules.levels_leader:
            rivals = [*np.delete(weights, networks), *np.sort(weights[networks])[-1:]]
            weights = weights.clip(max=min(sorted(rivals)[-2:]))
        if networks and self._joins_networks:
            weights[networks] *= weights[networks].max() / weights[networks].sum()
        kept = [n for n in np.argsort(-weights, kind="stable") if weights[n] >= _LEAST_WEIGHT * weights.max()]
        return {members[n].number: round(float(weights[n] / weights[kept].sum()), 4) for n in kept}


def _is_simple(trial: Trial) -> bool:
    """Return whether it is a simple learner, and no network."""
    return trial.method in METHODS and METHODS[trial.method].fits_at_once
