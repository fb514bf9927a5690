"""`ShiftClassifier` and `ShiftRegressor`."""

import copy
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.impute import SimpleImputer
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from shiftune.estimators.fitting import fit_here, fit_recorded
from shiftune.estimators.pipelines import PipelineStep
from shiftune.specs.spec import DecisionSpec, load_spec
from shiftune.specs.values import as_list
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import MAX_SEED, DataConfig
from shiftune_models.data.counters import unnamed_counters
from shiftune_models.data.unlabelled import coded_labels, gap_labels
from shiftune_models.errors import InputError
from shiftune_models.inference.model_folder import write_model
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs import kind_of
from shiftune_models.io.label_sets import as_flags, from_flags
from shiftune_models.io.other_labels import refuse_other_labels
from shiftune_models.io.spellings import GAPS, bare, name_finder, spelling, usual_spellings
from shiftune_models.tasks.base import TypedLabels

_LABEL, _WEIGHT = "label", "sample_weight"
_LISTS = (list, tuple, pd.Series, pd.Index, np.ndarray, pd.api.extensions.ExtensionArray)
_STATED_COLUMNS = ("number_columns", "category_columns", "ignore_columns", "id_column", "time_column")
_MOST_REPEATS = 10
_MOST_DENSE = 250_000_000  # values of a sparse matrix


@contextmanager
def _as_value_errors() -> Iterator[None]:
    """Raise bad input as a ValueError, which scikit-learn's tools expect."""
    try:
        yield
    except InputError as error:
        raise ValueError(str(error)) from error


def _free_name(name: str, table: pd.DataFrame) -> str:
    taken = set(map(bare, table.columns))
    while bare(name) in taken:
        name += "_y"
    return name


def _checked_weights(given: Any, count: int) -> Array:
    weights = np.asarray(given, np.float64)
    weights = np.full(count, weights) if weights.ndim == 0 else weights
    if weights.shape != (count,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"sample_weight needs a number of 0 or more for each of the {count:,} rows of X.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some a weight above zero.")
    return weights


def _are_counts(weights: Array | None) -> bool:
    return weights is not None and not (weights % 1).any() and weights.mean() <= _MOST_REPEATS


def _model_names(columns: Sequence[str]) -> tuple[str, ...]:
    """Return the names of a matrix's labels, or their numbers if a reader would merge, split or drop one."""
    are_apart = len({*map(spelling, columns)} - GAPS) == len(columns)
    are_plain = not any(re.search(r"[;|,\[({]", name) for name in columns)
    return tuple(columns if are_apart and are_plain else map(str, range(len(columns))))


def _renamed(rule: DecisionSpec, names: Mapping[str, str]) -> dict[str, Any]:
    """Return a spec's decision with the `names` that the model has for the classes of `y`."""

    def renamed(costs: Any) -> Any:
        is_table = isinstance(costs, dict)
        return {names.get(name, name): renamed(cost) for name, cost in costs.items()} if is_table else costs

    return rule.model_dump() | {"flag": [names.get(x, x) for x in rule.flag], "costs": renamed(rule.costs)}


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    """Return a long table whose index has become columns, if it has names or holds times."""
    if table.index.dtype.kind in "mM" and not table.index.name:
        table = table.rename_axis(_free_name("time", table))
    named = [name for name in table.index.names if name and name not in table.columns]
    return table.reset_index(named).reset_index(drop=True)


class _ShiftEstimator(PipelineStep):
    _task: str
    # With metadata routing, a pipeline or a cross-validation passes it on without being asked.
    __metadata_request__fit = {"X_target": True, "y_target": True}  # noqa: RUF012

    def __init__(
        self,
        trials: int = 24,
        *,
        method: str | Sequence[str] | None = None,
        steps: int | None = None,
        metric: str | None = None,
        spec: Mapping[str, Any] | None = None,
        name: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.trials = trials
        self.method = method
        self.steps = steps
        self.metric = metric
        self.spec = spec
        self.name = name
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, X_target: Any = None, sample_weight: Any = None, y_target: Any = None
    ) -> Self:
        """Search for the model that best carries the labels `y` of `X` over to the unlabelled `X_target`.

        Without `X_target` there is nothing to adapt to, and it fits a plain model. `sample_weight` says how
        much each row of `X` counts. `y_target` has the labels that you know of `X_target`, and None or NaN
        for its other rows. They train the model, as `data.target_train` does.
        """
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if y_target is not None and X_target is None:
            raise ValueError("y_target labels the rows of X_target. Give that too.")
        self._form = self._form_of(X)
        source = self._samples(X, is_first=True)
        y, y_target = self._as_columns(y, y_target)
        spec = self._spec(source, adapts=X_target is not None)
        with _as_value_errors():
            refuse_other_labels(y, "y")
            is_finite = not self._is_long  # a moment may lack a label
            y = check_array(y, ensure_2d=False, dtype=None, ensure_all_finite=is_finite, input_name="y")
            y = column_or_1d(y, warn=True)
            check_consistent_length(source, y)
            weights = None if sample_weight is None else _checked_weights(sample_weight, len(y))
            if X_target is None and not self._is_long and _are_counts(weights):
                # A plain fit keeps scikit-learn's rule exactly: a weight of 2 is the row twice.
                rows = np.repeat(np.arange(len(y)), np.asarray(weights, int))
                source = source.iloc[rows] if isinstance(source, pd.DataFrame) else source[rows]
                y = y[rows]
                weights = None
            target = source if X_target is None else self._samples(self._through_pipelines(X_target))
            keys = spec["data"] | {"source": "X", "target": "X_target"}
            loaded = load_spec(spec | {"data": keys})
            labels = self._labels(y, weights, loaded.data.to_config())
            if spec.get("decision"):
                spec["decision"] = _renamed(loaded.decision, dict(zip(map(str, y), labels, strict=True)))
            given: Any = (source, labels) if weights is None else (source, labels, weights)
            if isinstance(source, pd.DataFrame):
                given = source.copy().assign(**{spec["data"]["label_column"]: labels})
                if weights is not None:
                    spec["data"]["weight_column"] = _free_name(_WEIGHT, source)
                    given[spec["data"]["weight_column"]] = weights
            data = {"source": given, "target": target}
            if y_target is not None:
                data |= self._target_train(target, y_target, spec["data"].get("label_column"))
            search = fit_recorded if self.name else fit_here
            self.model_, self.best_, trials = search(spec, data)
        self.trials_ = trials.to_frame()
        return self

    def _as_columns(self, y: Any, y_target: Any) -> tuple[Any, Any]:
        """Return both with one value for each sample."""
        return y, y_target

    def _labels(self, y: Array, weights: Array | None, data: DataConfig) -> Array:
        raise NotImplementedError

    def _target_labels(self, known: Array) -> Array:
        """Return labels of the target as `_labels` has written the source's. NaN is none."""
        raise NotImplementedError

    def _target_train(self, target: Any, y: Any, column: str | None) -> dict[str, Any]:
        """Return the rows of the target that have a label, by their role, if there are any."""
        check_consistent_length(target, y)
        labels = self._target_labels(column_or_1d(np.asarray(y, object), warn=True))
        is_known = pd.notna(labels)
        if not is_known.any():
            return {}
        if not isinstance(target, pd.DataFrame):
            return {"target_train": (target[is_known], labels[is_known])}
        table = target.assign(**{str(column): labels})
        return {"target_train": table if self._is_long else table[is_known]}

    @property
    def _is_long(self) -> bool:
        """Return whether `X` has a row for each moment, and is cut into windows."""
        return bool(((self.spec or {}).get("data") or {}).get("window"))

    def _form_of(self, X: Any) -> str:
        is_list = isinstance(X, _LISTS) and getattr(X, "ndim", 1) == 1
        if is_list and pd.api.types.infer_dtype(X, skipna=True) == "string":
            return "text"
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
            return "table"
        return "rows" if self._is_long and np.ndim(X) == 2 else "numbers"

    def _samples(self, X: Any, is_first: bool = False) -> Any:
        """Return a data frame as a table, and numbers as vectors, images or series."""
        if self._form == "text":
            return pd.DataFrame({"text": pd.Series(list(X), dtype="string").fillna("")})
        if self._form == "rows":
            values = validate_data(self, X, reset=is_first, ensure_all_finite="allow-nan")
            index = X.index if isinstance(X, pd.DataFrame) else None
            return _with_index(pd.DataFrame(values, index).add_prefix("channel "))
        if self._form == "table":
            if not is_first and not isinstance(X, pd.DataFrame):
                validate_data(self, X, reset=False, skip_check_array=True)
                return pd.DataFrame(X, columns=self.feature_names_in_).infer_objects()
            table = validate_data(self, X, reset=is_first, skip_check_array=True)
            return _with_index(table) if self._is_long else table.reset_index(drop=True)
        checks: dict[str, Any] = {"allow_nd": True, "accept_sparse": "csr", "ensure_all_finite": "allow-nan"}
        values = validate_data(self, X, reset=is_first, ensure_min_samples=1 + is_first, **checks)
        if values.ndim > 2:
            return values
        if issparse(values) and np.prod(values.shape) > _MOST_DENSE:
            raise ValueError(
                f"A sparse matrix is made dense, and this one has over {_MOST_DENSE:,} values. Reduce it, "
                "as with TruncatedSVD, or give the texts themselves."
            )
        values = np.asarray(values.toarray() if issparse(values) else values, np.float64)
        if is_first:
            self._imputer = SimpleImputer(strategy="median", keep_empty_features=True)
            self._imputer.set_output(transform="default").fit(values)
        return self._imputer.transform(values)

    def _spec(self, source: Any, adapts: bool) -> dict[str, Any]:
        spec = copy.deepcopy(dict(self.spec or {}))
        for section in ("data", "search", "train", "selection"):
            spec[section] = dict(spec.get(section) or {})
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(MAX_SEED // 2)
        spec |= {"name": self.name or "estimator", "task": self._task}
        spec["method"] = self.method or spec.get("method")
        spec["search"] |= {"trials": self.trials, "seed": int(seed)}
        spec["train"] |= {"steps": self.steps} if self.steps else {}
        spec["selection"] |= {"metric": self.metric} if self.metric else {}
        if isinstance(source, pd.DataFrame):
            spec["data"]["label_column"] = _free_name(_LABEL, source)
            spec["data"] |= {"text_column": "text"} if self._form == "text" else {}
            if not self._is_long:  # every column of X is a feature, even if it counts up
                stated = {key: as_list(spec["data"].get(key) or []) for key in _STATED_COLUMNS}
                taken = {name for names in stated.values() for name in names}
                counters = [name for name in unnamed_counters(source) if name not in taken]
                spec["data"]["number_columns"] = [*stated["number_columns"], *counters]
        if not adapts and not spec["method"]:
            is_flat = source.ndim == 2
            spec["method"] = ["linear", "trees"] if is_flat else "source_only"
            space = {"view": "plain"} if is_flat else {}
            spec["search"] |= {"trials": min(self.trials, 2), "baselines": 0, "space": space}
            spec["selection"]["validator"] = "source_accuracy"
        return spec

    def _outputs(self, X: Any) -> Array:
        check_is_fitted(self, "model_")
        samples = self._samples(X)
        with _as_value_errors():
            covering_rows = kind_of(self.model_.config.model).covering_rows
            covering = covering_rows and covering_rows(samples, self.model_.config)
            if covering:
                windows, of_each_row = covering
                return np.concatenate([x.outputs for x in self.model_.run([windows])])[of_each_row]
            chunks = list(self.model_.read(samples))
        lost = {*range(len(samples))} - {row for chunk in chunks for row in chunk.positions}
        if lost:
            raise ValueError(
                f"Row {min(lost)} of X is no sample: it is empty, or a row of totals. Remove it."
            )
        return np.concatenate([chunk.outputs for chunk in chunks])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Keep its model in the model folder's own format, which later releases read."""
        state = dict(super().__getstate__())
        if "model_" in state:
            state |= {"model_": self.model_.files(), "_factory": self.model_.config.model.factory}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "model_" in state:
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch, "model")
                write_model(folder, state["model_"])
                state["model_"] = Predictor.load(folder, allow_factory=state.pop("_factory"))
        super().__setstate__(state)


class ShiftClassifier(ClassifierMixin, _ShiftEstimator):
    """A scikit-learn classifier that adapts to unlabelled data: `fit(X, y, X_target=...)`.

    `X` is a data frame, an array or a list of texts. `y` holds classes, or is a matrix of 0 and 1 with a
    column for each of several labels. `trials`, `method`, `steps` and `metric` are the spec's keys of those
    names, and `spec` is a mapping of any others. The search runs in this process and stores nothing, unless
    it has a `name`: then it runs, and is recorded in MLflow, like any other.

    After `fit`, `best_` has the verdict and the estimate, `trials_` is a data frame, and `model_` is the
    `Predictor` to save, export or watch for drift.

    >>> old, new = pd.read_csv("old.csv"), pd.read_csv("new.csv")
    >>> y = old.pop("label")
    >>> model = ShiftClassifier(trials=4, steps=100).fit(old, y, X_target=new)
    >>> model.predict_proba(new).shape[1]
    2
    """

    _task = "classification"

    @property
    def _has_flags(self) -> bool:
        return self._task != ShiftClassifier._task

    def _as_columns(self, y: Any, y_target: Any) -> tuple[Any, Any]:
        """Write each row of a matrix as one cell. In `y_target`, a row with NaN is not labelled."""
        flags = as_flags(y)
        self._task = ShiftClassifier._task if flags is None else "multilabel"
        if flags is None:
            return y, y_target
        self.classes_ = np.arange(flags.shape[1])
        self._names = _model_names([str(name).strip() for name in getattr(y, "columns", self.classes_)])
        theirs = None if y_target is None else as_flags(y_target)
        if y_target is not None and (theirs is None or theirs.shape[1] != flags.shape[1]):
            raise ValueError("y_target needs the columns of y, with 0 or 1, and NaN in a row without labels.")
        cells = (None if x is None else np.array(from_flags(x, self._names), object) for x in (flags, theirs))
        return next(cells), next(cells)

    def _labels(self, y: Array, weights: Array | None, data: DataConfig) -> Array:
        if self._has_flags:
            return y
        is_kept = pd.notna(y)
        check_classification_targets(y[is_kept])
        is_kept[is_kept] = ~coded_labels(TypedLabels([*map(str, y[is_kept])], Path("y"), "cells"), data)
        is_kept &= True if weights is None else np.isin(y, y[weights > 0])
        self.classes_, codes = np.unique(y[is_kept], return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, and a classifier needs two or more.")
        names = [str(name).strip() for name in self.classes_]
        counts = dict(zip(names, np.bincount(codes).tolist(), strict=True))
        # Files' readers would merge two spellings of a name, and take `NA` among numbers for a gap.
        if len(usual_spellings(counts)) < len(names) or gap_labels(set(names)):
            names = [f"class {number}" for number in range(len(names))]
        self._names = tuple(names)
        labels = np.full(len(y), "", object)
        labels[is_kept] = np.array(names)[codes]
        return labels

    def _target_labels(self, known: Array) -> Array:
        """As in scikit-learn's semi-supervised estimators, -1 is no label either, unless it is a class."""
        if self._has_flags:
            return np.where(known == "nan", np.array(None), known)
        names = {-1: None} | dict(zip(self.classes_.tolist(), self._names, strict=True))
        strange = next((x for x in known[pd.notna(known)] if x not in names), None)
        if strange is not None:
            raise ValueError(f"y_target has the class {strange!r}, which y lacks. For no label, give None.")
        return np.array([names.get(x) for x in known], object)

    def _places(self) -> list[int]:
        """Return where the model's classes are in `classes_`. It lacks one that is too brief for a window."""
        find = name_finder(self.model_.classes)
        places = {find(name): place for place, name in enumerate(self._names)}
        if len(places.keys() - {None}) < len(self.model_.classes):
            raise ValueError(
                "The model's classes are not those of y. For unknown classes, use `model_.predict`."
            )
        return [places[column] for column in range(len(self.model_.classes))]

    def _widened(self, found: Array) -> Array:
        """Return a column for each of `classes_`, from one for each of the model's."""
        wide = np.zeros((len(found), len(self.classes_)), found.dtype)
        wide[:, self._places()] = found
        return wide

    def predict_proba(self, X: Any) -> Array:
        """Return a row for each sample of the target domain, and a column for each of `classes_`."""
        return self._widened(self._outputs(X))

    def predict(self, X: Any) -> Array:
        """Return the class of each sample of the target: the likeliest, unless the spec has a `decision`.

        If `y` was a matrix, return one like it.
        """
        found = self._outputs(X)
        answers = self.model_.task.outputs.predict(found)
        return (
            self._widened(answers.astype(int)) if self._has_flags else self.classes_[self._places()][answers]
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class ShiftRegressor(RegressorMixin, _ShiftEstimator):
    """A scikit-learn regressor that adapts to unlabelled data. It takes what `ShiftClassifier` takes.

    >>> old, new = pd.read_csv("old.csv").dropna(), pd.read_csv("new.csv")
    >>> model = ShiftRegressor(trials=4, steps=100).fit(old[["heat"]], old["load"], X_target=new[["heat"]])
    >>> model.predict_interval(new[["heat"]]).shape[1]
    2
    """

    _task = "regression"

    def _labels(self, y: Array, weights: Array | None, data: DataConfig) -> Array:
        return y.astype(np.float64)

    def _target_labels(self, known: Array) -> Array:
        return np.where(pd.notna(known), known, np.nan).astype(np.float64)

    def predict(self, X: Any) -> Array:
        """Return the value of each sample of the target domain."""
        found = self._outputs(X)
        return self.model_.task.outputs.columns(found)["value"]

    def predict_interval(self, X: Any) -> Array:
        """Return a row for each sample: the low and the high end of its 90% interval."""
        found = self._outputs(X)
        columns = self.model_.task.outputs.columns(found)
        return np.column_stack([columns["low"], columns["high"]])
