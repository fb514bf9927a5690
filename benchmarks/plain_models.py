"""What a user would do without shiftune: scikit-learn's defaults, trained on the source alone."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from harness import Bench, Job, Record
from searches import Search
from shiftune_models.inputs.series.kernels import RandomKernels
from task_list import Pair


def _figures(name: str, truth: Any, answers: Any) -> Record:
    recall = metrics.recall_score(truth, answers, labels=np.unique(truth), average="macro")
    return {
        name: 100 * metrics.accuracy_score(truth, answers),
        f"{name}_balanced": 100 * recall,
        f"{name}_f1": 100 * metrics.f1_score(truth, answers, average="macro"),
    }


def on_columns(model: Any, source: pd.DataFrame) -> Pipeline:
    """Return a pipeline that gives the model scaled and one-hot columns."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    flags = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((numbers, list(source.select_dtypes("number"))), remainder=flags)
    return make_pipeline(columns, model)


def _answers(model: Any, pair: Pair, bench: Bench) -> tuple[pd.Series, np.ndarray]:
    """Return the target's labels, and the model's answers."""
    source, target = (pd.read_csv(pair.places(bench)[role]) for role in ("source", "target"))
    labels, truth = source.pop("label"), target.pop("label")
    return truth, on_columns(model, source).fit(source, labels).predict(target)


def tables(pair: Pair, bench: Bench) -> Record:
    logistic = _figures("logistic", *_answers(LogisticRegression(), pair, bench))
    trees = _figures("trees", *_answers(HistGradientBoostingClassifier(random_state=0), pair, bench))
    return logistic | trees


def regression(pair: Pair, bench: Bench) -> Record:
    truth, answers = _answers(HistGradientBoostingRegressor(random_state=0), pair, bench)
    return {"plain": 100 * metrics.r2_score(truth, answers), "deviation": truth.std(ddof=0)}


def text(pair: Pair, bench: Bench) -> Record:
    source, target = (pd.read_csv(pair.places(bench)[x], keep_default_na=False) for x in ("source", "target"))
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(source["text"], source["label"])
    return _figures("plain", target["label"], model.predict(target["text"]))


def series(pair: Pair, bench: Bench) -> Record:
    source, target = (np.load(pair.places(bench)[role]) for role in ("source", "target"))
    kernels = RandomKernels(source["x"].shape[1:])
    kernels.fit(source["x"])
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    model.fit(kernels(source["x"]), source["y"])
    return _figures("plain", target["y"], model.predict(kernels(target["x"])))


def plain_job(pair: Pair, **facts: Any) -> Job:
    fit = {each.__name__: each for each in (tables, regression, text, series)}[pair.data.split("/")[0]]
    return Job(f"plain.{pair.name}", partial(fit, pair), {"row": pair.title} | facts)


def _probe(search: Search, bench: Bench) -> Record:
    _, workload, truth, store = search.prepared(bench)
    source, target = workload.prepared.domains.source, workload.prepared.domains.target
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))
    model.fit(store.open(source.digest), source.labels)
    return _figures("probe", truth, model.predict(store.open(target.digest)))


def probe_job(search: Search, **facts: Any) -> Job:
    """Return the job of a logistic regression with balanced classes, on this search's frozen features."""
    return Job(f"probe.{search.name}", partial(_probe, search), {"row": search.pair.title} | facts)
