"""Views of MLflow's table and charts that a newcomer need not set up. They are tags of the experiment."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment

from shiftune.tracking import layout

LEADERBOARD, CHARTS = "shiftune-leaderboard", "shiftune-charts"
_VIEW = "mlflow.sharedViewState."
_TRAINING = "workflowType=machine_learning"  # or MLflow shows its pages for language models
_SCORE = "metrics.`best_score`"
_COLUMNS = (
    *(_SCORE, "metrics.`audit_accuracy`", "metrics.`audit_r2`"),
    *("params.`method`", "params.`alpha_max`", "params.`lr`", "tags.`role`", "tags.`state`", "tags.`reason`"),
)
_AGAINST = ("alpha_max", "lambda_domain", "lambda_mcc", "lr")
_CURVES = ("score", "label_loss", "domain_loss", "alpha")


def as_markdown(text: str) -> str:
    """A user's text stays text."""
    return re.sub(r"([\\`*_\[\]<>&#|~!])", r"\\\1", " ".join(text.split()))


def note_tags(tags: Mapping[str, str], note: str) -> dict[str, str]:
    """Those that give a run or an experiment this description: none, if it has one of the user's own."""

    def digest(text: str) -> str:
        return hashlib.sha256(text.encode()).hexdigest()[:8]

    is_ours = layout.NOTE not in tags or digest(tags[layout.NOTE]) == tags.get(layout.NOTE_DIGEST)
    return {layout.NOTE: note, layout.NOTE_DIGEST: digest(note)} if is_ours else {}


def view_link(experiment_id: str, view: str) -> str:
    charts = "&compareRunsMode=CHART" * (view == CHARTS)
    return f"#/experiments/{experiment_id}/runs?viewStateShareKey={view}{charts}&{_TRAINING}"


def view_links(experiment_id: str) -> str:
    board, charts = (view_link(experiment_id, view) for view in (LEADERBOARD, CHARTS))
    return f"[Trials by score]({board}) · [Score against alpha]({charts})"


def _charts() -> dict[str, Any]:
    def chart(kind: str, name: str, **own: Any) -> dict[str, Any]:
        return {
            "type": kind,
            "uuid": f"{kind}-{name}",
            "metricSectionId": "search",
            "runsCountToCompare": 1000,
            **own,
        }

    score = {"key": "best_score", "type": "METRIC"}
    charts = [chart("SCATTER", name, xaxis={"key": name, "type": "PARAM"}, yaxis=score) for name in _AGAINST]
    lines = {"xAxisKey": "step", "lineSmoothness": 0, "scaleType": "linear", "xAxisScaleType": "linear"}
    charts += [chart("LINE", name, metricKey=name, **lines) for name in _CURVES]
    section = {"uuid": "search", "name": "The search", "display": True, "isReordered": True, "columns": 2}
    return {"compareRunCharts": charts, "compareRunSections": [section], "isAccordionReordered": True}


def add_views(client: MlflowClient, experiment: Experiment) -> None:
    """Those that it lacks. What a user has changed stays."""
    table = {
        "orderByKey": _SCORE,
        "orderByAsc": False,
        "selectedColumns": _COLUMNS,
        "runsHiddenMode": "SHOW_ALL",
    }
    views = {LEADERBOARD: ("Trials by score", table), CHARTS: ("Score against alpha", table | _charts())}
    tags = (
        {}
        if layout.NOTE in experiment.tags
        else note_tags(experiment.tags, view_links(experiment.experiment_id))
    )
    for key, (name, state) in views.items():
        # Newer releases of MLflow list a view that has a name, and older ones read the state from the top.
        named = {"name": name, "createdAt": experiment.creation_time or 0, "state": json.dumps(state)}
        tags[_VIEW + key] = json.dumps(state | named, separators=(",", ":"))
    for key in tags.keys() - experiment.tags.keys():
        client.set_experiment_tag(experiment.experiment_id, key, tags[key])
