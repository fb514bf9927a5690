"""Whether a regression's trend goes on where the target lies outside the source.

The edge of the source that faces the target is held out, and stands in for it. No target label is read.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.data.domains import Labelled
from shiftune_models.inference.beyond import Trend, Widening
from shiftune_models.methods.simple import TreeSettings
from shiftune_models.tasks.intervals import effective_count
from shiftune_models.tasks.strata import or_ones
from shiftune_models.training.simple import heads
from shiftune_models.training.simple.heads import Rows
from shiftune_models.training.simple.views import Viewer, are_numbers
from shiftune_models.validation.regression import BROKEN, Overlap, Reference, strain

MOST_ROWS = 3000  # of a domain
_FEWEST_ROWS, _MOST_COLUMNS = 20, 256
_TREES = TreeSettings(rounds=50, leaves=8)
_BULK, _KNOTS = (0.025, 0.975), (0.25, 0.5, 0.75)  # quantiles of a column
_EDGE_SHARE = 0.3  # of the source
_NOISE_STEP = 6  # Every sixth of the other rows shows the error inside the source.
# These are in the source's deviations. A target beyond the farthest is likelier to be in another unit.
_LEAST_MOVE, _FARTHEST = 0.04, 30
# A trend must remove this share of the error that the edge adds. A near target has less to gain by it.
_MOVES, _NEEDED_GAINS = (0.05, 0.5), (0.9, 0.4)
_CLEAR = 2  # standard errors
_LEAST_GROWTH = 0.03  # of a trend's error, in the labels' deviations for each of an input's


@dataclass(frozen=True)
class Extrapolation:
    """What the edge showed."""

    widening: Widening
    noise: float  # the error inside the source
    bent: Array | None  # the columns in which the trend bends, or None if no trend goes on


def check_edge(source: Rows, target: Array) -> Extrapolation | None:
    """Return None if the target lies inside the source. Both are on the source's standardised scale."""
    source, target = source[:MOST_ROWS], target[:MOST_ROWS]
    if len(source.labels) < _FEWEST_ROWS or target.shape[1] > _MOST_COLUMNS:
        return None
    below, above = moves = _moves(source.seen, target)
    moved = moves.any(axis=0)
    if not moved.any():
        return None
    facing = (-source.seen).clip(0) @ below + source.seen.clip(0) @ above
    order = np.argsort(-facing, kind="stable")
    edge, rest = np.split(order, [round(_EDGE_SHARE * len(order))])
    outer, usual = source[edge], source[rest[::_NOISE_STEP]]
    inner = source[np.delete(rest, np.s_[::_NOISE_STEP])]

    shapes = [None, np.zeros(0, np.int64), np.flatnonzero(moved)]
    models = [_fit_model(inner, source.seen, bent) for bent in shapes]
    errors = [np.square(model(outer.seen) - outer.labels) for model in models]
    noises = [np.average(np.square(x(usual.seen) - usual.labels), weights=usual.weights) for x in models]
    means = np.average(errors, axis=1, weights=outer.weights)
    best = 2 if _is_clearly_less(errors[2], errors[1], outer.weights) else 1
    needed = np.interp(moves.max(), _MOVES, _NEEDED_GAINS) * (means[0] - noises[best])
    goes_on = means[0] - means[best] > needed and _is_clearly_less(errors[best], errors[0], outer.weights)
    bulk = _bulk(source.seen, moved)
    farthest = target[np.argsort(-bulk.squared_distances(target))[: len(target) // 5 + 1]]
    if not (goes_on and _is_like_edge(source.seen, inner.seen, outer.seen, farthest)):
        best = 0

    noise = max(noises[best], 1e-4)
    reach = _bulk(inner.seen, moved).squared_distances(outer.seen).mean()
    growth = max((means[best] - noise) / (reach + 0.1), _LEAST_GROWTH**2)
    # Without a trend, an answer is off by less than the labels vary. With one, there is no limit.
    most = np.inf if best else 0.5 / noise
    widening = replace(bulk, rate=np.array([growth / noise]), most=np.array([most]))
    return Extrapolation(widening, float(np.sqrt(noise)), shapes[best])


def _moves(source: Array, target: Array) -> Array:
    """Return how much farther than the source's own rows the target lies below each column, and above it."""
    low, high = np.quantile(source, _BULK, axis=0)

    def outside(seen: Array) -> Array:
        return np.stack([low - seen, seen - high]).clip(0, 3).mean(axis=1)

    moves = (outside(target) - outside(source)) * are_numbers(source)
    return np.where(moves >= _LEAST_MOVE, moves, 0)


def _bulk(seen: Array, moved: Array) -> Widening:
    """Return a widening that only measures distances, in the columns that have moved."""
    low, high = np.where(moved, np.quantile(seen, _BULK, axis=0), [[-np.inf], [np.inf]])
    return Widening(low, high, np.zeros(1), np.zeros(1))


def _is_clearly_less(ours: Array, theirs: Array, weights: Array) -> bool:
    gain = np.average(theirs - ours, weights=weights)
    variance = np.average(np.square(theirs - ours - gain), weights=weights)
    return bool(gain > _CLEAR * np.sqrt(variance / effective_count(weights)))


def _is_like_edge(source: Array, inner: Array, edge: Array, target: Array) -> bool:
    """The edge cannot speak for a target that breaks ties between columns which it keeps, as offsets do."""
    numbers = are_numbers(source)
    if np.median(np.abs(target[:, numbers]).max(axis=1)) > _FARTHEST:
        return False
    if strain(source[:, numbers], target[:, numbers]) <= BROKEN:
        return True
    return strain(inner[:, numbers], edge[:, numbers]) > BROKEN


def fit_trend(rows: Rows, target: Array, bent: Array) -> Trend:
    """Return a trend that goes on for as far again as the rows and most of the target reach."""
    first, last = np.quantile(target[:MOST_ROWS].astype(np.float64), [0.01, 0.99], axis=0)
    first, last = np.minimum(first, rows.seen.min(axis=0)), np.maximum(last, rows.seen.max(axis=0))
    low, high = 2 * first - last, 2 * last - first
    columns = np.concatenate([np.arange(len(low)), np.tile(bent, len(_KNOTS))])
    knots = np.concatenate([low, np.quantile(rows.seen, _KNOTS, axis=0)[:, bent].ravel()])
    trend = Trend(low, high, columns, knots, np.zeros(len(knots)), np.zeros(1))
    line = heads.fit_ridge(replace(rows, seen=trend.terms(rows.seen)), 0.1)
    return replace(trend, coefficients=line.coefficients[:, 0], intercept=line.intercepts)


def _fit_model(rows: Rows, target: Array, bent: Array | None) -> Callable[[Array], Array]:
    """Return a few trees, on what a trend leaves unless `bent` is None."""
    trend = (lambda seen: np.zeros(len(seen))) if bent is None else fit_trend(rows, target, bent)
    trees = heads.fit_trees(replace(rows, labels=rows.labels - trend(rows.seen)), 1, _TREES, 0, 1)
    return lambda seen: trend(seen) + trees.logits(seen)[:, -1]


def with_reference(
    overlap: Overlap, source: Labelled, open_array: OpenArray, held_out: Array, target: Array
) -> Overlap:
    """Return the overlap with what the source's trend expects of these samples, if it goes on to them."""
    if not overlap.is_real:
        return overlap
    rows = source.training_rows[:MOST_ROWS]
    samples = open_array(source.digest)[rows]
    view = Viewer(samples, target, are_features=False).plain
    weights = or_ones(source.weights, source.labels)[rows]
    known, seen = Rows(view(samples), source.labels[rows], weights / weights.mean()), view(target)
    with threadpool_limits(1):
        found = check_edge(known, seen)
        if found is None or found.bent is None:
            return overlap
        model = _fit_model(known, seen, found.bent)
    errors = found.noise * np.exp(found.widening(seen))
    outside = float(np.mean(found.widening.squared_distances(seen) > 0))
    reference = Reference(model(view(held_out)), model(seen), errors)
    return replace(overlap, unseen=max(overlap.unseen, outside), reference=reference)
