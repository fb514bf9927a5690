"""The task, and what a search of it tries by default."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.settings import Start
from shiftune_models.io.label_sets import read_sets
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.multilabel.estimates import LabelEstimates
from shiftune_models.tasks.multilabel.labels import LabelSets, SetReading, find_labels, to_flags
from shiftune_models.tasks.multilabel.metrics import LabelMetrics
from shiftune_models.tasks.multilabel.outputs import LabelProbabilities, Sigmoids
from shiftune_models.tasks.multilabel.selector import LabelSelector
from shiftune_models.tasks.parts import SearchDefaults, TypedLabels

_DIGITS = 6
_PENALTIES = (100.0, 10.0, 300.0, 30.0)


def _linear_starts(penalty: float) -> list[Start]:
    return [
        ("linear", {"view": "standardised", "penalty": penalty, "pseudo_labels": True}),
        ("propagation", {"view": "standardised", "penalty": penalty, "neighbours": 8}),
    ]


class LabelDefaults(SearchDefaults):
    served = "macro_ap"
    simple_methods = ("linear", "trees", "forest", "propagation", "tfidf")
    penalties = _PENALTIES
    pseudo_labels = True
    starts = tuple(start for penalty in _PENALTIES for start in _linear_starts(penalty))

    def source_metric(self, named: str | None) -> str:
        return named or self.served


@dataclass(frozen=True)
class Multilabel(Task):
    name = "multilabel"
    reading = SetReading()
    defaults = LabelDefaults()

    classes: tuple[str, ...]
    frequencies: tuple[float, ...]  # the share of the source's samples that have each label
    thresholds: tuple[float, ...]  # A label is answered from this probability on.
    bare_share: float  # of the source's samples, which have no label

    @classmethod
    def fit(cls, typed: TypedLabels, role: str, data: DataConfig) -> "Multilabel":
        classes = find_labels(typed, role)
        return task_of_flags(to_flags(typed.texts, classes, read_sets(set(typed.texts))), classes)

    @property
    def labels(self) -> LabelSets:
        return LabelSets(self.classes, self.frequencies, self.bare_share)

    @property
    def head(self) -> Sigmoids:
        return Sigmoids(len(self.classes))

    @property
    def outputs(self) -> LabelProbabilities:
        return LabelProbabilities(self.labels, self.thresholds)

    @property
    def metrics(self) -> LabelMetrics:
        return LabelMetrics(self.labels, self.outputs)

    @property
    def selector(self) -> LabelSelector:
        return LabelSelector(self.labels, self.outputs, self.metrics)

    @property
    def estimates(self) -> LabelEstimates:
        return LabelEstimates(self.labels, self.outputs, self.metrics)


def task_of_flags(flags: Array, classes: Sequence[str]) -> Multilabel:
    """Return the task of a matrix of 0 and 1, whose columns are these classes.

    The threshold with the best F1 is half of that F1 (Lipton et al., 2014). The target's is unknown, and is
    taken to be the root of the label's share, since rare labels are the harder ones.
    """
    shares: Array = flags.mean(axis=0, dtype=np.float64)
    thresholds = np.sqrt(shares.clip(1 / len(flags))) / 2
    frequencies, limits = (tuple(x.round(_DIGITS).tolist()) for x in (shares, thresholds))
    return Multilabel(
        tuple(classes), frequencies, limits, round(1 - float(flags.any(axis=1).mean()), _DIGITS)
    )
