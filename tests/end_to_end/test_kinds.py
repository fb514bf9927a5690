"""Text, series and regression, each from `init` to the registry with the defaults."""

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import yaml

import shiftune
import toys
from homes import search_here
from shiftune.tracking.mlflow_store import local_uri, open_client


def searched(places, trials, on_ray=False, **sections):
    spec = yaml.safe_load(
        shiftune.init(places["source"], places["target"], name="toy", trials=trials, steps=60)
    )
    spec["data"]["audit"] = places["test"]
    spec["search"] |= {"baselines": 1, "baseline_seeds": 1}
    assert not shiftune.doctor(spec | sections).faults
    return shiftune.search(spec | sections, show_progress=False) if on_ray else search_here(spec | sections)


def check_shipping(best, places, given, folder, monkeypatch):
    """The pulled, the retrained and the registered model answer alike."""
    pulled = shiftune.Predictor.load(shiftune.pull("toy", folder / "model"), "cpu")
    expected = pulled.predict(places["test"])
    pd.testing.assert_frame_equal(
        shiftune.train(best.config, device="cpu").predict(places["test"]), expected, atol=1e-4
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", local_uri())
    registered = mlflow.pyfunc.load_model(shiftune.promote("toy", alias="live").uri)
    pd.testing.assert_frame_equal(registered.predict(given), expected, atol=1e-5)
    assert shiftune.export(pulled, folder / "model.onnx").exists()
    assert best.estimate.low <= best.estimate.value <= best.estimate.high
    assert "Verdict" in shiftune.report("toy", folder / "report.html").read_text()
    return shiftune.evaluate(pulled, places["test"])


@pytest.mark.parametrize("frozen", [True, False])
def test_text(frozen, text, tiny_bert, tmp_path, monkeypatch):
    best = searched(text, 7 if frozen else 1, on_ray=frozen, model={"backbone": tiny_bert, "frozen": frozen})
    assert ("tfidf" in {record.method for record in shiftune.trials("toy")}) == frozen
    measured = check_shipping(best, text, pd.read_csv(text["test"])["review"].tolist(), tmp_path, monkeypatch)
    assert measured.accuracy == pytest.approx(best.trial.audit_accuracy) and measured.accuracy > 0.8


def test_series(series, tmp_path, monkeypatch):
    best = searched(series, 12)
    assert {"dann", "linear", "ensemble"} <= {record.method for record in shiftune.trials("toy")}
    measured = check_shipping(best, series, np.load(series["test"])["x"], tmp_path, monkeypatch)
    assert measured.accuracy == pytest.approx(best.trial.audit_accuracy) and measured.accuracy > 0.9


def test_regression(amounts, tmp_path, monkeypatch):
    best = searched(amounts, 14)
    measured = check_shipping(best, amounts, np.load(amounts["test"])["x"], tmp_path, monkeypatch)
    assert best.to_dict()["trial"]["audit_accuracy"] is None
    assert (
        measured.r2 == pytest.approx(best.trial.audit_r2) and measured.r2 > 0.9 and measured.coverage > 0.85
    )
    assert best.estimate.metric == "rmse" and best.estimate.low <= measured.rmse <= best.estimate.high
    assert {"audit_r2", "source_r2"} <= set(open_client(local_uri()).get_run(best.trial.run_id).data.metrics)

    # Labels show that every value is 3,000 higher than the source's rule gives.
    truth, asked = np.load(amounts["target"])["y"] + 3000, shiftune.suggest_labels("toy", count=30)
    pd.DataFrame({"id": asked, "label": truth[[*map(int, asked)]]}).to_csv(
        tmp_path / "labels.csv", index=False
    )
    again = shiftune.best("toy", labels=tmp_path / "labels.csv")
    measured = shiftune.evaluate(
        shiftune.pull("toy", tmp_path / "model"), (np.load(amounts["target"])["x"], truth)
    )
    assert again.estimate.low <= measured.rmse <= again.estimate.high and measured.coverage > 0.8
    shiftune.suggest_labels("toy", count=1, output=tmp_path / "more.csv")
    assert np.allclose(pd.read_csv(tmp_path / "more.csv")["label"][1:], truth[[*map(int, asked)]])


def test_validation_labels_choose_a_regression(amounts):
    spec = toys.spec_for(amounts, method="linear", data_keys={"target_validation": amounts["few"]})
    best = search_here(spec)
    assert "On 30 validation labels" in best.evidence and (best.estimate.metric, best.estimate.labels) == (
        "rmse",
        30,
    )
    rmse = shiftune.evaluate(shiftune.train(best.config), amounts["few"]).rmse
    assert best.estimate.low < rmse < best.estimate.value < 1.15 * rmse  # It was the best of many.
