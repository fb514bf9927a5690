"""The figures that the report works out from a search's records."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from shiftune.records import TrialRecord
from shiftune.reporting.text import varied_settings
from shiftune.selection.outputs import TrialOutputs
from shiftune_models.arrays import Array
from shiftune_models.validation.measures import probe_accuracy

MOST_STRATA = 40  # in a table
_EMBEDDED_ROWS = 300
_MOST_TREE_TRIALS = 500
_FEWEST_TRIALS, _FEWEST_ROWS = 5, 8


@dataclass(frozen=True)
class View:
    """One model's features of both domains, in two dimensions."""

    title: str
    source: Array
    target: Array
    distance: float | None  # the proxy A-distance


@dataclass(frozen=True)
class Confusion:
    strata: list[str]
    counts: list[list[int]]  # a row for each true stratum
    totals: list[int]


def importances(records: Sequence[TrialRecord]) -> dict[str, float]:
    """Each setting's share of the score's variance that a random forest explains, largest first."""
    trials = [record for record in records if record.score is not None and not record.is_baseline]
    names = varied_settings(trials)
    if len(trials) < _FEWEST_TRIALS or not names:
        return {}
    table = DictVectorizer(sparse=False)
    x = table.fit_transform(
        {"method": trial.method} | {name: trial.params[name] for name in names if name in trial.params}
        for trial in trials
    )
    drawn = min(len(trials), _MOST_TREE_TRIALS)
    forest = RandomForestRegressor(100, max_features=0.5, max_samples=drawn, random_state=0)
    forest.fit(x, [trial.score for trial in trials])
    shares: dict[str, float] = {}
    for column, share in zip(table.feature_names_, forest.feature_importances_, strict=True):
        name = column.partition("=")[0]
        shares[name] = shares.get(name, 0) + float(share)
    return {name: share for name, share in sorted(shares.items(), key=lambda item: -item[1]) if share}


def proxy_a_distance(source: Array, target: Array) -> float:
    """2 (1 - 2 error) of a fresh domain classifier: 0 for domains that are alike, and 2 for ones apart."""
    return max(2 * (2 * probe_accuracy(source, target) - 1), 0.0)


def view(title: str, outputs: TrialOutputs) -> View | None:
    source, target = outputs.source_features[:_EMBEDDED_ROWS], outputs.target_features[:_EMBEDDED_ROWS]
    features = np.concatenate([source, target])
    if len(np.unique(features, axis=0)) < _FEWEST_ROWS:
        return None
    tsne = TSNE(perplexity=min(30, (len(features) - 1) / 3), max_iter=500, angle=0.8, random_state=0)
    with threadpool_limits(1, "openmp"):  # on a busy machine, threads spin for each other for a minute
        points = tsne.fit_transform(features)
    both = min(len(source), len(target)) >= _FEWEST_ROWS
    distance = proxy_a_distance(outputs.source_features, outputs.target_features) if both else None
    return View(title, points[: len(source)], points[len(source) :], distance)


def compare_shares(
    source_shares: Sequence[float], strata: Sequence[str], predicted: Array
) -> list[tuple[str, float, float]]:
    """Each stratum's name, source share and predicted share. Of many, those that differ most."""
    shown = sorted(np.argsort(-np.abs(predicted - source_shares), kind="stable")[:MOST_STRATA])
    return [(strata[index], source_shares[index], float(predicted[index])) for index in shown]


def confusion(strata: Sequence[str], cells: Sequence[Sequence[int]]) -> Confusion:
    """From (true, predicted, count) cells. Of many strata, those in the most errors."""
    counts: Counter[tuple[int, int]] = Counter()
    totals: Counter[int] = Counter()
    errors = Counter(dict.fromkeys(range(len(strata)), 0))
    for true, predicted, count in cells:
        true = min(true, len(strata))  # strata that the source lacks share one row
        counts[true, predicted] += count
        totals[true] += count
        errors.update({true: count, predicted: count} if true != predicted else {})
    shown = sorted(index for index, _ in errors.most_common(MOST_STRATA))
    names = [*strata, "(not in the source)"]
    rows = [[counts[true, predicted] for predicted in shown] for true in shown]
    return Confusion([names[index] for index in shown], rows, [totals[index] for index in shown])
