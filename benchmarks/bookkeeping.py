"""What has to hold of a finished search's records, whatever befell it, read without shiftune's readers."""

import json
from collections import Counter
from typing import Any

import sqlalchemy
from mlflow import MlflowClient

from shiftune.state.locking import study_url

_ROWS = """
SELECT CAST(state AS text), value_json FROM trials JOIN studies USING (study_id)
JOIN trial_user_attributes USING (trial_id)
WHERE study_name IN (:trials, :baselines)
"""


def study_rows(url: str, name: str) -> list[dict[str, Any]]:
    """Each trial as Optuna's tables hold it, with Optuna's own state as `optuna`."""
    with sqlalchemy.create_engine(
        study_url(name, url), poolclass=sqlalchemy.NullPool
    ).connect() as connection:
        if not sqlalchemy.inspect(connection).has_table("trial_user_attributes"):
            return []  # no search has used this database yet
        names = {"trials": name, "baselines": f"{name}/baselines"}
        rows = connection.execute(sqlalchemy.text(_ROWS), names).all()
    return sorted((json.loads(trial) | {"optuna": state} for state, trial in rows), key=lambda t: t["number"])


def problems(name: str, trials: int, study: str, uri: str, ended_before: list[dict[str, Any]]) -> list[str]:
    client, rows = MlflowClient(uri), study_rows(study, name)
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    children = [
        (json.loads(r.data.tags["shiftune.record"]), r) for r in runs if "shiftune.record" in r.data.tags
    ]
    counted = [row for row in rows if row["state"] != "interrupted"]
    configs = Counter(json.dumps([row["method"], row["params"], row["seed"]]) for row in counted)
    finished = [(record, run.info.run_id) for record, run in children if record["state"] != "interrupted"]
    checks = {
        "not the trials asked for": sum(not row["is_baseline"] for row in counted) == trials,
        "a trial failed": all(row["state"] != "failed" for row in rows),
        "a finished trial was lost or changed": all(row in rows for row in ended_before),
        "a config ran twice": max(configs.values()) == 1,
        "not one MLflow run a trial, in the same state": sorted(
            (r["number"], r["state"]) for r, _ in children
        )
        == [(row["number"], row["state"]) for row in rows],
        "not one finished parent run": [r.info.status for r in runs if "shiftune.search" in r.data.tags]
        == ["FINISHED"],
        "RUNNING in MLflow": all(run.info.status != "RUNNING" for run in runs),
        "RUNNING in Optuna": all(row["optuna"] not in ("RUNNING", "WAITING") for row in rows),
        "a curve has a gap or a repeat": all(_has_whole_curve(client, *each) for each in finished),
        "a model is missing": all(client.list_artifacts(run_id, "model") for _, run_id in finished),
    }
    return [problem for problem, holds in checks.items() if not holds]


def placements(name: str, uri: str, tag: str) -> list[str]:
    """Of each trial that has this tag."""
    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    return [run.data.tags[tag] for run in runs if tag in run.data.tags]


def _has_whole_curve(client: MlflowClient, record: dict[str, Any], run_id: str) -> bool:
    steps = sorted(point.step for point in client.get_metric_history(run_id, "label_loss"))
    return bool(steps) and steps == list(range(steps[0], record["steps"] + 1, steps[0]))
