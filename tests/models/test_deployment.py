"""`predict`, `export` and the served model all give the same labels."""

import base64
import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

from shiftune_models import InputError, Predictor, export, predict, train
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.serving import Served
from toys import config_for, readings, save_folders, shapes


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("kind", ["built in", "fine-tuned", "frozen"])
def test_onnx_gives_the_labels_of_predict_for_images(kind, images, tiny_resnet, tmp_path):
    network = None if kind == "built in" else ModelConfig(tiny_resnet, (3, 32, 32), True, kind == "frozen")
    model = train(config_for("dann", images, steps=40, model=network, input_norm="per_image"), device="cpu")
    photos = Path(save_folders(tmp_path / "photos", *shapes(30, 4, True)))
    expected = rows(predict(model, photos, tmp_path / "p.csv"))
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    facts = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    channels, *size = facts["preprocessing"]["shape"]
    framing = facts["preprocessing"].get("framing", {"zoom": 1, "filter": "bilinear"})
    side, filter = round(framing["zoom"] * size[0]), Image.Resampling[framing["filter"].upper()]
    centre = [(side - size[0]) // 2] * 2 + [(side + size[0]) // 2] * 2
    resized = [Image.open(photos / row["id"]).resize((side, side), filter).crop(centre) for row in expected]
    batch = np.repeat(np.float32(resized)[:, None] / 255, channels, axis=1)
    assert facts["classes"] == ["0", "1", "2"]
    for count in (1, 30):
        probabilities, labels = session.run(None, {"images": batch[:count]})
        assert labels.tolist() == list(map(str, probabilities.argmax(1)))
        # Pillow's resizing can differ by a grey level, which decides a near tie.
        predicted = probabilities[range(count), [int(row["label"]) for row in expected[:count]]]
        for found in (predicted, probabilities.max(1)):
            assert np.allclose(found, [float(row["confidence"]) for row in expected[:count]], atol=0.01)


def test_onnx_reads_a_tables_raw_columns(table_model, tmp_path):
    frame = readings(50, 7, True).replace({"south": "SOUTH", "North": "unseen"})
    session = onnxruntime.InferenceSession(export(table_model, tmp_path / "model.onnx"))
    probabilities, labels = session.run(
        None, {x.name: frame[x.name].to_numpy() for x in session.get_inputs()}
    )
    assert frame["load"].isna().any()
    assert labels.tolist() == table_model.predict(frame)["label"].tolist()
    assert np.allclose(probabilities, table_model.probabilities(frame), atol=1e-5)


def test_predictions_stay_text_in_a_spreadsheet(table_model, tmp_path):
    config = replace(table_model.config, data=replace(table_model.config.data, id_column="key"))
    frame = readings(4, 0).assign(key=["=1+1", "-1", "@a", "a,b"])
    found = rows(predict(replace(table_model, config=config), frame, tmp_path / "p.csv"))
    assert [row["id"] for row in found] == ["'=1+1", "-1", "'@a", "a,b"]
    assert {row["label"] for row in found} == {"'=bad", "-1"}


def test_a_long_table_streams_and_a_late_error_leaves_the_old_output(table_model, tmp_path):
    frame, table, output = (
        readings(25_000, 0).astype({"heat": object}),
        tmp_path / "t.csv",
        tmp_path / "p.csv",
    )
    frame.to_csv(table, index=False)
    assert len(next(table_model.stream(table))[0]) < 25_000
    assert [row["id"] for row in rows(predict(table_model, table, output))] == list(map(str, range(25_000)))
    frame.loc[24_000, "heat"] = "hot"
    frame.to_csv(table, index=False)
    with pytest.raises(InputError, match="row 24002, column 'heat'"):
        predict(table_model, table, output)
    with pytest.raises(InputError, match="is the input"):
        predict(table_model, table, table)
    assert (len(rows(output)), sorted(tmp_path.iterdir())) == (25_000, [output, table])


def test_a_served_model_reads_images_in_every_form_but_a_path_as_text(teacher, tmp_path):
    model, folder = Predictor.load(teacher), Path(save_folders(tmp_path, *shapes(12, 4)))
    expected, files = model.predict(folder)["label"].tolist(), sorted(folder.glob("*/*.png"))
    encoded = [base64.encodebytes(file.read_bytes()).decode() for file in files]
    pictures = [Image.open(file) for file in files]
    for given in (files, pictures, np.stack(pictures), np.array(encoded), pd.DataFrame({"image": encoded})):
        found = Served(model).predict(given)
        assert (found["label"].tolist(), found["id"].tolist()) == (expected, list(map(str, range(12))))
    with pytest.raises(InputError, match="not an image in base64"):
        Served(model).predict([str(files[0])])
