"""The verdict, the estimate and the use of labels, where labels are numbers and errors have a size."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import ndtri, stdtr

from shiftune.records import Estimate, Selection, Trial, Verdict
from shiftune.selection.labelling import reranked
from shiftune.selection.outputs import TrialOutputs
from shiftune.selection.pool import Pool
from shiftune_models.arrays import Array
from shiftune_models.estimate import title_of
from shiftune_models.tasks.base import Task

_Z, _LEVEL = float(ndtri(0.95)), 0.05
_PRIOR_DEVIATION = 0.6  # of the logarithm of the true error, about the expected one
_SAME, _CLEAR_GAIN, _SHIFTED_AUC = 0.1, 0.2, 0.75
_CLEAR_LOSS = 0.05
_WORTH_OF_PICK = 1.0  # in log-likelihood
_FEWEST_TO_CALIBRATE = 9


def _error(metric: str) -> str:
    return "mae" if metric == "mae" else "rmse"


def _rms(values: Array) -> float:
    return math.sqrt(np.square(values, dtype=np.float64).mean())


def _expected_errors(outputs: TrialOutputs) -> Array:
    """A 90% interval reaches 1.645 deviations."""
    return outputs.probabilities[:, 1].astype(np.float64) / _Z


def verdict_without_labels(pick: Trial, pool: Pool, domain_auc: float) -> tuple[Verdict, str]:
    ours, theirs = pool.outputs(pick), pool.outputs(baseline := pool.baselines[0])
    change, usual = _rms(ours.predictions - theirs.predictions), _rms(_expected_errors(theirs))
    facts = (
        f"Trial {pick.number} moves the baseline's target predictions by about {change * ours.task.unit:.3g}"
    )
    # An ensemble has no features of its own, to show whether the target is strange to it.
    scores = {trial.number: trial.measures["score"] for trial in pool.trials}
    score = sum(weight * scores[int(number)] for number, weight in pick.members or [[pick.number, 1]])
    gain = 1 - math.exp(baseline.measures["score"] - score)
    if change < _SAME * usual:
        return "no_gain", f"{facts}, which is little beside their error."
    # Within what chance allows, a mix is the safer bet.
    if baseline.measures["score"] - pick.measures["score"] >= _CLEAR_LOSS * bool(pick.members):
        return "no_gain", f"{facts}, and its expected error is no smaller."
    if domain_auc <= _SHIFTED_AUC:
        return "unsure", f"{facts}, but the domains look alike (AUC {domain_auc:.2f})."
    if gain < _CLEAR_GAIN:
        return "unsure", f"{facts}, but their expected errors are too close to tell."
    return (
        "helped",
        f"{facts}, its expected error is {gain:.0%} smaller, and the domains differ (AUC {domain_auc:.2f}).",
    )


def verdict_from_validation(pick: Trial, pool: Pool) -> tuple[Verdict, str]:
    unit, count = pool.outputs(pick).task.unit, pool.validation_count
    ours, theirs = (unit * math.sqrt(1 - x.measures["score"]) for x in (pick, pool.baselines[0]))
    name = title_of(_error(pool.metric))
    facts = f"On {count} validation labels, trial {pick.number} has an {name} of {ours:.3g}"
    facts += f" and the baseline {theirs:.3g}"
    # Unpaired, and so wider than need be: that allows for the pick being the best of many on these labels.
    if ours * math.exp(2 / math.sqrt(pool.effective_count or count)) < theirs:
        return "helped", f"{facts}: more than chance allows."
    return ("no_gain", f"{facts}.") if ours > theirs else ("unsure", f"{facts}: within what chance allows.")


def pick_by_errors(
    selection: Selection,
    predictions: Mapping[int, Array],
    labels: Mapping[int, float],
    task: Task,
    baselines: frozenset[int],
    scores: Mapping[int, float],
    metric: str = "rmse",
) -> Selection:
    """`scores` count only if they came from validation labels."""
    rows, truth = list(labels), np.array(list(labels.values()))
    earlier = selection.effective_count or selection.validation_count
    power = 1 if metric == "mae" else 2  # errors are Laplace's, or normal
    losses = {number: np.abs(found[rows] - truth) ** power for number, found in predictions.items()}

    def likelihood(number: int) -> float:
        total = losses[number].sum() + (earlier and earlier * (1 - scores[number]) ** (power / 2)) + 1e-12
        return -(len(rows) + earlier) / power * math.log(total) + _WORTH_OF_PICK * (
            number == selection.winner
        )

    chosen, pick, baseline = reranked(selection, sorted(predictions, key=likelihood, reverse=True), baselines)
    errors = {number: task.unit * own.mean() ** (1 / power) for number, own in losses.items()}
    facts = (
        f"On your {len(rows)} labels, trial {pick} has an {title_of(_error(metric))} of {errors[pick]:.3g}"
    )
    if baseline is None:
        return replace(chosen, evidence=f"{facts}. There is no baseline to compare with.")
    if pick == baseline:
        return replace(
            chosen, verdict="no_gain", evidence=f"{facts}. It is a baseline, and none does better."
        )
    facts, gains = f"{facts}, and the best baseline {errors[baseline]:.3g}", losses[baseline] - losses[pick]
    chance = stdtr(len(rows) - 1, -gains.mean() * math.sqrt(len(rows) - 1) / (gains.std() + 1e-12))
    if chance <= _LEVEL:
        return replace(
            chosen, verdict="helped", evidence=f"{facts}: too far apart for chance (p = {chance:.2g})."
        )
    return replace(chosen, evidence=f"{facts}: too close to tell. More labels would settle it.")


def widening(outputs: TrialOutputs, labels: Mapping[int, float]) -> float:
    """The factor with which the intervals hold nine in ten of these labels. Few labels can only widen."""
    values, margins = outputs.probabilities[list(labels)].astype(np.float64).T
    ratios = np.sort(np.abs(values - list(labels.values())) / margins)
    found = ratios[min(math.ceil(0.9 * (len(ratios) + 1)), len(ratios)) - 1]
    return float(f"{max(found, 1e-3 if len(ratios) >= _FEWEST_TO_CALIBRATE else 1):.4g}")


def estimate_error(outputs: TrialOutputs, labels: Mapping[int, float], sizes: Array) -> Estimate:
    """The error that the intervals imply, times a factor that has a wide prior, and that labels narrow."""
    expected, shift, precision = _expected_errors(outputs), 0.0, _PRIOR_DEVIATION**-2
    if rows := list(labels):
        squares = np.square(outputs.predictions[rows] - list(labels.values())) + 1e-12
        # Each label shows the factor as well as a normal error would, or worse if a few errors are large.
        own = 4 * len(rows) / max(float(squares.var() / squares.mean() ** 2), 2)
        shift = math.log(squares.sum() / np.square(expected[rows]).sum()) / 2
        precision = 1 / max(_PRIOR_DEVIATION, abs(shift)) ** 2  # Labels that far off overrule the prior.
        shift, precision = shift * own / (own + precision), own + precision
    value = math.sqrt(np.average(np.square(expected), weights=sizes)) * math.exp(shift) * outputs.task.unit
    return _around(value, precision**-0.5, len(rows))


def error_from_validation(
    score: float, count: int, task: Task, metric: str = "rmse", effective_count: float = 0
) -> Estimate:
    """The winner was chosen on these labels, so it flatters a little."""
    deviation = (effective_count or count) ** -0.5
    return replace(_around(task.unit * math.sqrt(1 - score), deviation, count), metric=_error(metric))


def _around(value: float, deviation: float, labels: int) -> Estimate:
    middle, low, high = (float(f"{value * math.exp(side * _Z * deviation):.4g}") for side in (0, -1, 1))
    return Estimate("rmse", middle, low, high, labels)
