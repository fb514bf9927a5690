"""Regression: telling it from classes, its measures, its intervals and its views."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics

from shiftune_models import evaluate, export, predict, train
from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.inputs.opening import open_domains
from shiftune_models.methods import METHODS
from shiftune_models.tasks import guess_task
from shiftune_models.tasks.base import TypedLabels
from shiftune_models.tasks.regression.reading import read_values
from shiftune_models.tasks.regression.task import Regression
from shiftune_models.training.simple.views import Viewer
from shiftune_models.validation.shift import is_miscalibrated, measure_overlap
from toys import GRADIENT_METHODS, amounts, drafted

RANDOM = np.random.default_rng(0)
NUMBERS = {
    "prices": RANDOM.lognormal(5, 1, 500).round(2),
    "rentals": RANDOM.exponential(150, 3000).astype(int),
    "visits": RANDOM.poisson(12, 3000),
    "ages": RANDOM.normal(45, 12, 1000).astype(int),
    "capped cycles": RANDOM.integers(0, 150, 3000).clip(max=90),
    "even counts": RANDOM.integers(0, 300, 5000),
    "rounded prices": 1000 * RANDOM.integers(100, 400, 600),
}
CLASSES = {
    "digits": np.arange(1000) % 10,
    "stars": RANDOM.integers(2, 11, 500) / 2,
    "a hundred": RANDOM.integers(0, 100, 5000),
    "skewed": np.repeat(np.arange(31), RANDOM.permutation(np.geomspace(5, 400, 31).astype(int))),
    "faults": np.repeat(np.arange(22), [2000] + [100] * 21),
    "codes": RANDOM.choice(RANDOM.integers(1000, 9999, 40), 2000),
}


@pytest.mark.parametrize("name", [*NUMBERS, *CLASSES])
def test_amounts_are_told_from_numbered_classes(name):
    typed = TypedLabels([*map(str, (NUMBERS | CLASSES)[name])], Path(), "table")
    assert guess_task(typed) == ("regression" if name in NUMBERS else None)


def test_hundreds_of_numbered_classes_stay_classes_outside_a_table():
    for form in ("names", "integers", "cells"):
        assert guess_task(TypedLabels([*map(str, RANDOM.integers(0, 345, 20_000))], Path(), form)) is None


def tables(folder, change=lambda table: table, **writing):
    x, y = amounts(300, 0)
    table = pd.DataFrame(x.astype(float).round(3), columns=[*"abcd"]).assign(price=(y / 1000 - 8).round(2))
    change(table).to_csv(folder / "source.csv", index=False, **writing)
    table.drop(columns="price").to_csv(folder / "target.csv", index=False)
    return {role: folder / f"{role}.csv" for role in ("source", "target")}


def test_the_label_is_found_and_read_as_people_type_it(tmp_path):
    expected = train(drafted("linear", tables(tmp_path))).model.weights()
    euros = {"change": lambda x: x.assign(price=[f"{own} €" for own in x["price"]])}
    for writing in ({"sep": ";", "decimal": ","}, euros):
        assert train(drafted("linear", tables(tmp_path, **writing))).model.weights() == expected


def test_text_in_a_numeric_label_is_refused_by_its_row(tmp_path):
    places = tables(tmp_path, lambda x: x.assign(price=x["price"].astype(str).mask(x.index == 4, "about 5")))
    with pytest.raises(InputError, match=r"row 6: the label 'about 5' is not a number"):
        train(drafted("linear", places))


def test_a_row_without_a_label_is_left_out(tmp_path):
    places = tables(tmp_path, lambda x: x.assign(price=x["price"].astype(str).mask(x.index < 4, "n/a")))
    opened = open_domains(DataConfig(*map(str, places.values())))
    assert (opened.data.task, len(opened["source"].ids)) == ("regression", 296)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e9])
def test_measures_files_and_onnx_agree_on_any_scale(scale, tmp_path, vectors):
    (x, y), (test, truth) = amounts(500, 0), amounts(200, 1)
    np.savez(place := tmp_path / "x.npz", x=x, y=y * scale + 0.1 * scale)
    model = train(drafted("trees", {"source": place, "target": place}, view="plain", link="log"))
    found, truth = model.predict(test), truth * scale
    measured = evaluate(model, (test, truth))
    assert measured.accuracy is None and measured.r2 > 0.85
    assert measured.r2 == pytest.approx(metrics.r2_score(truth, found["value"]))
    assert measured.rmse / metrics.root_mean_squared_error(truth, found["value"]) == pytest.approx(1)
    assert measured.mae / metrics.mean_absolute_error(truth, found["value"]) == pytest.approx(1)
    assert measured.coverage == pytest.approx(pd.Series(truth).between(found["low"], found["high"]).mean())
    written = pd.read_csv(predict(model, test, tmp_path / "p.csv"))
    answers = onnxruntime.InferenceSession(export(model, tmp_path / "m.onnx")).run(
        ["value", "low", "high"], {"vectors": test}
    )
    for name, answer in zip(("value", "low", "high"), answers, strict=True):
        assert np.allclose(written[name], found[name], 1e-5, 0) and np.allclose(answer, found[name], 1e-3, 0)


@pytest.mark.parametrize(
    "method", [x for x in GRADIENT_METHODS if METHODS[x].needs_source and not METHODS[x].tasks]
)
def test_each_method_that_needs_no_classes_learns_it(method, amounts):
    model = train(drafted(method, amounts, steps=200, batch_norm="joint", dropout=0.0, optimizer="adamw"))
    assert evaluate(model, amounts["test"]).r2 > 0.6


def test_without_a_shift_the_factor_is_the_conformal_quantile():
    outputs = np.column_stack([RANDOM.normal(size=99), RANDOM.uniform(1, 2, 99)])
    ratios = np.sort(np.abs((labels := RANDOM.normal(size=99)) - outputs[:, 0]) / outputs[:, 1])
    assert Regression.calibration.fit(outputs, labels, None) == pytest.approx(ratios[89], rel=1e-3)


def test_weights_keep_the_coverage_where_the_target_is_noisier():
    source, target = RANDOM.normal(0, 1, (1000, 1)), RANDOM.normal(1, 0.8, (4000, 1))
    labels, truth = (RANDOM.normal(0, np.exp(x[:, 0])) for x in (source, target))
    outputs, overlap = (
        np.tile([0.0, 1.0], (1000, 1)),
        replace(measure_overlap(source, target), allowance=1),
    )
    plain, weighted = (
        np.mean(abs(truth) <= Regression.calibration.fit(outputs, labels, None, outputs, x))
        for x in (None, overlap)
    )
    assert plain < 0.8 and weighted == pytest.approx(0.9, abs=0.04)


def test_a_model_trained_outside_a_search_has_intervals_that_hold(amounts):
    measured = evaluate(train(drafted("linear", amounts, view="plain")), amounts["test"])
    assert measured.coverage >= 0.85


def sensors(count, level=0.0):
    """Four readings of one quantity."""
    return RANDOM.normal(level, 1, (count, 1)) * [1, 2, -1, 3] + RANDOM.normal(0, 0.2, (count, 4))


def test_an_offset_in_a_sensor_is_told_from_a_real_change():
    source = sensors(400)
    assert is_miscalibrated(source, sensors(400) * [1, 1.2, 1, 1] + [1, 0, 0.5, 0])
    assert not is_miscalibrated(source, sensors(400, level=1.5)) and not is_miscalibrated(
        source, sensors(400)
    )


def test_conditions_that_the_source_held_still_are_taken_out_of_the_target():
    """The last column is a setting too, but has noise, and is not the other's linear effect."""
    source, plain = (
        np.column_stack([sensors(300), np.full(300, 20.0), RANDOM.normal(0, 0.001, 300)]),
        sensors(3000),
    )
    heat = RANDOM.choice([20.0, 50.0, 90.0], (3000, 1))
    viewer = Viewer(source, np.hstack([plain + (heat - 20) * [1, 0, -2, 3], heat, heat == 50]), False)
    expected = viewer.plain(np.column_stack([plain, np.zeros((3000, 2))])) * [1, 1, 1, 1, 0, 0]
    assert np.allclose(viewer.adjusted()(viewer.target), expected, atol=0.1)
    assert np.allclose(viewer.adjusted()(source)[:, :4], viewer.plain(source)[:, :4])


def test_each_file_of_a_list_has_its_own_decimal_mark(tmp_path):
    table = pd.DataFrame({"a": RANDOM.normal(size=50).round(2), "label": RANDOM.uniform(1, 5, 50)})
    table.to_csv(tmp_path / "a.csv", index=False)
    table.assign(label=[f"{x:.3f}".replace(".", ",") for x in table["label"]]).to_csv(
        tmp_path / "b.csv", index=False, sep=";", decimal=","
    )
    opened = open_domains(DataConfig((str(tmp_path / "a.csv"), str(tmp_path / "b.csv"))))
    values, _ = read_values(opened["source"].typed_labels())
    assert np.allclose(values, np.tile(table["label"], 2), atol=1e-3)
    table.assign(a=["x", "y"] * 25).to_csv(
        tmp_path / "b.csv", index=False, sep=";", decimal=",", float_format="%.3f"
    )
    with pytest.raises(InputError, match="has a comma that may mean either"):
        open_domains(DataConfig(str(tmp_path / "b.csv"), decimal=""))


def test_labels_in_another_unit_are_refused(tmp_path):
    model = train(
        drafted("linear", tables(tmp_path, lambda x: x.assign(price=[f"{own} kg" for own in x["price"]])))
    )
    grams = tables(tmp_path, lambda x: x.assign(price=[f"{1000 * own} g" for own in x["price"]]))
    with pytest.raises(InputError, match="is not a number in kg"):
        evaluate(model, grams["source"])


def test_a_coordinate_named_y_is_no_label(tmp_path):
    for place in (places := tables(tmp_path)).values():
        pd.read_csv(place).rename(columns={"a": "y"}).to_csv(place, index=False)
    assert drafted("linear", places).data.label_column == "price"
    pd.read_csv(places["source"]).assign(price=["low", "high"] * 150).to_csv(places["source"], index=False)
    assert drafted("linear", places).data.label_column == "price"
