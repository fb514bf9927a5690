"""Each example's script as it is written, and then its model in ONNX Runtime, the registry and a server."""

import base64
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

import shiftune
from servers import PATH, REPOSITORY, serving
from shiftune.tracking.mlflow_store import local_uri, open_client


@pytest.fixture
def example(tmp_path, monkeypatch):
    def run(name):
        monkeypatch.chdir(shutil.copytree(REPOSITORY / "examples", tmp_path / "examples") / name)
        environment = os.environ | {"PATH": PATH}
        done = subprocess.run("./run.sh", env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout, pd.read_csv("predictions.csv") if Path("predictions.csv").exists() else None

    return run


def registered_labels(uri, given, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.setenv("MLFLOW_TRACKING_URI", local_uri())
    return mlflow.pyfunc.load_model(uri).predict(given)["label"].tolist()


def served_labels(uri, folder, **request):
    return served(uri, folder, **request)["label"].tolist()


def served(uri, folder, **request):
    with serving(uri, local_uri(), folder) as post:
        return post(**request)


def test_photos(example, monkeypatch):
    _, predicted = example("photos")
    files, labels = [f"new_camera/{name}" for name in predicted["id"]], predicted["label"].tolist()
    assert (files, set(labels)) == (sorted(files), {"bolt", "plate", "washer"})
    session, pictures = onnxruntime.InferenceSession("model.onnx"), [Image.open(file) for file in files]
    size = session.get_inputs()[0].shape[2:]
    batch = np.float32([picture.resize(size, Image.BILINEAR) for picture in pictures]) / 255
    assert session.run(["label"], {"images": batch.transpose(0, 3, 1, 2)})[0].tolist() == labels
    first, second = (shiftune.promote("parts", alias="live", registered_name="eye") for _ in range(2))
    assert (first.version, second.version, second.uri) == (1, 2, "models:/eye@live")
    assert registered_labels(second.uri, pictures, monkeypatch) == labels


def test_segmentation(example):
    example("segmentation")
    assert np.unique([Image.open(file) for file in Path("predicted").iterdir()]).tolist() == [0, 1, 2]


def test_detection(example):
    printed, _ = example("detection")
    assert "Its AP50 is" in printed
    found = pd.read_json("predictions.json")
    assert set(found["label"][found["score"] > 0.3]) == {"lime", "orange"}


def test_table(example, tmp_path, monkeypatch):
    _, predicted = example("table")
    table, labels = pd.read_csv("new_plant.csv"), predicted["label"].tolist()
    assert predicted["id"].tolist() == table["pump_id"].tolist()
    # At 50 to 1, always saying "sound" would score 0.5.
    assert shiftune.evaluate("model", "new_plant_answers.csv").balanced_accuracy > 0.8
    assert "collapsed" not in {record.state for record in shiftune.trials("pumps")}

    client, winner = open_client(local_uri()), shiftune.best("pumps").trial.run_id
    experiment = client.get_run(winner).info.experiment_id
    (run,) = client.search_runs([experiment], f"tags.`shiftune.trial_run_id` = '{winner}'")
    assert (run.info.status, run.data.params["steps"]) == ("FINISHED", "300")
    assert client.get_metric_history(run.info.run_id, "label_loss")

    uri, body = "models:/pumps@champion", f'{{"dataframe_split": {table.to_json(orient="split")}}}'
    assert registered_labels(uri, table, monkeypatch) == labels
    assert served_labels(uri, tmp_path, data=body, headers={"Content-Type": "application/json"}) == labels


def test_own_network(example, tmp_path, monkeypatch):
    _, predicted = example("own_network")
    with pytest.raises(shiftune.InputError, match="--allow-factory my_net:build"):
        shiftune.promote("own", alias="live")
    monkeypatch.syspath_prepend(tmp_path / "examples/own_network")
    uri = shiftune.promote("own", alias="live", allow_factory="my_net:build").uri
    folder = tmp_path / "examples/own_network/new_camera"
    images = [base64.b64encode((folder / name).read_bytes()).decode() for name in predicted["id"]]
    assert served_labels(uri, tmp_path, json={"inputs": images}) == predicted["label"].tolist()


def share_of_parts_right(predicted):
    """Both cameras' photos of one name show the same part."""
    truth = {file.name: file.parent.name for file in Path("old_camera").glob("*/*.jpg")}
    return (predicted["id"].map(truth) == predicted["label"]).mean()


def test_own_loop(example):
    printed, predicted = example("own_loop")
    assert "The weights are the winning trial's: True" in printed
    assert share_of_parts_right(predicted) > 0.8


def test_lightning(example):
    assert share_of_parts_right(example("lightning")[1]) > 0.8


def test_multilabel(example):
    printed, predicted = example("multilabel")
    assert float(printed.partition("Macro AP ")[2].partition("%")[0]) > 90
    assert {"bearing", "bearing;leak"} <= set(predicted["label"])


def test_text(example, tmp_path):
    _, predicted = example("text")
    assert shiftune.evaluate("model", "kitchen_answers.csv").accuracy > 0.9
    texts = pd.read_json("kitchen.jsonl", lines=True)["review"].tolist()
    found = served("models:/reviews@champion", tmp_path, json={"inputs": texts})
    assert found["label"].tolist() == predicted["label"].tolist()
    assert np.allclose(found["confidence"], predicted["confidence"], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "model", "data"), [("series", "machines", "new_machine"), ("regression", "energy", "cold_year")]
)
def test_series_and_regression(name, model, data, example, tmp_path):
    _, predicted = example(name)
    measured = shiftune.evaluate("model", f"{data}_answers.csv")
    assert (measured.accuracy or min(measured.r2, measured.coverage)) > 0.8
    body = {"dataframe_split": pd.read_csv(f"{data}.csv").to_dict("split", index=False)}
    found = served(f"models:/{model}@champion", tmp_path, json=body)
    pd.testing.assert_frame_equal(found.astype({"id": int}), predicted, atol=1e-5, check_dtype=False)
