"""Accuracy against known labels. Nothing that trains, stops or selects may import this module."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.data.label_files import read_labels
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError
from shiftune_models.estimate import title_of
from shiftune_models.frames import Framed
from shiftune_models.inference.predictor import Predictor, as_place, as_predictor
from shiftune_models.inputs.opening import check_fit, open_samples, with_labels
from shiftune_models.io.files import PathLike
from shiftune_models.tasks.intervals import effective_count
from shiftune_models.tasks.parts import TypedLabels

EVALUATION_VERSION = 1
_MOST_SHOWN, _MOST_IN_MATRIX, _MOST_ERRORS = 40, 10, 10
_NOT_SHOWN = ("f1", "support", "intervals")
_FORMATS = {"rmse": ".4g", "mae": ".4g", "cost": ".4g", "r2": ".3f", "auroc": ".3f"}


@dataclass(frozen=True)
class Evaluation(Framed):
    """A model's figures on labelled data. Those of other tasks are None.

    `balanced_accuracy` is the mean recall of the classes that occur, and `auroc` their mean against the rest.
    `per_class` has each class's `precision`, `recall`, `f1`, `support` and `intervals`. `confusion` has a row
    for each true class and a column for each answer, in that order. `cost` is the mean, for a model that
    decides by costs. `coverage` is the share of a regression's labels that lie within their intervals.
    Segmentation has `miou` and `dice`, and detection `ap50` and `map`, with the same for each class.
    `intervals` gives each figure's 90% interval.

    If the data has the model's `data.weight_column`, every figure is weighted, `support` and `confusion` are
    sums of weights, and the intervals are those of `effective_samples` samples of equal weight.
    """

    accuracy: float | None = None
    balanced_accuracy: float | None = None
    samples: int = 0
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    coverage: float | None = None
    macro_f1: float | None = None
    auroc: float | None = None
    cost: float | None = None
    per_class: dict[str, dict[str, Any]] | None = None
    confusion: list[list[float]] | None = None
    intervals: dict[str, list[float]] = field(default_factory=dict)
    effective_samples: float | None = None
    macro_ap: float | None = None
    miou: float | None = None
    dice: float | None = None
    ap50: float | None = None
    map: float | None = None
    other_figures: dict[str, Any] = field(default_factory=dict)  # Those of a task that has no fields here.
    summary: str = field(default="", repr=False)

    def to_dict(self) -> dict[str, Any]:
        figures = {key: x for key, x in asdict(self).items() if key not in ("other_figures", "summary")}
        return {"version": EVALUATION_VERSION, **figures, **self.other_figures}

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each figure, and for each class's own."""
        values = self.to_dict()
        rows = [(name, "all", values[name], *ends) for name, ends in self.intervals.items()]
        for name, own in (self.per_class or {}).items():
            rows += [(key, name, own[key], *ends) for key, ends in _figures_of(own).items()]
        return pd.DataFrame(rows, columns=["metric", "class", "value", "low", "high"])

    def confusion_frame(self) -> pd.DataFrame:
        """Return the confusion matrix, with the classes' names."""
        names = list(self.per_class or ()) if self.confusion else []
        return pd.DataFrame(self.confusion, pd.Index(names, name="true"), pd.Index(names, name="answer"))

    def __str__(self) -> str:
        values = self.to_dict()
        lines = [f"  {title_of(x):19}{_shown(x, values[x], ends)}" for x, ends in self.intervals.items()]
        parts = [self.summary, "\n".join(["With 90% intervals:", *lines]), self._classes(), self._errors()]
        return "\n\n".join(filter(None, parts))

    def _classes(self) -> str:
        met = {name: own for name, own in (self.per_class or {}).items() if _strength(own) is not None}
        rows = {}
        for name in sorted(met, key=lambda name: _strength(met[name]))[:_MOST_SHOWN]:
            own = met[name]
            figures = [key for key in own if key not in _NOT_SHOWN]
            rows[name] = {x: _shown(x, own[x], own["intervals"].get(x)) for x in figures}
            rows[name]["samples" if "f1" in own else "support"] = own["support"]
        title = "Classes, the weakest first" + f" ({len(rows)} of {len(met)})" * (len(met) > len(rows))
        return f"{title}:\n{pd.DataFrame(rows).T.to_string()}" if rows else ""

    def _errors(self) -> str:
        matrix = self.confusion_frame()
        if len(matrix) <= _MOST_IN_MATRIX:
            table = matrix.rename_axis(index=None, columns=None).to_string()
            return f"True classes in rows, and answers in columns:\n{table}" if len(matrix) else ""
        cells = matrix.mask(np.eye(len(matrix), dtype=bool), 0).stack().nlargest(_MOST_ERRORS)
        lines = [f"  {round(n, 2):5} x {true} taken for {answer}" for (true, answer), n in cells.items() if n]
        return "\n".join(["The commonest errors:", *lines]) if lines else ""


def _strength(of_class: dict[str, Any]) -> Any:
    """Return a class's F1, or else its first figure."""
    return of_class.get("f1", next(iter(of_class.values())))


def _figures_of(of_class: dict[str, Any]) -> dict[str, list[float]]:
    """Return the interval of each figure that a class has."""
    names = (key for key, value in of_class.items() if key not in _NOT_SHOWN and value is not None)
    return {key: of_class["intervals"].get(key, [np.nan, np.nan]) for key in names}


def _shown(metric: str, value: float | None, ends: list[float] | None) -> str:
    if value is None:
        return "none"
    form = _FORMATS.get(metric, ".1%")
    return f"{value:{form}}" + (f" ({ends[0]:{form}} to {ends[1]:{form}})" if ends else "")


@dataclass(frozen=True)
class Answered:
    """These are a model's outputs on some data, of which `rows` have labels."""

    outputs: Array
    rows: Array
    labels: Array
    typed: list[str]
    weights: Array | None = None
    samples: Samples | None = None  # one for each row of `outputs`

    def evaluation(self, predictor: Predictor) -> Evaluation:
        metrics = predictor.task.metrics
        report = metrics.report(self.outputs[self.rows], self.labels, self.typed, self.weights)
        count = len(self.labels)
        worth = None if self.weights is None else effective_count(self.weights)
        samples = f"{count} samples" if worth is None else f"{count} weighted samples, worth {worth:.0f}"
        summary = metrics.summary(report, samples)
        others = {name: report.pop(name) for name in report.keys() - Evaluation.__annotations__.keys()}
        return Evaluation(
            samples=count, effective_samples=worth, other_figures=others, summary=summary, **report
        )


def _as_in_its_trial(predictor: Predictor) -> AbstractContextManager[None]:
    """With other threads, torch would round otherwise."""
    if not (predictor.encoder or predictor.model.uses_torch):
        return nullcontext()
    from shiftune_models.nets.runtime import using_threads

    return using_threads(predictor.config.train.threads)


def answer(predictor: Predictor, data: Any, labels: PathLike | None, skip_corrupt: bool) -> Answered:
    """Run the model on data whose labels are its own, or else in a table of `id` and `label`."""
    config = predictor.config
    reading = replace(config.data, skip_corrupt=skip_corrupt)

    def outputs(samples: Samples) -> Array:
        with _as_in_its_trial(predictor):
            return np.concatenate([chunk.outputs for chunk in predictor.run([samples])])

    with as_place(data, "evaluation", config) as place:
        samples = open_samples(place, "evaluation", reading, config.model)
        check_fit([samples], config.model)
        if labels is not None:
            rows, known = _labels_at(Path(labels), samples, predictor)
            return Answered(outputs(samples), rows, known, [], None, samples)
        try:
            samples, known = with_labels(samples, reading, predictor.task)
        except InputError as error:
            if predictor.task.outputs.writer:
                raise
            raise InputError(f"{error} If the labels are in a table of ids, give it as --labels.") from None
        rows = np.arange(len(known))
        return Answered(outputs(samples), rows, known, samples.labels(), samples.weights(), samples)


def _labels_at(path: Path, samples: Samples, predictor: Predictor) -> tuple[Array, Array]:
    """Return the rows that a table labels, or that masks or boxes are drawn on, and their labels."""
    task = predictor.task
    drawn = samples.labels_at(path, predictor.classes) if path.exists() else None
    if drawn:
        rows = [row for row, name in enumerate(samples.ids) if name in drawn]
        return np.array(rows), task.labels.encode(TypedLabels([drawn[samples.ids[n]] for n in rows], path))
    given = read_labels(path, samples.ids, task, is_whole=True, data=predictor.config.data)
    return np.array([*given]), np.array([*given.values()])


def evaluate(
    model: Predictor | PathLike,
    data: Any,
    *,
    labels: PathLike | None = None,
    device: str | None = None,
    allow_factory: str | None = None,
    skip_corrupt: bool = False,
    cache: PathLike | None = None,
    show_progress: bool = False,
) -> Evaluation:
    """Measure a model, or a model folder, on labelled data from the target domain.

    For data without labels of its own, `labels` is a table of `id` and `label` for some of its samples,
    or their masks or boxes.

    >>> result = evaluate("model", "labelled.csv")
    >>> result.intervals["accuracy"][0] <= result.accuracy
    True
    """
    predictor = as_predictor(model, device, allow_factory, cache, show_progress)
    return answer(predictor, data, labels, skip_corrupt).evaluation(predictor)
