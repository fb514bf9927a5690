"""Columns that alone tell the domains apart, or alone give the label away."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from shiftune.diagnosis.findings import Check
from shiftune_models.config import Column
from shiftune_models.data.domains import Domains, OpenArray
from shiftune_models.data.pixels import Array
from shiftune_models.data.splits import evenly_by_class
from shiftune_models.validators import balanced_accuracy

_ROWS, _FEWEST_ROWS, _TELLING = 2000, 40, 0.95


def check_columns(columns: Sequence[Column], domains: Domains, open_array: OpenArray) -> list[Check]:
    labelled = domains.labelled
    rows, source = evenly_by_class(labelled.labels)[:_ROWS], open_array(labelled.digest)
    found = [
        f"{name!r} alone gives the label away, {accuracy:.0%} of the time. If it is not known when you "
        "predict, list it in data.ignore_columns."
        for name, accuracy in _telling(columns, source[rows], labelled.labels[rows])
    ]
    if domains.source and domains.target:
        both = source[:_ROWS], open_array(domains.target.digest)[:_ROWS]
        found += [
            f"{name!r} alone tells the domains apart, {accuracy:.0%} of the time. If it is a site, a date or "
            "a counter, list it in data.ignore_columns. If it is a measurement, check its unit."
            for name, accuracy in _telling(
                columns, np.concatenate(both), np.repeat([0, 1], [*map(len, both)])
            )
        ]
    clean = Check("columns", "ok", "No column alone gives the label away, or tells the domains apart.")
    return [Check("columns", "warning", message) for message in found] or [clean]


def _telling(columns: Sequence[Column], values: Array, labels: Array) -> Iterator[tuple[str, float]]:
    """A small tree learns from half of each class, and is scored by its mean recall on the rest."""
    if len(labels) < _FEWEST_ROWS:
        return
    by_class, start = np.argsort(labels, kind="stable"), 0
    fitted, scored = by_class[::2], by_class[1::2]
    for column in columns:
        own, start = values[:, start : start + column.width], start + column.width
        leaves = max(4 * (labels.max() + 1), column.width + 1)
        tree = DecisionTreeClassifier(max_leaf_nodes=leaves, class_weight="balanced", random_state=0)
        accuracy = balanced_accuracy(
            tree.fit(own[fitted], labels[fitted]).predict(own[scored]), labels[scored]
        )
        if accuracy >= _TELLING:
            yield column.name, accuracy
