"""The numbers behind the report's charts, which page.js draws with Plotly."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from shiftune.records import Selection, TrialRecord
from shiftune.reporting.advice import MEANINGS
from shiftune.reporting.loss_plot import History, curve, loss_names
from shiftune.reporting.text import describe_settings, varied_settings
from shiftune.selection.outputs import TrialOutputs
from shiftune_models.arrays import Array
from shiftune_models.configuration.recipe import by_role
from shiftune_models.configuration.schedules import ALPHA_CURVE
from shiftune_models.estimate import ERRORS, show_figure, show_number, title_of
from shiftune_models.tasks.base import Task
from shiftune_models.validation.measures import probe_accuracy

MOST_STRATA = 40  # in one chart
_BINS = 20
_EMBEDDED_ROWS, _FEWEST_ROWS = 200, 8
_MOST_TREE_TRIALS, _FEWEST_TRIALS = 500, 5
_SHOWN_FIELDS = ("number", "method", "state", "reason", "score", "labels")


def trials(
    records: Sequence[TrialRecord], selection: Selection, histories: Mapping[int, History]
) -> dict[str, Any]:
    """Return each trial's figures, settings and curves, and how much each setting mattered."""
    varied = varied_settings(records)
    searched = [x for x in records if x.score is not None and not (x.is_baseline or x.labels)]
    logged = [point for history in histories.values() for point in history]
    curves = [name for name in ("score", ALPHA_CURVE) if any(name in x for x in logged)] + loss_names(logged)
    audited = next((metric for record in records for metric in reversed(record.audit)), "")  # as in the table

    def described(record: TrialRecord) -> dict[str, Any]:
        history = histories.get(record.number, ())
        kind = _legend_entry(record, selection.winner)
        roles = ["finalist"] * (record.number in selection.finalists) + ["baseline"] * record.is_baseline
        return {name: getattr(record, name) for name in _SHOWN_FIELDS} | {
            "kind": kind,
            "audited": record.audit.get(audited),
            "groups": [kind, record.state, *roles],  # every word that a table or a legend has for it
            "settings": describe_settings(record, varied),
            "params": {name: record.params[name] for name in varied if name in record.params},
            "curves": {name: [(x, float(f"{y:.4g}")) for x, y in curve(history, name)] for name in curves},
        }

    return {
        "settings": by_role(varied_settings(searched)),
        "curves": curves,
        "trials": [described(record) for record in records],
        "importances": _importances(searched),
        "auditMetric": title_of(audited),
        "auditMeaning": MEANINGS.get(audited, ""),
        "auditIsError": audited in ERRORS,
        "auditIsPercent": show_figure(audited, 1).endswith("%"),
    }


def _legend_entry(record: TrialRecord, winner: int | None) -> str:
    if record.number == winner:
        return "winner"
    if record.is_baseline:
        return "baseline"
    return record.state if record.state in ("complete", "outranked") else "stopped"


def _importances(records: Sequence[TrialRecord]) -> list[tuple[str, float]]:
    """Return each setting's share of the score's variance that a random forest explains, largest first."""
    names = varied_settings(records)
    if len(records) < _FEWEST_TRIALS or not names:
        return []
    table = DictVectorizer(sparse=False)
    rows = (
        {"method": x.method} | {name: x.params[name] for name in names if name in x.params} for x in records
    )
    drawn = min(len(records), _MOST_TREE_TRIALS)
    forest = RandomForestRegressor(100, max_features=0.5, max_samples=drawn, random_state=0)
    forest.fit(table.fit_transform(rows), [record.score for record in records])
    shares: Counter[str] = Counter()
    for column, share in zip(table.feature_names_, forest.feature_importances_.tolist(), strict=True):
        shares[column.partition("=")[0]] += share
    return [(name, share) for name, share in shares.most_common() if share]


def embeddings(trials: Mapping[str, TrialOutputs], ids: Sequence[str]) -> list[dict[str, Any]]:
    """Return a view for each title. Features that no trial changes have no before and after."""
    every = list(trials.values())
    if len(every) > 1 and np.array_equal(every[0].target_features, every[-1].target_features):
        trials = {"As both the baseline and the first finalist read them": every[-1]}
    # t-SNE takes most of the report's time. It sets BLAS's threads, which two at once could leave changed.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor() as pool:
        views = zip(trials.items(), pool.map(_points, trials.values()), strict=True)
    return [_view(title, trial, points, ids) for (title, trial), points in views if points is not None]


def _points(trial: TrialOutputs) -> Array | None:
    """Return one model's features of both domains in two dimensions, or None if too few of them differ."""
    features = np.concatenate([x[:_EMBEDDED_ROWS] for x in (trial.source_features, trial.target_features)])
    if len(np.unique(features, axis=0)) < _FEWEST_ROWS:
        return None
    tsne = TSNE(perplexity=min(30, (len(features) - 1) / 3), max_iter=500, angle=0.8, random_state=0)
    with threadpool_limits(1, "openmp"):  # on a busy machine, threads spin for each other for a minute
        return tsne.fit_transform(features).astype(float).round(2)


def _view(title: str, trial: TrialOutputs, points: Array, ids: Sequence[str]) -> dict[str, Any]:
    source, target = trial.source_features[:_EMBEDDED_ROWS], trial.target_features[:_EMBEDDED_ROWS]
    distance = None
    if min(len(source), len(target)) >= _FEWEST_ROWS:
        # The proxy A-distance is 2 (1 - 2 error) of a fresh classifier of the domains.
        distance = max(2 * (2 * probe_accuracy(trial.source_features, trial.target_features) - 1), 0.0)
    column = next(iter(trial.task.outputs.columns(trial.calibrated[: len(target)]).values()))
    answers = [show_number(float(x)) if isinstance(x, float | np.floating) else x for x in column]
    if trial.task.outputs.overlay:  # Its column may list every object.
        answers = [", ".join(trial.task.outputs.guesses(trial.calibrated, n)) for n in range(len(target))]
    return {
        "title": title,
        "distance": distance,
        "labels": [f"{sample}: {answer}" for sample, answer in zip(ids, answers, strict=False)],
        "source": points[: len(source)].T.tolist(),
        "target": points[len(source) :].T.tolist(),
    }


def answers(task: Task, outputs: Array, source_shares: Sequence[float]) -> dict[str, Any]:
    """Return the shares of the strata that differ most from the source's, and a histogram of the outputs."""
    predicted = task.labels.shares(task.outputs.predict(outputs))
    most = 0 if task.outputs.overlay else MOST_STRATA  # A picture's stratum says little of what is in it.
    shown = sorted(np.argsort(-np.abs(predicted - source_shares), kind="stable")[:most])
    histogram = task.outputs.histogram(outputs)
    values = histogram.values.astype(np.float64).clip(*histogram.limits or (-np.inf, np.inf))
    counts, edges = np.histogram(values, _BINS, histogram.limits)  # Rounding may put a probability above 1.
    words = {"title": histogram.title, "note": histogram.note, "axis": histogram.axis}
    return {
        "shares": [(task.labels.titles[n], source_shares[n], float(predicted[n])) for n in shown],
        "spread": {"edges": edges.tolist(), "shares": (counts / len(histogram.values)).tolist(), **words},
    }


def confusion(strata: Sequence[str], cells: Sequence[Sequence[int]]) -> dict[str, Any]:
    """Return the matrix of the strata in the most errors, from cells of (true, predicted, count)."""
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
    return {
        "strata": [names[index] for index in shown],
        "counts": [[counts[true, predicted] for predicted in shown] for true in shown],
        "totals": [totals[index] for index in shown],
    }
