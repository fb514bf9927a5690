"""The numbers behind the report's charts, which page.js draws with Plotly."""

import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from shiftune.records import TrialRecord
from shiftune.reporting.analysis import View
from shiftune.reporting.loss_plot import loss_names
from shiftune.reporting.text import varied_settings
from shiftune_models.arrays import Array

History = Sequence[Mapping[str, float]]
_BINS = 20


def plotly_script() -> str:
    """The library itself, so that the page requests nothing. Importing its package would take a while."""
    spec = find_spec("plotly")
    assert spec and spec.origin
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text("utf-8")


def kind_of(record: TrialRecord, winner: int | None) -> str:
    if record.number == winner:
        return "winner"
    if record.is_baseline:
        return "baseline"
    return record.state if record.state in ("complete", "outranked") else "stopped"


def trials(
    records: Sequence[TrialRecord], winner: int | None, histories: Mapping[int, History]
) -> dict[str, Any]:
    varied = varied_settings(records)
    searched = varied_settings([x for x in records if x.score is not None and not x.is_baseline])
    logged = [point for history in histories.values() for point in history]
    curves = [name for name in ("score", "alpha") if any(name in x for x in logged)] + loss_names(logged)
    return {
        "settings": sorted(searched, key=lambda name: (name != "alpha_max", not name.startswith("lambda"))),
        "curves": curves,
        "trials": [
            {
                **{
                    key: getattr(x, key)
                    for key in ("number", "method", "state", "reason", "score", "audited")
                },
                "kind": kind_of(x, winner),
                "params": {name: x.params[name] for name in varied if name in x.params},
                "curves": {name: _curve(histories.get(x.number, ()), name) for name in curves},
            }
            for x in records
        ],
    }


def _curve(history: History, name: str) -> list[list[float]]:
    return [[x["step"], float(f"{x[name]:.4g}")] for x in history if math.isfinite(x.get(name, math.nan))]


def embedding(view: View, ids: Sequence[str], answers: Sequence[str]) -> dict[str, Any]:
    points = {name: getattr(view, name).astype(float).round(2).T.tolist() for name in ("source", "target")}
    labels = [f"{name}: {answer}" for name, answer in zip(ids[: len(view.target)], answers, strict=False)]
    return {"title": view.title, "labels": labels, **points}


def histogram(values: Array, ends: tuple[float, float] | None) -> dict[str, Any]:
    counts, edges = np.histogram(values.astype(np.float64), _BINS, ends)
    return {"edges": edges.tolist(), "shares": (counts / len(values)).tolist()}
