"""Choosing with a few labels: which samples to ask about, and what the answers say."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import bdtrc, softmax

from shiftune.records import Selection
from shiftune_models.arrays import Array
from shiftune_models.estimate import title_of
from shiftune_models.tasks.base import Task

_LEVEL, _DRAWS, _ALL = 0.05, 499, slice(None)
_BELIEF = 0.5  # how much each label that a trial gets right adds to the logarithm of its weight
_LABELS_OF_PICK = 10  # what agreeing with the label-free pick on every sample is worth


def disputed_rows(
    predictions: Mapping[int, Array], labels: Mapping[int, Any], task: Task, count: int
) -> list[int]:
    """Drawn by how much the trials disagree on each, the more for trials that earlier `labels` favour.

    The most disputed alone would be the oddest samples, and would mislead about the rest.
    """
    rows, truth = list(labels), np.array(list(labels.values()), int if not labels else None)
    if task.has_classes:
        weights = softmax([_BELIEF * task.credit(found[rows], truth).sum() for found in predictions.values()])
        strata = np.stack([task.stratify(found) for found in predictions.values()])
        disagreement = weights @ np.stack([weights @ (strata != own) for own in strata])
    else:
        disagreement = np.std(list(predictions.values()), axis=0)
    disagreement[rows] = 0
    # The largest keys are a draw without replacement (Efraimidis and Spirakis, 2006).
    keys = np.random.default_rng(len(rows)).exponential(size=len(disagreement)) / disagreement.clip(1e-300)
    return [int(row) for row in np.argsort(keys)[:count] if disagreement[row] > 0]


def random_rows(sizes: Array, labels: Mapping[int, Any], count: int) -> list[int]:
    """A random sample of the target, in which each row stands for `sizes` samples. A second round goes on."""
    keys = np.random.default_rng(0).exponential(size=len(sizes)) / sizes
    return [int(row) for row in np.argsort(keys) if row not in labels][:count]


def reranked(
    selection: Selection, ranked: list[int], baselines: frozenset[int]
) -> tuple[Selection, int, int | None]:
    """The selection in this order, still `unsure`, with its winner and its baseline."""
    unadapted = {*baselines, selection.baseline}
    pick, baseline = ranked[0], next((number for number in ranked if number in unadapted), None)
    finalists = [number for number in ranked if number not in unadapted][: len(selection.finalists)]
    return (
        replace(selection, winner=pick, baseline=baseline, finalists=finalists, verdict="unsure"),
        pick,
        baseline,
    )


def pick_again(
    selection: Selection,
    predictions: Mapping[int, Array],
    labels: Mapping[int, Any],
    task: Task,
    metric: str = "accuracy",
    baselines: frozenset[int] = frozenset(),
    earned: Mapping[int, float] | None = None,
    probabilities: Callable[[int], Array] | None = None,
) -> Selection:
    """`predictions` holds each usable trial's, and `labels` the user's for some rows. `earned` is how many
    validation labels each got right. With `probabilities`, the metric is no mean over samples.
    """
    rows, truth = list(labels), np.array(list(labels.values()))
    right = {number: task.credit(found[rows], truth) for number, found in predictions.items()}
    usual = task.stratify(predictions[max(predictions, key=lambda number: number == selection.winner)])

    worth = np.ones(len(rows))
    if metric != "accuracy":
        # By the target's shares, which suggested labels do not have. A rare stratum must not decide alone.
        shares = np.bincount(usual, minlength=len(task.strata)) / len(usual)
        worth = 1 / shares.clip(0.5 / len(shares))[task.stratify(truth)]

    def figure(number: int, drawn: Array | slice = _ALL) -> float:
        assert probabilities is not None
        return task.score(metric, probabilities(number)[rows][drawn], truth[drawn])

    def lead(number: int) -> tuple[float, bool]:
        agreement = float((task.stratify(predictions[number]) == usual).mean())
        credit = len(rows) * figure(number) if probabilities else float(worth @ right[number] / worth.mean())
        credit += (earned or {}).get(number, 0)
        return round(credit + _LABELS_OF_PICK * agreement, 9), number == selection.winner

    chosen, pick, baseline = reranked(selection, sorted(predictions, key=lead, reverse=True), baselines)
    facts = f"Trial {pick} gets {right[pick].sum():.0f} of your {len(rows)} labels right"
    if probabilities:
        facts = f"On your {len(rows)} labels, the {title_of(metric)} of trial {pick} is {figure(pick):.3f}"
    if baseline is None:
        return replace(chosen, evidence=f"{facts}. There is no baseline to compare with.")
    if pick == baseline:
        return replace(
            chosen, verdict="no_gain", evidence=f"{facts}. It is a baseline, and none does better."
        )
    if probabilities:
        facts += f", and that of the best baseline {figure(baseline):.3f}"
        draws = np.random.default_rng(0).integers(len(rows), size=(_DRAWS, len(rows)))
        chance = (1 + sum(figure(pick, own) <= figure(baseline, own) for own in draws)) / (1 + _DRAWS)
    else:
        facts += f", and the best baseline {right[baseline].sum():.0f}"
        wins, losses = (int((right[a] > right[b]).sum()) for a, b in ((pick, baseline), (baseline, pick)))
        chance = bdtrc(wins - 1, wins + losses, 0.5) if wins else 1.0
    if chance <= _LEVEL:
        evidence = f"{facts}: too far apart for chance (p = {chance:.2g})."
        return replace(chosen, verdict="helped", evidence=evidence)
    return replace(chosen, evidence=f"{facts}: too close to tell. More labels would settle it.")
