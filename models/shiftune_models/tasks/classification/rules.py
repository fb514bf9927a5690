"""Deciding by a threshold or by costs, and setting that threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import scipy

from shiftune_models.arrays import Array
from shiftune_models.configuration.decision import FEWEST_LABELS, Decision
from shiftune_models.tasks.classification.calibration import SMALLEST
from shiftune_models.tasks.intervals import effective_count
from shiftune_models.tasks.strata import or_ones

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes

CONFIDENCE = 0.9  # that a threshold catches what was asked
_MARGIN = 0.01  # in log odds, so that no runtime's last digits move a labelled sample across
_ENDS = (1e-30, 1 - 1e-6)  # what float32 can still compare
_PRIOR_DEVIATIONS = np.array([2.0, 0.5])  # of a and b, in sigmoid(a + b x log odds)


def _is_flag(rule: Decision, classes: Sequence[str]) -> Array:
    return np.array([name in rule.flag for name in classes])


def cost_matrix(rule: Decision, classes: Sequence[str]) -> Array:
    """Return the costs, with a row for each true class and a column for each answer."""
    costs = 1 - np.eye(len(classes))
    for true, own in rule.costs.items():
        costs[classes.index(true), [*map(classes.index, own)]] = [*own.values()]
    return costs


def answers(rule: Decision, classes: Sequence[str], probabilities: Array) -> Array:
    if not rule.flag:
        return (probabilities @ cost_matrix(rule, classes)).argmin(axis=1)
    is_flag = _is_flag(rule, classes)
    reaches = probabilities[:, is_flag].sum(axis=1, keepdims=True) >= np.float32(rule.threshold)
    return np.where(reaches == is_flag, probabilities, -1).argmax(axis=1)


def onnx_answers(rule: Decision, classes: Sequence[str], nodes: "Nodes", probabilities: str) -> str:
    if not rule.flag:
        costs = nodes.add("MatMul", probabilities, nodes.constant(cost_matrix(rule, classes), np.float32))
        return nodes.add("ArgMin", costs, axis=1, keepdims=0)
    is_flag = _is_flag(rule, classes)
    chance = nodes.add("MatMul", probabilities, nodes.constant(is_flag[:, None], np.float32))
    reaches = nodes.add("GreaterOrEqual", chance, nodes.constant(rule.threshold, np.float32))
    is_barred = nodes.add("Xor", reaches, nodes.constant(is_flag, bool))
    allowed = nodes.add("Where", is_barred, nodes.constant(-1, np.float32), probabilities)
    return nodes.add("ArgMax", allowed, axis=1, keepdims=0)


@dataclass(frozen=True)
class Thresholds:
    """It sets the threshold of a rule."""

    classes: Sequence[str]

    def fit(
        self, rule: Decision, target: Array, known: tuple[Array, Array] | None, weights: Array | None = None
    ) -> Decision:
        if not rule.is_fitted:
            return rule
        is_flag = _is_flag(rule, self.classes)
        odds = _log_odds(known[0] if known else target[:0], is_flag)
        is_wanted = np.isin(known[1] if known else [], np.flatnonzero(is_flag))
        weights = or_ones(weights, odds)
        count = int(is_wanted.sum()) if round(effective_count(weights[is_wanted])) >= FEWEST_LABELS else 0
        if rule.catch is None:
            costs = cost_matrix(rule, self.classes)
            wanted = int(is_flag.argmax())
            even = float(np.log(costs[1 - wanted, wanted] / costs[wanted, 1 - wanted]))
            edge = _recalibrated(even, odds, is_wanted, weights) if count else even
        elif count:
            edge = lower_bound(odds[is_wanted], rule.catch, weights[is_wanted]) - _MARGIN
            # Down to the next labelled sample that it must not flag, a lower threshold costs nothing.
            below = odds[~is_wanted & (odds < edge)]
            edge = (edge + below.max()) / 2 if len(below) else edge
        else:
            edge = _guess(_log_odds(target, is_flag), rule.catch)
        return _at(replace(rule, labels=count), edge, target, is_flag)

    def carry(self, rule: Decision, target: Array) -> Decision:
        """Return the rule with the threshold at which this model flags the same share of the target."""
        is_flag = _is_flag(rule, self.classes)
        if _share_flagged(rule.threshold, target, is_flag) == rule.flagged:
            return rule
        edge = np.quantile(_log_odds(target, is_flag), 1 - (rule.flagged or 0)) - _MARGIN
        return _at(rule, float(edge), target, is_flag)


def lower_bound(values: Array, share: float, weights: Array | None = None) -> float:
    """Return a tolerance limit: nine times in ten, at least that share of new values lie above it.

    The share above the k-th lowest of n follows Beta(n + 1 - k, k) (Wilks, 1941). Where even the lowest is
    too high, the values are taken to be normal. With weights, n is the effective count.
    """
    order = np.argsort(values)
    values, weights = values[order], or_ones(weights, values)[order]
    # The lowest values set the limit. If they are heavier than the others, fewer of them do.
    lowest = weights[: np.searchsorted(np.cumsum(weights), 2 * (1 - share) * weights.sum()) + 1]
    count = max(min(effective_count(weights), weights.sum() / np.average(lowest, weights=lowest)), 2)
    weights = weights * count / weights.sum()
    # However light a sample is, the gap below it holds as much as that below any other.
    ranks = (np.cumsum(weights) + (1 - weights).clip(0)).clip(max=count)
    chances = 1 - scipy.special.betainc(count + 1 - ranks, ranks, share)
    if chances[0] >= CONFIDENCE:
        return float(np.interp(-CONFIDENCE, -chances, values))
    reach = scipy.stats.nct.ppf(CONFIDENCE, count - 1, scipy.special.ndtri(share) * count**0.5) / count**0.5
    deviation = np.sqrt(np.cov(values, aweights=weights))
    return float(min(values[0], np.average(values, weights=weights) - reach * deviation))


def _guess(odds: Array, share: float) -> float:
    """Return a threshold by the model's own probabilities. They are too sure, so allow half the misses."""
    odds = np.sort(odds)
    missed = np.cumsum(scipy.special.expit(odds))
    return min(float(odds[np.searchsorted(missed, (1 - share) / 2 * missed[-1])]) - _MARGIN, 0.0)


def _recalibrated(even: float, odds: Array, is_wanted: Array, weights: Array) -> float:
    """Return the model's log odds at which the true ones are `even`, by Platt's scaling with a prior."""
    weights = weights / weights.sum() * effective_count(weights)

    def loss(line: Array) -> float:
        margins = np.where(is_wanted, 1, -1) * (line[0] + line[1] * odds)
        prior = np.square((line - [0, 1]) / _PRIOR_DEVIATIONS).sum() / 2
        return float(prior - weights @ scipy.special.log_expit(margins))

    offset, slope = scipy.optimize.minimize(loss, [0, 1], bounds=[(None, None), (0.01, None)]).x
    return float((even - offset) / slope)


def _log_odds(probabilities: Array, is_flag: Array) -> Array:
    ours, others = (probabilities[:, x].sum(axis=1, dtype=np.float64) for x in (is_flag, ~is_flag))
    return np.log(ours.clip(SMALLEST) / others.clip(SMALLEST))


def _share_flagged(threshold: float | None, target: Array, is_flag: Array) -> float:
    return round(float((target[:, is_flag].sum(axis=1) >= np.float32(threshold)).mean()), 6)


def _at(rule: Decision, odds: float, target: Array, is_flag: Array) -> Decision:
    threshold = float(np.float32(np.clip(scipy.special.expit(odds), *_ENDS)))
    return replace(rule, threshold=threshold, flagged=_share_flagged(threshold, target, is_flag))
