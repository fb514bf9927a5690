"""A table's model predicts without the libraries that trained it, and gives their answers."""

import subprocess
import sys
from dataclasses import replace

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.covariance import oas
from sklearn.tree import DecisionTreeRegressor

from shiftune_models import InputError, Predictor, train
from shiftune_models.configuration.config import Member
from shiftune_models.inference.boosted import TreeHead
from shiftune_models.inference.dense_model import DenseModel
from shiftune_models.inference.models import load_model
from shiftune_models.io.onnx_nodes import Nodes
from shiftune_models.training.simple.heads import Rows, fit_forest
from shiftune_models.validation.dependence import _blocks
from shiftune_models.validation.profile import _shrunk_covariance
from toys import amounts, blobs, drafted, readings, trained, write_domains, write_tables

MEMBERS = (
    Member(0, 0.3, "trees", {"rounds": 10}, 0),
    Member(1, 0.3, "forest", {"trees": 5, "view": "coral"}, 0),
    Member(2, 0.2, "linear", {}, 0),
    Member(3, 0.2, "dann", {}, 0),
)
USES = """
import sys
import pandas as pd
import shiftune
from shiftune.cli import app
from shiftune_models.serving import _load_pyfunc

model, data, output = sys.argv[1:]
for words in (["predict", "-o", output], ["drift"], ["drift", "--reference", data], ["evaluate", "--json"]):
    app([words[0], model, data, *words[1:]], standalone_mode=False)
shiftune.Predictor.load(model, "cpu").predict(pd.read_csv(data))
_load_pyfunc(model).predict(pd.read_csv(data).head(1))
print(*sys.modules)
shiftune.export(model, f"{output}.onnx")
assert "torch" not in sys.modules
"""


def prices(count, seed, shifted=False, share=None):
    x, y = amounts(count, seed, shifted)
    return pd.DataFrame(x).add_prefix("x").assign(kind=np.where(x[:, 0] > 0, "a", "b"), label=y)


@pytest.fixture(scope="module", params=["classes", "numbers", "refit"])
def ensemble(request, tmp_path_factory):
    """Its folder, and a file of labelled rows."""
    folder = tmp_path_factory.mktemp(request.param)
    places = write_tables(folder, make=prices if request.param == "numbers" else readings)
    config = replace(drafted("ensemble", places), members=MEMBERS)
    model = train(config, folder / "model", target_train=places["test"] if request.param == "refit" else None)
    assert model.model.name == ("refit" if request.param == "refit" else "ensemble")
    return folder / "model", places["target"]


def test_using_a_tables_model_imports_no_library_that_trains_or_tracks(ensemble, tmp_path):
    command = [sys.executable, "-c", USES, *map(str, ensemble), str(tmp_path / "found.csv")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    heavy = {"torch", "sklearn", "lightgbm", "scipy.sparse", "scipy.stats", "mlflow", "ray", "optuna", "onnx"}
    assert heavy & {*done.stdout.split()} == set()
    assert len(pd.read_csv(tmp_path / "found.csv")) == 300


def test_a_row_has_one_answer_alone_among_few_among_many_and_in_a_file(ensemble):
    model, table = Predictor.load(ensemble[0]), pd.read_csv(ensemble[1])
    expected = model.probabilities(ensemble[1])
    assert np.array_equal(model.probabilities(table), expected)
    for size in (1, 7, 20, 40):
        found = np.concatenate([model.probabilities(table[n : n + size]) for n in range(0, 40, size)])
        assert found == pytest.approx(expected[: len(found)], abs=1e-5)


@pytest.mark.parametrize("count", [3, 300])
def test_a_frame_is_read_as_it_is_once_saved_whatever_its_types(count, tmp_path):
    places = write_tables(tmp_path)
    model = train(drafted("linear", places))
    table = pd.read_csv(places["test"]).head(count)
    table.loc[1, ["load", "line"]] = np.nan
    table.to_parquet(tmp_path / "saved.parquet")
    expected = model.probabilities(tmp_path / "saved.parquet")
    variants = [
        table.astype(object),
        table.convert_dtypes(),
        table.convert_dtypes(dtype_backend="pyarrow"),
        table.astype({"line": "category", "heat": "category"}),
        table.astype({"heat": str}).assign(line=" " + table["line"].str.upper(), when=pd.Timestamp(0)),
        table.rename(columns={"Speed rpm": " speed_rpm"}).set_index("line").iloc[:, ::-1],
    ]
    for variant in variants:
        before = variant.copy()
        assert np.array_equal(model.probabilities(variant), expected)
        pd.testing.assert_frame_equal(variant, before)
    with pytest.raises(InputError, match="the input data, row 3, column 'heat': 'inf' is not a finite"):
        model.predict(table.assign(heat=table["heat"].mask(table.index == 2, np.inf)))
    with pytest.raises(InputError, match="the input data has no rows"):
        model.predict(table[:0])


@pytest.mark.parametrize("leaves", [2, 15, 128, 300])
@pytest.mark.parametrize("classes", [1, 2, 4])
def test_boosted_trees_give_lightgbms_logits(classes, leaves):
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 5)).round(1).astype(np.float32)
    y = x[:, 0] * x[:, 1] + random.normal(size=len(x))
    options = {"num_leaves": leaves, "min_data_in_leaf": 1, "use_missing": False, "verbose": -1}
    options |= {1: {}, 2: {"objective": "binary"}, 4: {"objective": "multiclass", "num_class": 4}}[classes]
    labels = y if classes == 1 else np.digitize(y, [0, 1, 2][: classes - 1])
    booster = lightgbm.train(options | {"num_threads": 1}, lightgbm.Dataset(x, labels), 4)
    head = TreeHead(np.frombuffer(booster.model_to_string().encode(), np.uint8))
    expected = booster.predict(x, raw_score=True, num_threads=1)
    expected = expected if classes > 2 else np.column_stack([0 * expected, expected])
    for count in (0, 1, 31, len(x)):
        assert head.logits(x[:count]) == pytest.approx(expected[:count], abs=1e-12)
    nodes = Nodes("trees")
    nodes.add("Identity", head.to_onnx(nodes, "x"), output="probabilities")
    session = onnxruntime.InferenceSession(nodes.as_model("x", 5).SerializeToString())
    assert session.run(None, {"x": x})[0] == pytest.approx(expected, abs=1e-5)


def test_boosted_trees_without_a_split_give_a_constant_and_damaged_ones_are_refused():
    x = np.arange(100, dtype=np.float32)[:, None]
    options = {"verbose": -1, "num_threads": 1}
    flat, text = (
        lightgbm.train(options, lightgbm.Dataset(x, y), 3).model_to_string() for y in ([7] * 100, x[:, 0])
    )
    assert TreeHead(np.frombuffer(flat.encode(), np.uint8)).logits(x)[:, 1] == pytest.approx([7] * 100)
    for damaged in (text[:900], text.replace("left_child=1", "left_child=0"), text.replace("threshold=", "")):
        assert damaged != text
        with pytest.raises(RuntimeError):
            TreeHead(np.frombuffer(damaged.encode(), np.uint8))


def test_a_forest_of_many_classes_sums_its_sparse_votes():
    x, labels = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32), np.arange(400) % 20
    head = fit_forest(Rows(x, labels, np.ones(400)), 20, seed=0, trees=5, leaf=4)
    expected = head._table[head.trees.leaves(x)].mean(axis=0)
    assert np.exp(head.logits(x)) - 1e-3 == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("make", [blobs, amounts])
@pytest.mark.parametrize(
    ("batch_norm", "input_norm"), [("per_domain", "fixed"), ("joint", "per_image"), ("none", "fixed")]
)
def test_a_dense_network_gives_torchs_answers(make, batch_norm, input_norm, tmp_path):
    config = drafted("dann", write_domains(tmp_path, make), batch_norm=batch_norm, input_norm=input_norm)
    trainer = trained(config, tmp_path)
    weights = trainer.model.weights()
    model = load_model(trainer.config, trainer.task, ("network", weights), torch.device("cpu"))
    assert isinstance(model, DenseModel) and model.weights() == weights
    x = make(700, 5)[0]
    for from_source in (True, False):
        found, expected = (each.infer(x, from_source, True) for each in (model, trainer.network))
        assert found.outputs == pytest.approx(expected.outputs, rel=1e-4, abs=1e-5)
        assert found.features == pytest.approx(expected.features, rel=1e-4, abs=1e-5)
    assert np.array_equal(found.outputs, trainer.model.infer(x).outputs)
    session = onnxruntime.InferenceSession(model.to_onnx("x").SerializeToString())
    assert session.run(None, {"x": x})[0] == pytest.approx(expected.outputs, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("shape", [(200, 1), (200, 6), (5, 30)])
def test_drifts_covariance_and_blocks_are_those_of_scikit_learn(shape):
    values = np.random.default_rng(0).normal(size=shape).cumsum(axis=0)
    assert _shrunk_covariance(values) == pytest.approx(oas(values)[0])
    places = np.arange(len(values))[:, None]
    expected = DecisionTreeRegressor(max_leaf_nodes=4).fit(places, values).apply(places)
    assert np.cumsum([*map(len, _blocks(values, 4))])[:-1].tolist() == [
        *np.flatnonzero(np.diff(expected)) + 1
    ]
