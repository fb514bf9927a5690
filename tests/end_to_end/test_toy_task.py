"""A task whose outputs are lists of unequal length is searched, tracked, picked and pulled as it is."""

import pandas as pd
import pytest
from mlflow import MlflowClient

import shiftune
from homes import search_here
from shiftune_models.tasks import TASKS
from toy_task import Spans, readings
from toys import spec_for


def test_a_new_task_needs_no_change_to_the_source(tmp_path, home, monkeypatch):
    monkeypatch.setitem(TASKS, Spans.name, Spans)
    target = readings(200, 1, offset=2)
    tables = {"source": readings(400, 0), "target": target.drop(columns="label"), "test": readings(200, 2, 2)}
    places = {role: str(tmp_path / f"{role}.csv") for role in tables}
    for role, table in tables.items():
        table.to_csv(places[role], index=False)

    best = search_here(
        spec_for(places, method=None, steps=150, search={"trials": 4}, task="spans"), report=True
    )
    trials = shiftune.trials("toy")
    assert {trial.state for trial in trials} <= {"complete", "outranked"}
    assert not best.trial.is_baseline and best.verdict == "unsure"
    assert best.estimate is None and "no usable model" not in best.advice
    assert best.trial.audit["iou"] > best.baseline.audit["iou"] + 0.1
    run = MlflowClient(f"sqlite:///{home}/mlflow.db").get_run(best.trial.run_id)
    assert run.data.metrics["audit_iou"] == best.trial.audit["iou"]

    ids = shiftune.suggest_labels("toy", count=30)
    given = pd.DataFrame({"id": ids, "label": target["label"][[*map(int, ids)]].tolist()})
    given.to_csv(tmp_path / "labels.csv", index=False)
    best = shiftune.best("toy", labels=tmp_path / "labels.csv")
    assert (best.verdict, best.estimate.metric, best.estimate.labels) == ("helped", "iou", 30)

    shiftune.pull("toy", output=tmp_path / "model")
    model = shiftune.Predictor.load(tmp_path / "model")
    assert len({len(spans) for spans in model.probabilities(places["test"])}) > 2
    answers = model.predict(places["test"])
    assert answers.columns.tolist() == ["id", "spans"]
    assert (answers["spans"] == tables["test"]["label"]).mean() > 0.5
    assert shiftune.evaluate(model, places["test"]).to_dict()["iou"] == pytest.approx(best.trial.audit["iou"])
