"""Settling a pick with a few labels: which samples to ask about, and what the answers say."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import binomtest

from shiftune.records import Selection
from shiftune_models.arrays import Array
from shiftune_models.tasks.base import Task

_LEVEL = 0.05
_CLEAR_LEAD = 1.3  # standard errors; the pick rests on every unlabelled sample, so a rival must lead clearly


def disputed_rows(predictions: Array, count: int) -> list[int]:
    """Where the contenders, one a row, disagree most. Those that they all agree on would settle nothing."""
    differs = predictions[:, None] != predictions[None]
    disagreement, asked = differs.sum(axis=(0, 1)), np.zeros(differs.shape[:2])
    open_rows, chosen = disagreement > 0, []
    for _ in range(min(count, int(open_rows.sum()))):
        # A pair that has been asked about counts for less, so that every pair gets its share.
        worth = np.einsum("ab,abn->n", 1 / (1 + asked), differs)
        chosen.append(int(np.where(open_rows, worth, -1).argmax()))
        open_rows[chosen[-1]] = False
        asked += differs[:, :, chosen[-1]]
    return chosen


def pick_again(
    selection: Selection,
    predictions: Mapping[int, Array],
    labels: Mapping[int, Any],
    task: Task,
    metric: str = "accuracy",
) -> Selection:
    """`predictions` holds each contender's, and `labels` the user's for some rows."""
    rows, truth = list(labels), np.array(list(labels.values()))
    right = {number: task.credit(found[rows], truth) for number, found in predictions.items()}

    def labels_right(number: int) -> float:
        if metric == "accuracy":
            return float(right[number].sum())
        return len(rows) * task.accuracy(predictions[number][rows], truth, balanced=True)

    def lead(number: int) -> tuple[float, bool]:
        assert selection.winner is not None
        differs = task.stratify(predictions[number]) != task.stratify(predictions[selection.winner])
        asked = int(differs[rows].sum())
        # With every disagreement labelled, nothing is left to chance.
        error = math.sqrt(asked * (1 - asked / max(differs.sum(), 1)))
        return labels_right(number) - _CLEAR_LEAD * error, number == selection.winner

    finalists = sorted((n for n in selection.finalists if n in right), key=lead, reverse=True)
    pick, baseline = finalists[0], selection.baseline
    facts = f"Trial {pick} gets {right[pick].sum():.0f} of your {len(rows)} labels right"
    chosen = replace(selection, winner=pick, finalists=finalists, verdict="unsure")
    if baseline is None or baseline not in right:
        return replace(chosen, evidence=f"{facts}. There is no baseline to compare with.")
    facts += f", and the baseline {right[baseline].sum():.0f}"
    wins, losses = (int((right[a] > right[b]).sum()) for a, b in ((pick, baseline), (baseline, pick)))
    if lead(baseline) > lead(pick):
        return replace(chosen, winner=baseline, verdict="no_gain", evidence=f"{facts}.")
    chance = binomtest(wins, wins + losses, alternative="greater").pvalue if wins else 1.0
    if chance <= _LEVEL:
        evidence = f"{facts}: too far apart for chance (p = {chance:.2g})."
        return replace(chosen, verdict="helped", evidence=evidence)
    return replace(chosen, evidence=f"{facts}: too close to tell. More labels would settle it.")
