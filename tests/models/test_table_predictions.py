"""A table's rows get the same answers from `predict`, ONNX and the served model, in any batch."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from column_toys import DAYS, FRAME, domains
from shiftune_models import train
from shiftune_models.inference.exporting import export
from shiftune_models.inference.prediction_files import predict
from shiftune_models.io.sheets import read_sheet
from shiftune_models.serving import Served


def test_no_row_of_a_small_batch_is_taken_for_a_total_or_sways_another(tmp_path):
    frame = FRAME.assign(line=np.resize(["Poor", "Average", "New York"], 200), side=["u", "v"] * 100)
    model = train(domains(tmp_path, frame)[0])
    batch = frame[:4].assign(line=["Poor", "New York", "Poor", "Average"], side=["u", "v", "u", ""])
    sums = frame[:4].assign(**dict.fromkeys(frame.select_dtypes("number"), (0, 0, 1, 1)))
    for rows in (batch, sums):
        alone = np.concatenate([model.probabilities(rows[n : n + 1]) for n in range(4)])
        assert np.allclose(model.probabilities(rows), alone, atol=1e-6)
    typed = frame[:1].assign(heat="1.113", unused="1,2")
    assert np.array_equal(model.probabilities(typed), model.probabilities(frame[:1].assign(heat=1.113)))


def test_what_predict_writes_is_read_back_and_parquet_holds_it_exactly(tmp_path):
    frame = FRAME.replace({"=bad": "+ve", "-1": "-ve"})
    model = train(domains(tmp_path, frame)[0])
    expected = model.predict(frame)
    written = predict(model, frame, tmp_path / "p.csv")
    assert set(pd.read_csv(written)["label"]) == {"'+ve", "'-ve"}
    assert read_sheet(written).column("label").tolist() == expected["label"].tolist()
    pd.testing.assert_frame_equal(pd.read_parquet(predict(model, frame, tmp_path / "p.parquet")), expected)


def test_an_answer_keeps_the_frames_index(table_model):
    frame = FRAME.sample(frac=0.5, random_state=0)
    for predictor in (table_model, Served(table_model)):
        assert (frame.assign(guess=predictor.predict(frame)["label"]).eval("guess == label")).mean() > 0.9
    totalled = pd.concat([frame, frame.sum(numeric_only=True).to_frame("Total").T])
    assert table_model.predict(totalled).index.tolist() == frame.index.tolist()


@pytest.fixture(scope="module")
def three_ways(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    frame = FRAME.assign(worn=np.where(DAYS % 2, "Yes", "No"), code=["01", "02"] * 100)
    model = train(domains(folder, frame.assign(heat=frame["heat"].map("{} °C".format)))[0])
    return frame.drop(columns="label"), model, onnxruntime.InferenceSession(export(model, folder / "m.onnx"))


@settings(max_examples=25)
@given(st.lists(st.integers(0, 199), min_size=1, max_size=12), st.randoms(use_true_random=True))
def test_predict_onnx_and_the_served_model_agree_whatever_the_batch(three_ways, rows, random):
    frame, model, session = three_ways
    expected, batch = model.probabilities(frame)[rows], frame.iloc[rows]
    spellings = {"Yes": ["true", "1", "YES "], "No": ["False", "0.0"], "01": ["1", "01"], "North": ["north"]}
    for name in ("worn", "code", "line"):
        batch = batch.assign(**{name: [random.choice(spellings.get(x, [x])) for x in batch[name]]})
    assert np.allclose(model.probabilities(batch), expected, atol=1e-5)
    assert np.allclose(Served(model).predict(batch)["confidence"], expected.max(axis=1), atol=1e-5)
    found = session.run(["probabilities"], {x.name: batch[x.name].to_numpy() for x in session.get_inputs()})[
        0
    ]
    assert np.allclose(found, expected, atol=1e-5)
