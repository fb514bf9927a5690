"""Views of MLflow's table and charts that a newcomer need not set up. They are tags of the experiment."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from shiftune.tracking import layout
from shiftune.tracking.runs import parent_runs
from shiftune_models.configuration.recipe import SHARED
from shiftune_models.configuration.schedules import ALPHA_CURVE
from shiftune_models.configuration.settings import Role, with_role

_LEADERBOARD, _CHARTS = "shiftune-leaderboard", "shiftune-charts"  # first_visit.js names the second too.
_VIEW = "mlflow.sharedViewState."
_TRAINING = "workflowType=machine_learning"  # Without it, MLflow shows its pages for language models.
_COLUMNS = [
    *(f"metrics.`{name}`" for name in ("best_score", "audit_accuracy", "audit_r2")),
    *(f"params.`{name}`" for name in ("method", *with_role(SHARED, Role.ALPHA_CEILING, Role.LEARNING_RATE))),
    *(f"tags.`{name}`" for name in (layout.ROLE, "state", "reason")),
]
_CHARTED = with_role(SHARED, Role.ALPHA_CEILING, Role.LOSS_WEIGHT, Role.TERM_WEIGHT, Role.LEARNING_RATE)
# MLflow's scatter charts have only linear axes, so these are charted by a param that holds their logarithm.
_LOGARITHMS = {name: f"log10_{name}" for name in _CHARTED if getattr(SHARED[name].search, "log", False)}
_CURVES = ("score", "label_loss", "domain_loss", ALPHA_CURVE)
_MOST_LINKS = 5


def as_markdown(text: str) -> str:
    """Escape a user's text, so that it stays text."""
    return re.sub(r"([\\`*_\[\]<>&#|~!])", r"\\\1", " ".join(text.split()))


def logarithms(params: Mapping[str, Any]) -> dict[str, float]:
    """Return the further params that a trial's run needs for the charts."""
    numbers = {name: x for name, x in params.items() if name in _LOGARITHMS and isinstance(x, int | float)}
    return {_LOGARITHMS[name]: round(math.log10(x), 3) for name, x in numbers.items() if x > 0}


def note_tags(tags: Mapping[str, str], note: str) -> dict[str, str]:
    """Return the tags that give a run or an experiment this description, unless it has the user's own."""

    def digest(text: str) -> str:
        return hashlib.sha256(text.encode()).hexdigest()[:8]

    is_ours = layout.NOTE not in tags or digest(tags[layout.NOTE]) == tags.get(layout.NOTE_DIGEST)
    return {layout.NOTE: note, layout.NOTE_DIGEST: digest(note)} if is_ours else {}


def run_link(experiment_id: str, place: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{place}?{_TRAINING}"


def view_links(experiment_id: str) -> str:
    charts = _link(experiment_id, f"{_CHARTS}&compareRunsMode=CHART")
    return f"[Trials by score]({_link(experiment_id, _LEADERBOARD)}) · [Score against alpha]({charts})"


def leaderboard_links(client: MlflowClient) -> dict[str, str]:
    """Return a link within the UI for each of the newest searches, and add any views that it lacks."""
    links = {}
    for parent in sorted(parent_runs(client).values(), key=lambda run: -run.info.start_time)[:_MOST_LINKS]:
        with suppress(MlflowException, SQLAlchemyError):  # The store may be read-only.
            experiment = client.get_experiment(parent.info.experiment_id)
            add_views(client, experiment)
            links[experiment.name] = _link(experiment.experiment_id, _LEADERBOARD)
    return links


def add_views(client: MlflowClient, experiment: Experiment, settings: Sequence[str] = ()) -> None:
    """Add the views that the experiment lacks, which also show `settings`. A user's changes stay."""
    names = [layout.key_for(name) for name in settings]
    columns = list(dict.fromkeys([*_COLUMNS, *(f"params.`{name}`" for name in names)]))
    table = {"orderByKey": _COLUMNS[0], "orderByAsc": False}
    table |= {"selectedColumns": columns, "runsHiddenMode": "SHOW_ALL"}
    views = {
        _LEADERBOARD: ("Trials by score", table),
        _CHARTS: ("Score against alpha", table | _charts(names)),
    }
    tags = {} if layout.NOTE in experiment.tags else note_tags({}, view_links(experiment.experiment_id))
    for key, (name, state) in views.items():
        # Newer releases of MLflow list a view that has a name, and older ones read the state from the top.
        named = {"name": name, "createdAt": experiment.creation_time or 0, "state": json.dumps(state)}
        tags[_VIEW + key] = json.dumps(state | named, separators=(",", ":"))
    for key in tags.keys() - experiment.tags.keys():
        client.set_experiment_tag(experiment.experiment_id, key, tags[key])


def _link(experiment_id: str, view: str) -> str:
    return f"#/experiments/{experiment_id}/runs?viewStateShareKey={view}&{_TRAINING}"


def _charts(settings: Sequence[str]) -> dict[str, Any]:
    def chart(kind: str, name: str, **own: Any) -> dict[str, Any]:
        shared = {"metricSectionId": "search", "runsCountToCompare": 1000}
        return {"type": kind, "uuid": f"{kind}-{name}", **shared, **own}

    score = {"key": "best_score", "type": "METRIC"}
    varied = [name for name in _CHARTED if SHARED[name].search or SHARED[name].role is Role.TERM_WEIGHT]
    varied += [name for name in settings if name not in varied]
    axes = [_LOGARITHMS.get(name, name) for name in varied]
    charts = [chart("SCATTER", name, xaxis={"key": name, "type": "PARAM"}, yaxis=score) for name in axes]
    lines = {"xAxisKey": "step", "lineSmoothness": 0, "scaleType": "linear", "xAxisScaleType": "linear"}
    charts += [chart("LINE", name, metricKey=name, **lines) for name in _CURVES]
    section = {"uuid": "search", "name": "The search", "display": True, "isReordered": True, "columns": 2}
    return {"compareRunCharts": charts, "compareRunSections": [section], "isAccordionReordered": True}
