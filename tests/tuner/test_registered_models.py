"""What `promote` stores, as MLflow loads and serves it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc.scoring_server import invocations
from PIL import Image

import shiftune
import toys
from shiftune.tracking.mlflow_store import local_uri
from stored.make import FACTORY, NAME, SAMPLES


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A search, and a model of each kind."""
    folder = tmp_path_factory.mktemp("project")
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "version_1.zip", folder)
    return folder


@pytest.fixture(autouse=True)
def inside(project, home, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.syspath_prepend(project)
    monkeypatch.setenv("SHIFTUNE_HOME", "home")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", local_uri())


def registered(model):
    """Once its example has been served as its signature says."""
    origin = shiftune.best(NAME).config.origin
    replace(model, config=replace(model.config, origin=origin)).save("model")
    promoted = shiftune.promote(NAME, alias="champion", model="model", allow_factory=FACTORY)
    folder = Path(mlflow.artifacts.download_artifacts(promoted.uri))
    loaded = mlflow.pyfunc.load_model(str(folder))
    outputs = loaded.metadata.signature.outputs
    assert dict(zip(outputs.input_names(), (x.name for x in outputs.input_types()), strict=True)) == {
        "id": "string",
        "label": "string",
        "confidence": "double",
    }
    assert list(loaded.predict(loaded.input_example)) == outputs.input_names()
    assert len(served(loaded, (folder / "serving_input_example.json").read_text())) == 1
    return loaded


def served(loaded, request):
    answer = invocations(request, "application/json", loaded, loaded.metadata.get_input_schema())
    return [row["label"] for row in json.loads(answer.response)["predictions"]]


def test_a_table_is_taken_in_any_letter_case_with_gaps_and_whole_numbers(table_model):
    loaded, frame = registered(table_model), toys.readings(40, 7, True).drop(columns="label")
    frame = frame.assign(heat=frame["heat"].round().astype(int)).rename(columns=str.swapcase)
    frame.loc[:3, "LOAD"] = np.nan
    expected = table_model.predict(frame)["label"].tolist()
    assert loaded.predict(frame)["label"].tolist() == expected
    assert served(loaded, '{"dataframe_split": ' + frame.to_json(orient="split") + "}") == expected
    assert set(loaded.input_example) == {"heat", "Speed rpm", "load", "line"}


def test_a_table_with_ids_lists_and_units_gets_an_example(tables, tmp_path, caplog):
    frame = pd.read_csv(tables["source"])
    pairs = frame[["heat", "Speed rpm"]].to_numpy().tolist()
    frame.assign(key=frame.index, pair=pairs, heat=frame["heat"].map("{} °C".format)).to_csv(
        table := tmp_path / "table.csv", index=False
    )
    data = dict.fromkeys(("source", "target"), str(table))
    model = shiftune.train(toys.config_for("dann", data, steps=2, extra_data={"id_column": "key"}))
    caplog.clear()
    assert len(registered(model).input_example["pair"][0]) == 2
    assert [each.message for each in caplog.records if each.name.startswith("shiftune")] == []


def test_vectors_are_taken_as_any_type_of_number():
    model = shiftune.Predictor.load("frozen/model", allow_factory=FACTORY)
    loaded, x = registered(model), np.load(SAMPLES["frozen"])["x"].round()
    for given in (x, x.astype(float), x.astype(int), pd.DataFrame(x)):
        assert loaded.predict(given)["label"].tolist() == model.predict(x)["label"].tolist()
    assert not loaded.input_example.any()


def test_images_are_taken_as_arrays_and_as_pictures(caplog):
    model = shiftune.Predictor.load("images/model")
    loaded, x = registered(model), np.load(SAMPLES["images"])["x"][:6]
    assert [each.message for each in caplog.records if each.name.startswith("shiftune")] == []
    for given in (x, [*map(Image.fromarray, x)]):
        assert loaded.predict(given)["label"].tolist() == model.predict(x)["label"].tolist()
