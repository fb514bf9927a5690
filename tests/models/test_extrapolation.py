"""A regression whose target lies outside its source: its floor, its trend and its intervals."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import toys
from shiftune_models import InputError, Predictor, evaluate, export, train
from shiftune_models.configuration.config import DataConfig
from shiftune_models.data.splits import with_floor
from shiftune_models.inputs.opening import open_domains
from shiftune_models.tasks.regression.reading import pile_up_at_zero

TRUTHS = {
    "line": lambda x: 2 * x[:, 0] + x[:, 1],
    "line beside a wave": lambda x: 2 * x[:, 0] + 2 * np.sin(2 * x[:, 1]),
    "root": lambda x: 6 * np.sqrt(x[:, 0]) + x[:, 1],
    "square": lambda x: 0.2 * x[:, 0] ** 2 + x[:, 1],
    "product": lambda x: x[:, 0] * (2 + 0.5 * x[:, 1]),
    "ceiling": lambda x: 15 * np.tanh(x[:, 0] / 3) + x[:, 1],
    "wave": lambda x: 5 * np.sin(x[:, 0]) + x[:, 1],
}


def plant(truth, low, seed, high=None, offset=0.0):
    random = np.random.default_rng(seed)
    x = np.column_stack([random.uniform(low, high or low + 10, 600), random.normal(size=600)])
    return x.astype(np.float32), offset + TRUTHS[truth](x) + random.normal(0, 0.5, 600)


def config_of(folder, source, target, method="trees", floor=None, extrapolates=True, **params):
    places = {
        "source": toys.save(folder / "old.npz", *source),
        "target": toys.save(folder / "new.npz", target),
    }
    config = toys.drafted(method, places, view="plain", **params)
    return replace(
        config,
        data=replace(config.data, label_floor=floor),
        train=replace(config.train, extrapolates=extrapolates),
    )


@pytest.mark.parametrize(
    ("truth", "most"),
    [
        ("line", 0.8),
        ("line beside a wave", 1),
        ("root", 1.5),
        ("square", 1.5),
        ("product", 1.5),
        ("ceiling", 1),
    ],
)
def test_trees_follow_the_truth_beyond_the_source(truth, most, tmp_path):
    target = plant(truth, 8, 1)
    measured = evaluate(train(config_of(tmp_path, plant(truth, 0, 0), target[0])), target)
    assert measured.rmse < most
    assert measured.coverage > 0.85


@pytest.mark.parametrize(("low", "high"), [(-9, 1), (-10, 20), (30, 40)])
def test_a_line_is_followed_on_either_side_and_far_out(low, high, tmp_path):
    target = plant("line", low, 1, high)
    assert evaluate(train(config_of(tmp_path, plant("line", 0, 0), target[0])), target).rmse < 1


@pytest.mark.parametrize(
    ("low", "high", "method"), [(-10, 0, "trees"), (10, 15, "trees"), (10, 15, "forest")]
)
def test_counts_are_followed_by_factors_also_when_stored_and_in_onnx(low, high, method, tmp_path):
    def rentals(x):
        return np.exp(3 + 0.25 * x[:, 0] + 0.1 * x[:, 1])

    old, new = plant("line", 0, 0)[0], plant("line", low, 1, high)[0]
    counts = np.random.default_rng(0).poisson(rentals(old))
    train(config_of(tmp_path, (old, counts), new, method), tmp_path / "model")
    model = Predictor.load(tmp_path / "model")
    found = model.predict(new)["value"]
    assert np.abs(np.log(found / rentals(new))).mean() < 0.15
    session = onnxruntime.InferenceSession(export(model, tmp_path / "m.onnx"))
    assert np.allclose(session.run(["value"], {"vectors": new})[0], found, rtol=1e-4, atol=1e-3)


def test_extra_trees_stand_on_a_line_that_is_flat_where_nothing_has_checked_it(tmp_path):
    old, new = np.random.default_rng(0).uniform(size=(2, 600, 8)).astype(np.float32)
    model = train(config_of(tmp_path, (old, old.sum(axis=1)), new, "forest", extrapolates=False, trees=20))
    assert evaluate(model, (new, new.sum(axis=1))).r2 > 0.99  # Extra trees alone reach about 0.85.
    near, far = model.predict(np.array([[1] * 8, [9] * 8], np.float32))["value"]
    assert near == pytest.approx(8, abs=0.2) and far == near


def test_a_line_is_followed_among_hundreds_of_columns(tmp_path):
    def wide(low, seed):
        x, labels = plant("line", low, seed)
        return np.hstack([x, np.random.default_rng(seed).random((600, 280), np.float32) < 0.1]), labels

    target = wide(12, 1)
    assert evaluate(train(config_of(tmp_path, wide(0, 0), target[0])), target).rmse < 1.5


def test_a_trend_that_the_edge_belies_is_not_followed_and_the_intervals_widen(tmp_path):
    target = plant("wave", 8, 1)
    model = train(config_of(tmp_path, plant("wave", 0, 0), target[0]))
    assert model.model.trend is None
    found = model.predict(np.array([[9, 0], [18, 0]], np.float32))
    inside, outside = found["high"] - found["low"]
    assert outside > 2 * inside
    assert evaluate(model, target).coverage > 0.8


def test_nothing_changes_for_a_target_inside_the_source(tmp_path):
    config = config_of(tmp_path, plant("line", 0, 0), plant("line", 0, 1)[0])
    without = replace(config, train=replace(config.train, extrapolates=False))
    assert train(config).model.weights() == train(without).model.weights()


@pytest.mark.parametrize(("level", "offset", "has_trend"), [(3, 0, True), (0, 3, False)])
def test_a_move_of_all_sensors_is_followed_and_an_offset_in_one_is_not(level, offset, has_trend, tmp_path):
    random = np.random.default_rng(0)

    def sensors(level, offset):
        true = random.normal(level, 1, 600)
        x = true[:, None] + random.normal(0, 0.15, (600, 3)) + [offset, 0, 0]
        return x.astype(np.float32), 3 * true + random.normal(0, 0.5, 600)

    model = train(config_of(tmp_path, sensors(0, 0), sensors(level, offset)[0]))
    assert (model.model.trend is not None) == has_trend


def test_a_wild_value_gives_no_wild_answer(tmp_path):
    model = train(config_of(tmp_path, plant("line", 0, 0), plant("line", 8, 1)[0]))
    assert model.predict(np.array([[5000, 0]], np.float32))["value"].item() < 100


@pytest.mark.parametrize(
    ("truth", "method"), [("root", "trees"), ("product", "trees"), ("wave", "forest"), ("line", "linear")]
)
def test_the_stored_model_and_onnx_give_the_same_answers(truth, method, tmp_path):
    x, _ = plant(truth, 8, 1)
    model = train(config_of(tmp_path, plant(truth, 0, 0), x, method), tmp_path / "model")
    found, names = model.predict(x), ["value", "low", "high"]
    assert found.equals(Predictor.load(tmp_path / "model").predict(x))
    answers = onnxruntime.InferenceSession(export(model, tmp_path / "m.onnx")).run(names, {"vectors": x})
    assert np.allclose(np.column_stack(answers), found[names], atol=1e-3)
    # Earlier releases refuse this version, and so cannot answer without the trend.
    assert json.loads((tmp_path / "model" / "model.json").read_text())["config"]["version"] == 3


@pytest.mark.parametrize(
    ("draw", "has_floor"),
    [
        (lambda x: x.exponential(5, 500), True),
        (lambda x: x.poisson(3, 500), True),
        (lambda x: x.normal(1, 1, 500).clip(0), True),
        (lambda x: x.lognormal(0, 1.2, 500), True),
        (lambda x: x.uniform(0, 30, 500), False),
        (lambda x: x.uniform(0, 30, 20), False),
        (lambda x: x.normal(20, 4, 500), False),
        (lambda x: np.append(x.normal(280, 5, 500), 1e6), False),
        (lambda x: x.exponential(5, 500) - 0.5, False),
    ],
)
def test_only_labels_that_pile_up_at_zero_show_a_floor(draw, has_floor):
    assert pile_up_at_zero(draw(np.random.default_rng(0))) == has_floor


@pytest.mark.parametrize(("method", "params"), [("linear", {}), ("trees", {"link": "log"})])
@pytest.mark.parametrize("low", [0, -15])
def test_celsius_and_kelvin_give_the_same_answers(method, params, low, tmp_path):
    x, _ = plant("line", low, 1)
    celsius, kelvin = (
        train(config_of(tmp_path, plant("line", 0, 0, offset=offset), x, method, **params)).predict(x)
        for offset in (5, 278.15)
    )
    names = ["value", "low", "high"]
    assert np.allclose(celsius[names] + 273.15, kelvin[names], atol=1e-3)
    assert (celsius["value"].min() < -20) == bool(low)


@pytest.mark.parametrize("floor", [0.0, -10.0])
def test_a_floor_holds_in_predictions_onnx_and_the_coverage(floor, tmp_path):
    x, truth = plant("line", -15, 1, offset=5)
    model = train(config_of(tmp_path, plant("line", 0, 0, offset=5), x, "linear", floor))
    found = model.predict(x)
    assert found["value"].min() == pytest.approx(floor, abs=1e-4)
    assert found["low"].min() == floor
    session = onnxruntime.InferenceSession(export(model, tmp_path / "m.onnx"))
    assert session.run(["low"], {"vectors": x})[0].min() == floor
    covered = (found["low"] <= truth) & (truth <= found["high"])
    assert evaluate(model, (x, truth)).coverage == pytest.approx(covered.mean())


def test_a_model_that_was_stored_without_the_field_keeps_its_floor(tmp_path):
    x, _ = plant("line", -15, 1)
    train(config_of(tmp_path, plant("line", 0, 0, offset=5), x, "linear", 0.0, False), tmp_path / "model")
    description = json.loads((tmp_path / "model" / "model.json").read_text())
    del description["floor"]
    (tmp_path / "model" / "model.json").write_text(json.dumps(description))
    assert Predictor.load(tmp_path / "model").predict(x)["low"].min() == 0


def test_the_floor_is_the_stated_one_or_a_stored_searchs_or_the_labels_own(tmp_path):
    x, counts = plant("line", 0, 0)[0], np.random.default_rng(0).exponential(5, 600)

    def floor(labels, stated="auto", earlier="auto", **others):
        opened = open_domains(DataConfig(toys.save(tmp_path / "old.npz", x, labels), **others))
        return with_floor(opened, opened.data, stated, earlier).label_floor

    assert floor(counts) == 0
    assert floor(counts, "none") is None
    assert floor(counts, target_validation=toys.save(tmp_path / "few.npz", x, counts - 3)) is None
    assert floor(counts + 20) is None
    assert floor(counts + 20, earlier=0.0) == 0
    assert floor(counts + 20, 15.0) == 15
    with pytest.raises(InputError, match=r"below data\.label_floor, 25"):
        floor(counts + 20, 25.0)
    with pytest.raises(InputError, match="Classes have no floor"):
        floor(np.arange(600) % 2, 0.0)
