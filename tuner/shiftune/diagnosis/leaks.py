"""Columns that alone tell the domains apart, or alone give the label away."""

from collections.abc import Iterator, Mapping

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from shiftune.diagnosis.findings import Check
from shiftune_models.arrays import Array, OpenArray
from shiftune_models.data.domains import Domains
from shiftune_models.tasks.strata import balanced_mean, round_robin

_ROWS, _FEWEST_ROWS, _TELLING = 2000, 40, 0.95


def check_columns(columns: Mapping[str, slice], domains: Domains, open_array: OpenArray) -> list[Check]:
    if not columns:
        return []
    labelled = domains.labelled
    source = open_array(labelled.digest)
    rows = round_robin(labelled.strata)[:_ROWS]
    found = [
        f"{name!r} alone gives the label away, {accuracy:.0%} of the time. If it is not known when you "
        "predict, list it in data.ignore_columns."
        for name, accuracy in _telling(columns, source[rows], labelled.strata[rows])
    ]
    if domains.source and domains.target:
        both = source[:_ROWS], open_array(domains.target.digest)[:_ROWS]
        sides = np.repeat([0, 1], [*map(len, both)])
        found += [
            f"{name!r} alone tells the domains apart, {accuracy:.0%} of the time. If it is a site, a date or "
            "a counter, list it in data.ignore_columns. If it is a measurement, check its unit."
            for name, accuracy in _telling(columns, np.concatenate(both), sides)
        ]
    clean = Check("columns", "ok", "No column alone gives the label away, or tells the domains apart.")
    return [Check("columns", "warning", message) for message in found] or [clean]


def _telling(columns: Mapping[str, slice], values: Array, labels: Array) -> Iterator[tuple[str, float]]:
    """Yield each column by which a small tree, fitted to half of each class, gets the other half right."""
    if len(labels) < _FEWEST_ROWS:
        return
    by_class = np.argsort(labels, kind="stable")
    fitted, scored = by_class[::2], by_class[1::2]
    for name, part in columns.items():
        own = values[:, part]
        leaves = max(4 * (labels.max() + 1), own.shape[1] + 1)
        tree = DecisionTreeClassifier(max_leaf_nodes=leaves, class_weight="balanced", random_state=0)
        right = tree.fit(own[fitted], labels[fitted]).predict(own[scored]) == labels[scored]
        accuracy = balanced_mean(right, labels[scored])
        if accuracy >= _TELLING:
            yield name, accuracy
