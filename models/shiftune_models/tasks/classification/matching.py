"""Witnesses: small models that match the target's samples to the source's classes, to check a search.

None of them is a trial, so trials that share a mistake cannot vouch for each other here.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shiftune_models.arrays import Array, softmax
from shiftune_models.tasks.evidence import DomainShift, Projection
from shiftune_models.tasks.parts import Metrics
from shiftune_models.tasks.strata import or_ones

_ROUNDS = 6
_OWN = 0.8  # the weight of the target's groups, beside the source's classes
_PRIOR_ROWS = 5  # A group's centre is drawn to its class's, as if by so many rows.
_RIDGE = 0.1
_RAREST = 1e-3  # A class keeps this share, so that it can come back.
_VOTERS = 5
_DRAWS = 5
_FEWEST_ROWS = 5  # A class that is drawn less often is noise, which a balanced metric would magnify.


@dataclass(frozen=True)
class Matching:
    beliefs: Array  # the probability of each class, for each row of the scoring sample
    margin: float  # 1 if the target's groups lie on their classes, and 0 if they could be any
    has_drifted: bool  # It takes the inputs to have moved, and not only the class shares.


@dataclass(frozen=True)
class Witnesses:
    shift: DomainShift
    metrics: Metrics
    metric: str

    @property
    def _seen(self) -> Projection:
        assert self.shift.projection is not None
        return self.shift.projection

    @property
    def _one_hot(self) -> Array:
        return np.eye(len(self.metrics.labels.classes))

    @property
    def _known(self) -> Array:
        """Return the weight that each of the source's rows gives to each class."""
        weights = or_ones(self._seen.weights, self._seen.strata)
        return self._one_hot[self._seen.strata] * weights[:, None] / max(weights.mean(), 1e-12)

    def figure(self, outputs: Array, beliefs: Array) -> float:
        return believed(self.metrics, self.metric, outputs, beliefs, self._seen.copies)

    def matchings(self, rivals: Sequence[Array]) -> list[Matching]:
        """Return where each rival's outputs lead if only the class shares have moved, and if the inputs have.

        Where the classes can be matched in two ways, each rival keeps its own, and their leads cancel.
        """
        return [self._settled(x.argmax(axis=1), has_drifted) for x in rivals for has_drifted in (False, True)]

    def voted(self) -> Array:
        """Return beliefs from each row's nearest in the source. They assume no shape of a class."""
        from sklearn.neighbors import NearestNeighbors  # slow to import

        finder = NearestNeighbors(n_neighbors=min(_VOTERS, len(self._seen.source)), algorithm="brute")
        nearest = finder.fit(self._seen.source).kneighbors(self._seen.standardised, return_distance=False)
        votes = self._known[nearest].sum(axis=1) + 1e-12
        return self._smoothed(votes / votes.sum(axis=1, keepdims=True))

    def _settled(self, answers: Array, has_drifted: bool) -> Matching:
        """Fit a linear discriminant to the source and the target together, by EM from these answers."""
        seen, known = self._seen, self._known
        beliefs, target = self._one_hot[answers], seen.target
        centres = known.T @ seen.source / known.sum(axis=0).clip(1e-12)[:, None]
        spread = _scatter(seen.source, known, centres) + _RIDGE * np.eye(target.shape[1])
        for done in range(_ROUNDS):
            sizes = beliefs.sum(axis=0)
            shares = sizes / sizes.sum()
            if has_drifted:  # Other shares move the mean too, and that is no offset to correct.
                target = seen.standardised - seen.standardised.mean(axis=0) + shares @ centres
            groups = (beliefs.T @ target + _PRIOR_ROWS * centres) / (sizes + _PRIOR_ROWS)[:, None]
            # After a drift, the source alone names the groups at first, so that wrong answers can be undone.
            own = 0 if has_drifted and done < _ROUNDS / 2 else _OWN
            means = centres + own * (groups - centres)
            scatter = _scatter(target, beliefs, groups) + _RIDGE * np.eye(len(spread))
            slopes = np.linalg.solve(spread + own * (scatter - spread), means.T)
            logits = target @ slopes - (means * slopes.T).sum(axis=1) / 2
            if not has_drifted:  # With a free offset too, shares would let one class swallow the others.
                logits += np.log(shares + _RAREST)
            beliefs = self._smoothed(softmax(logits))
        return Matching(beliefs, float(shares @ _margins(groups, centres, spread)), has_drifted)

    def _smoothed(self, beliefs: Array) -> Array:
        return (beliefs + beliefs[self.shift.neighbours].mean(axis=1)) / 2


def _scatter(rows: Array, beliefs: Array, centres: Array) -> Array:
    """Return the covariance of the rows about their classes' centres."""
    squares, crossed = rows.T * beliefs.sum(axis=1) @ rows, rows.T @ beliefs @ centres
    return (squares - crossed - crossed.T + centres.T * beliefs.sum(axis=0) @ centres) / len(rows)


def _margins(groups: Array, centres: Array, spread: Array) -> Array:
    """Return 1 for a group on its class's centre, and 0 on the border with another or as far beyond."""
    slopes = np.linalg.solve(spread, centres.T)

    def leads(points: Array) -> Array:
        logits = points @ slopes - (centres * slopes.T).sum(axis=1) / 2
        return logits.diagonal()[:, None] - logits

    apart = leads(centres)
    nearest = np.where(apart > 0, leads(groups) / apart.clip(1e-9), np.inf).min(axis=1)
    return (1 - np.abs(nearest - 1)).clip(0)


def weighed(matchings: Sequence[Matching], figures: Sequence[float]) -> float:
    """Return the mean of a figure for each matching. One that leaves its groups astray counts for little."""
    return float(np.average(figures, weights=[x.margin + 1e-3 for x in matchings]))


def believed(metrics: Metrics, metric: str, outputs: Array, beliefs: Array, copies: Array | None) -> float:
    """Return the mean figure of these outputs, on labels that are drawn from the beliefs."""
    edges, figures = beliefs.cumsum(axis=1)[:, :-1], []
    for chances in np.random.default_rng(0).random((_DRAWS, len(beliefs), 1)):
        labels = (chances > edges).sum(axis=1)
        sizes = np.bincount(labels)
        fewest = min(_FEWEST_ROWS, np.median(sizes[labels]) / 2)
        if metric == "auroc":  # It needs a second class, however rare.
            fewest = min(fewest, np.sort(sizes)[-2:][0])
        rows = sizes[labels] >= fewest
        weights = None if copies is None else copies[rows]
        figures.append(metrics.score(metric, outputs[rows], labels[rows], weights))
    return float(np.mean(figures))
