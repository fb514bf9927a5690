"""Trials compared on the same labels, allowing for the luck of being the best of many.

Each trial has `points`: one number a label, whose sum is its score. Chance is simulated by giving each
label's part a random sign (the wild bootstrap), the same for all trials, so those that are alike count once.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shiftune_models.arrays import Array

LEVEL = 0.025  # A lead is clear at this p-value or below.
_FEWEST_LABELS = 3  # A lead that rests on no more labels counts for nothing.
_CAUTION = 1.5  # To beat a trained favourite, a rival has to lead by so many standard errors more.
_SETTLED = 2.8  # A true lead of so many standard errors is found clear four times in five.
_DRAWS, _MOST_BLOCKS = 1999, 500


@dataclass(frozen=True)
class Comparison:
    points: Array  # one row a trial; the first is the favourite
    weights: Array  # of the labels
    resolution: float  # One label could move a score by so much.
    is_trained: bool = False  # The favourite has learnt these labels, which usually makes it the best.
    head_starts: Array | float = 0  # from what else is known of each trial

    @cached_property
    def merits(self) -> Array:
        """Return the lead over the favourite that each trial can be trusted to have."""
        apart = self.points - self.points[0]
        doubts = self._least_lead + _CAUTION * self.is_trained * np.linalg.norm(apart, axis=1)
        doubts[0] = 0
        return (apart.sum(axis=1) + self.head_starts - doubts).round(9)

    @property
    def winner(self) -> int:
        return int(self.merits.argmax())

    def optimism(self) -> float:
        """Return by how much choosing on these labels flatters the winner's score on them (Efron, 1983)."""
        if self.is_trained and not self.winner:  # It wins without having to be the best on them.
            return 0.0
        apart = self.points - self.points[0]
        luck = _by_chance(apart - apart.sum(axis=1, keepdims=True) * self.weights)
        return max(float(luck[np.arange(_DRAWS), (self.merits + luck).argmax(axis=1)].mean()), 0)

    def p_value(self, baseline: int) -> float:
        """Return how often chance gives the winner's lead: to the favourite, or else to any of the trials."""
        apart = self.points - self.points[baseline]
        if apart[self.winner].sum() <= self._least_lead:
            return 1.0
        apart = apart / np.linalg.norm(apart, axis=1, keepdims=True).clip(1e-300)
        luck = _by_chance(apart if self.winner else apart[:1]).max(axis=1)
        return float(1 + (luck >= apart[self.winner].sum() - 1e-9).sum()) / (1 + _DRAWS)

    def labels_to_settle(self, baseline: int) -> int | None:
        """Return how many more labels would show the winner's lead if it lasts, or None if it has none."""
        apart = self.points[self.winner] - self.points[baseline]
        lead = apart.sum()
        if lead <= 1e-9:
            return None
        growth = max((_SETTLED * np.linalg.norm(apart) / lead) ** 2, self._least_lead / lead)
        return more_labels(len(apart), growth)

    @property
    def _least_lead(self) -> float:
        return _FEWEST_LABELS * self.resolution


def more_labels(count: int, growth: float) -> int:
    """Return how many labels to add, in tens, for `growth` times as many as `count`."""
    return 10 * max(math.ceil(count * (growth - 1) / 10), 1)


def _by_chance(points: Array) -> Array:
    """Return each trial's sum under random signs, one row a draw. Many labels are taken in blocks."""
    starts = np.linspace(0, points.shape[1], min(points.shape[1], _MOST_BLOCKS), endpoint=False).astype(int)
    order = np.random.default_rng(0).permutation(points.shape[1])
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_DRAWS, len(starts)))
    return signs @ np.add.reduceat(points[:, order], starts, axis=1).T
