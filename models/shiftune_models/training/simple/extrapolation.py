"""Whether a regression's trend goes on where the target lies outside the source.

The edge of the source that faces the target is held out, and stands in for it. No target label is read.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import TrainConfig
from shiftune_models.inference.beyond import Trend, Widening
from shiftune_models.inference.simple_model import LogLink, Regressor
from shiftune_models.methods.simple import Trees
from shiftune_models.tasks.intervals import effective_count
from shiftune_models.training.simple import heads
from shiftune_models.training.simple.heads import Rows
from shiftune_models.training.simple.views import are_numbers
from shiftune_models.validation.shift import BROKEN, strain

MOST_ROWS = 3000  # of a domain
_FEWEST_ROWS = 20
_MOST_COLUMNS, _MOST_MOVED, _MOST_MULTIPLIED = 1000, 256, 3
_ONE_THREAD = TrainConfig(steps=1)
_TREES = Trees.Settings(rounds=50, leaves=8)
_BULK, _KNOTS = (0.025, 0.975), (0.25, 0.5, 0.75, 0.875)  # quantiles of a column
_EDGE_SHARE, _RIM_SHARE = 0.3, 0.1  # of the source
_NOISE_STEP = 6  # Every sixth of the other rows shows the error inside the source.
# These are in the source's deviations. A target beyond the farthest is likelier to be in another unit.
_LEAST_MOVE, _FARTHEST = 0.04, 30
# A trend must remove this share of the error that the edge adds. A near target has less to gain by it.
_MOVES, _NEEDED_GAINS = (0.05, 0.5), (0.9, 0.4)
_CLEAR = 2  # standard errors
_BOLDER = 0.8  # the most that a bolder form may keep of the error
_MET, _MISSED = 2, 2.5  # times the squared error inside the source
_MOST_BIAS = 0.25  # squared, as a share of the squared error
_CURVED_SHARE = 0.1  # of a straight trend's error on the edge, which a curved one is expected to keep
_LEAST_GROWTH = 0.03  # of a trend's error, in the labels' deviations for each of an input's


@dataclass(frozen=True)
class Form:
    """A trend has a line in every column. It bends in some, and multiplies some by every column."""

    bent: tuple[int, ...] = ()
    multiplied: tuple[int, ...] = ()
    origin: float | None = None  # If it has one, it is the trend of the logarithm of the amount above that.
    goes_on: bool = True  # Otherwise it is flat outside the range of the source.

    @property
    def link(self) -> str:
        return "plain" if self.origin is None else "log"


LINE = Form(goes_on=False)  # Trees need no check to stand on this.


@dataclass(frozen=True)
class Extrapolation:
    widening: Widening
    noise: float  # the error inside the source
    form: Form | None  # None if no trend goes on


class _HeldOut:
    """It holds each form's errors on the outermost rows of the source, after learning from the others."""

    def __init__(self, source: Rows, order: Array, share: float, forms: Sequence[Form | None]) -> None:
        outermost, rest = np.split(order, [round(share * len(order))])
        self.outer, self.inner = source[outermost], source[np.delete(rest, np.s_[::_NOISE_STEP])]
        usual = source[rest[::_NOISE_STEP]]
        self._errors: dict[Form | None, Array] = {}
        self.error: dict[Form | None, float] = {}
        self.bias: dict[Form | None, float] = {}
        self.noise: dict[Form | None, float] = {}
        for form in forms:
            model = fit_regressor(self.inner, source.seen, form)
            misses = model(self.outer.seen) - self.outer.labels
            self._errors[form] = np.square(misses)
            self.bias[form] = np.average(misses, weights=self.outer.weights)
            self.error[form] = np.average(self._errors[form], weights=self.outer.weights)
            noise = np.average(np.square(model(usual.seen) - usual.labels), weights=usual.weights)
            self.noise[form] = max(noise, 1e-4)

    def beats(self, ours: Form | None, theirs: Form | None) -> bool:
        """Return whether the one errs less than the other, beyond chance."""
        gains, weights = self._errors[theirs] - self._errors[ours], self.outer.weights
        error = np.sqrt(np.cov(gains, aweights=weights, bias=True) / effective_count(weights))
        return bool(np.average(gains, weights=weights) > _CLEAR * error)


def check_edge(source: Rows, target: Array, origin: float | None) -> Extrapolation | None:
    """Return None if the target lies inside the source. Both are on the source's standardised scale."""
    source, target = source[:MOST_ROWS], target[:MOST_ROWS]
    if len(source.labels) < _FEWEST_ROWS or target.shape[1] > _MOST_COLUMNS:
        return None
    below, above = moves = _moves(source.seen, target)
    moved = below + above > 0
    if not 0 < moved.sum() <= _MOST_MOVED:
        return None
    facing = (-source.seen).clip(0) @ below + source.seen.clip(0) @ above
    order = np.argsort(-facing, kind="stable")
    columns = tuple(np.argsort(-moves.max(axis=0), kind="stable")[: moved.sum()].tolist())
    forms = [Form(), Form(bent=columns), Form(multiplied=columns[:_MOST_MULTIPLIED])]
    if origin is not None:
        forms.insert(2, Form(origin=origin))
    edge = _HeldOut(source, order, _EDGE_SHARE, [None, *forms])

    bulk = _bulk(source.seen, moved)
    farthest = target[np.argsort(-bulk.squared_distances(target))[: len(target) // 5 + 1]]
    needed = float(np.interp(moves.max(), _MOVES, _NEEDED_GAINS))
    forms = [form for form in forms if _goes_on(form, edge, needed)]
    best = None
    if forms and _is_like_edge(source.seen, edge, farthest):
        rim = _HeldOut(source, order, _RIM_SHARE, [None, *forms])
        best = _plainest(forms, edge, rim)
        # A line that misses the rim is known to curve there, and a bent one leaves with the rim's own slope.
        if best == Form() and rim.error[best] > _MISSED * max(edge.noise[best], rim.noise[best]):
            best = Form(bent=columns)

    noise = edge.noise[best]
    added = max(edge.error[best] - noise, _CURVED_SHARE * (edge.error[Form()] - noise) if best else 0)
    reach = _bulk(edge.inner.seen, moved).squared_distances(edge.outer.seen).mean()
    growth = max(added / (reach + 0.1), _LEAST_GROWTH**2)
    # Without a trend, an answer is off by less than the labels vary. With one, there is no limit.
    most = np.inf if best else 0.5 / noise
    widening = replace(bulk, rate=np.array([growth / noise]), most=np.array([most]))
    return Extrapolation(widening, float(np.sqrt(noise)), best)


def _goes_on(form: Form, edge: _HeldOut, needed: float) -> bool:
    """Products and factors grow fastest, so they have to meet the edge, and not only do better there."""
    if form.multiplied and edge.error[form] > _MET * edge.noise[form]:
        return False
    if form.origin is not None and edge.bias[form] ** 2 > _MOST_BIAS * edge.error[form]:
        return False
    gain = edge.error[None] - edge.error[form]
    return edge.beats(form, None) and gain > needed * (edge.error[None] - edge.noise[form])


def _plainest(forms: Sequence[Form], edge: _HeldOut, rim: _HeldOut) -> Form | None:
    """Return the first form that no later one betters. Only the rim shows a trend that levels off late."""
    best = None
    for form in forms:
        if rim.beats(None, form):
            continue
        if best is None or any(
            x.beats(form, best) and x.error[form] < _BOLDER * x.error[best] for x in (edge, rim)
        ):
            best = form
    return best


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


def _is_like_edge(source: Array, edge: _HeldOut, target: Array) -> bool:
    """The edge cannot speak for a target that breaks ties between columns which it keeps, as offsets do."""
    numbers = are_numbers(source)
    if np.median(np.abs(target[:, numbers]).max(axis=1)) > _FARTHEST:
        return False
    if strain(source[:, numbers], target[:, numbers]) <= BROKEN:
        return True
    return strain(edge.inner.seen[:, numbers], edge.outer.seen[:, numbers]) > BROKEN


def fit_trend(rows: Rows, target: Array, form: Form) -> Trend:
    """Return a trend that may go on for as far again as the rows and most of the target reach.

    If its form has an origin, the labels have to count from that.
    """
    low, high = rows.seen.min(axis=0).astype(np.float64), rows.seen.max(axis=0).astype(np.float64)
    if form.goes_on:
        first, last = np.quantile(target[:MOST_ROWS].astype(np.float64), [0.01, 0.99], axis=0)
        first, last = np.minimum(first, low), np.maximum(last, high)
        low, high = 2 * first - last, 2 * last - first
    every, bends = range(len(low)), np.quantile(rows.seen, _KNOTS, axis=0)
    terms = [(n, low[n], n, 0.0) for n in every]
    terms += [(n, knot, n, 0.0) for n in form.bent for knot in bends[:, n]]
    terms += [(n, low[n], partner, 1.0) for n in form.multiplied for partner in every]
    columns, knots, partners, powers = map(np.array, zip(*terms, strict=True))
    trend = Trend(low, high, columns, knots, partners, powers, np.zeros(len(terms)), np.zeros(1))
    penalty = 0.1 if form.goes_on else len(low)  # A line that nothing has checked must not fit the noise.
    line = heads.fit_ridge(replace(rows, seen=trend.terms(rows.seen)), penalty, form.link)
    return replace(trend, coefficients=line.coefficients[:, 0], intercept=line.intercepts)


def fit_regressor(
    rows: Rows,
    target: Array,
    form: Form | None,
    settings: Trees.Settings = _TREES,
    zero: float | None = None,
    train: TrainConfig = _ONE_THREAD,
) -> Regressor:
    """Return trees, on top of a trend unless `form` is None. A form's own link overrules the settings'."""
    if form:
        settings = replace(settings, link=form.link)
        zero = form.origin
    link = LogLink(np.array([zero])) if settings.link == "log" else None
    rows = replace(rows, labels=(rows.labels - link.zero).clip(0)) if link else rows
    trend = fit_trend(rows, target, form) if form else None
    trees = heads.fit_trees(rows, 1, settings, train, trend(rows.seen) if trend else None)
    return Regressor(trees, trend, link)
