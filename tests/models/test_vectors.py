"""An array's numbers reach every learner whole, whatever their unit or level."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from shiftune_models import train
from shiftune_models.configuration.config import Config, DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.errors import InputError
from shiftune_models.inference.exporting import export
from shiftune_models.inference.prediction_files import predict
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs.memory import save_data
from shiftune_models.inputs.opening import open_samples
from shiftune_models.serving import Served

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(0, 2, 200)
X = np.column_stack([2 * Y - 1 + RANDOM.normal(0, 0.2, 200), RANDOM.normal(0, 1, 200)])
SCALES = [(1e7, 0.2), (0, 1e-13), (1, 1e-9), (0, 1e-60), (0, 1e45)]


def trained(method, x, y, output=None, task=None):
    config = Config(method, DataConfig(task=task), ModelConfig("mlp", (2,)), TrainConfig(60, batch_size=16))
    return train(config, output, source=(x, y), target=x)


@pytest.mark.parametrize(("level", "unit"), SCALES)
@pytest.mark.parametrize("method", ["linear", "source_only"])
def test_a_column_is_learnt_and_shipped_at_any_level_and_in_any_unit(method, level, unit, tmp_path):
    x = X * [unit, 1] + [level, 0]
    trained(method, x, Y, tmp_path / "model")
    model = Predictor.load(tmp_path / "model")
    expected = model.probabilities(x)
    assert (expected.argmax(axis=1) == Y).mean() > 0.98
    assert np.allclose(Served(model).predict(pd.DataFrame(x[:1].tolist()))["confidence"], expected[0].max())
    if method == "linear":
        session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
        assert np.allclose(session.run(["probabilities"], {"vectors": x})[0], expected, atol=1e-5)


def test_ordinary_columns_are_read_as_they_are(tmp_path):
    x = X * [1e-4, 300] + [0, 2020]
    model = trained("linear", x, Y).config.model
    (encoded,) = open_samples(save_data(x, "input", tmp_path), "input").chunks(model)
    assert encoded.tobytes() == x.astype(np.float32).tobytes()


def test_a_value_that_float32_cannot_hold_is_refused_by_its_row():
    with pytest.raises(InputError, match="far off the scale of the training data in row 1"):
        trained("linear", X * 1e-13, Y).predict(np.array([[0, 0], [0, 2e29]]))


@pytest.mark.parametrize(("level", "unit"), SCALES[:3])
@pytest.mark.parametrize("method", ["linear", "trees"])
def test_labels_keep_their_digits_in_every_output(method, level, unit, tmp_path):
    model = trained(method, X, level + unit * X[:, 1], task="regression")
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    written = pd.read_csv(predict(model, X, tmp_path / "values.csv"), dtype=str)
    exported = session.run(["value"], {"vectors": X.astype(np.float32)})[0]
    values = (model.predict(X)["value"] - level) / unit
    assert np.sqrt(np.mean(np.square(values - X[:, 1]))) < 0.3
    for found in (written["value"].astype(float), exported):
        assert np.allclose((found - level) / unit, values, atol=1e-3)
    assert len(set(model.task.labels.strata)) == 5
    assert model.task.labels.read(model.task.labels.write(0.123), "a file") == pytest.approx(0.123, abs=1e-4)
