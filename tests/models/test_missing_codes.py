"""A code such as -9999 is a gap wherever it turns up, and no real value is taken for one."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from shiftune_models import train
from shiftune_models.configuration.config import Config, DataConfig, TrainConfig
from shiftune_models.configuration.model import MissingCodes
from shiftune_models.data.missing_codes import find_codes, is_code
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.inference.evaluation import evaluate
from shiftune_models.inference.exporting import export
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs.base import ModelChoices
from shiftune_models.inputs.memory import save_data
from shiftune_models.inputs.networks import choose_model
from shiftune_models.inputs.opening import open_domains
from shiftune_models.serving import Served
from shiftune_models.training.preparation import prepare_data

RANDOM = np.random.default_rng(0)
HEAT = RANDOM.normal(20, 1, 300).round(3)
LOAD = RANDOM.normal(500, 50, 300).round(1)
PUMPS = pd.DataFrame({"heat": HEAT, "load": LOAD, "label": np.where(HEAT + LOAD / 50 > 30, "hot", "cool")})
AMOUNTS = PUMPS.assign(label=(2 * HEAT + LOAD / 50).round(3))
EVERY_TENTH = np.arange(300) % 10 == 0


def prepared(folder, source, target, **keys):
    """Return a config for a linear model, as a search would make it, and the hashes of its data."""
    given = {"source": source, "target": target}
    places = {role: str(save_data(own, role, folder)) for role, own in given.items()}
    opened = open_domains(DataConfig(**places, **keys))
    model = choose_model(ModelChoices(), opened, opened.data)
    data, model, _ = prepare_data(opened, opened.data, model, ArrayStore(folder / "store"))
    return Config("linear", opened.data, model, TrainConfig(10), {"view": "plain"}), data.hashes()


def with_heat(value, frame=PUMPS):
    return frame.assign(heat=np.where(EVERY_TENTH, value, HEAT))


@pytest.mark.parametrize(
    ("real", "codes"),
    [
        *((HEAT, [code]) for code in (-9999, -999, 9999, 99999, -99.9, -200, 1e30, 9.96921e36, 65535, -1)),
        (HEAT, [-9999, -999, 999.9]),
        (HEAT, [-9.99e33, -5555]),
        (HEAT, [-273.15, 9990]),
        (np.linspace(0, 1, 300), [-1]),
        (HEAT, [float(np.float32(-999.9))]),
        (RANDOM.integers(18, 90, 300), [-1]),
        (RANDOM.integers(0, 2000, 300), [-1]),
        (RANDOM.lognormal(10, 1, 300), [-1]),
        (RANDOM.integers(1, 6, 300), [-9, -8, 99]),
        (RANDOM.integers(0, 2, 300), [-9999]),
        (RANDOM.integers(0, 360, 300), [999]),
        (RANDOM.normal(0, 1000, 300), [-9999]),
        (RANDOM.normal(10, 10, 300), [-99.9]),
        (RANDOM.normal(1e9, 0.2, 300), [-9999]),
        (RANDOM.normal(0, 1e-13, 300), [-999]),
    ],
)
def test_codes_that_recur_far_from_the_rest_are_found(real, codes):
    values = np.concatenate([real, np.repeat(codes, 20)])
    found = find_codes(values)
    assert found.values == tuple(sorted(codes))
    assert is_code(values, found).tolist() == [False] * 300 + [True] * 20 * len(codes)


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(np.where(EVERY_TENTH, RANDOM.integers(500, 600, 300), 0), id="sparse_counts"),
        pytest.param(np.where(EVERY_TENTH, 0, LOAD), id="switched_off"),
        pytest.param(RANDOM.normal(800, 200, 300).round().clip(max=999), id="capped"),
        pytest.param(RANDOM.normal(0, 20000, 300).round().clip(-32768, 32767), id="saturated"),
        pytest.param(np.r_[[0] * 300, RANDOM.lognormal(8.5, 0.7, 40).round(), [99999] * 5], id="top_coded"),
        pytest.param(np.r_[[0] * 300, np.linspace(1000, 30000, 30), [99999] * 5], id="rare_gains"),
        pytest.param(RANDOM.integers(-1, 35, 300), id="whole_degrees"),
        pytest.param(RANDOM.integers(-1, 2, 300), id="signs"),
        pytest.param(RANDOM.choice([-1, 1], 300), id="two_signs"),
        pytest.param(RANDOM.choice([0, 255], 300), id="pixels"),
        pytest.param(RANDOM.choice([149, 199, 249, 299, 349, 999], 300), id="prices"),
        pytest.param(np.where(EVERY_TENTH, -1, RANDOM.normal(0, 0.05, 300)), id="total_loss"),
        pytest.param(np.r_[RANDOM.normal(1013, 2, 300).round(), [999] * 3], id="low_pressure"),
        pytest.param(RANDOM.lognormal(60, 5, 300), id="huge"),
    ],
)
def test_real_values_are_no_codes(values):
    assert not is_code(values, find_codes(values)).any()


@pytest.mark.parametrize("code", [-9999, 9.96921e36])
def test_a_code_in_either_domain_is_encoded_like_an_empty_cell(code, tmp_path, caplog):
    coded, empty = with_heat(code), with_heat(np.nan)
    assert prepared(tmp_path, coded, PUMPS)[1] == prepared(tmp_path, empty, PUMPS)[1]
    assert prepared(tmp_path, PUMPS, coded)[1] == prepared(tmp_path, PUMPS, empty)[1]
    assert caplog.text.count(f"{code} in column 'heat'") == 2


def test_the_target_can_show_that_a_value_is_real(tmp_path):
    wide = PUMPS.assign(heat=np.arange(300) % 150 * 3.0 - 200)
    column = prepared(tmp_path, PUMPS, wide)[0].model.columns[0]
    assert not is_code(wide["heat"].to_numpy(), column.missing).any()


def test_training_without_the_target_keeps_what_the_target_showed(tmp_path):
    config, _ = prepared(tmp_path, PUMPS, with_heat(-7))
    model = train(replace(config, method="source_only", params={}))
    assert model.config.model.columns == config.model.columns
    assert model.config.model.columns[0].missing.values == (-7,)


@pytest.mark.parametrize("source", [PUMPS, with_heat(-7)], ids=["clean", "coded"])
def test_a_code_first_seen_in_one_row_is_a_gap_in_predict_onnx_and_the_served_model(source, tmp_path, caplog):
    train(prepared(tmp_path, source, PUMPS)[0], tmp_path / "model")
    model = Predictor.load(tmp_path / "model")
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    expected = model.probabilities(pd.DataFrame({"heat": [np.nan], "load": 510.0}))
    for code in (-9999, -99.9, -1, 65535, 1e30, *model.config.model.columns[0].missing.values):
        row = pd.DataFrame({"heat": [float(code)], "load": 510.0})
        assert np.array_equal(model.probabilities(row), expected)
        assert Served(model).predict(row)["confidence"][0] == pytest.approx(expected.max())
        found = session.run(["probabilities"], {name: row[name].to_numpy() for name in row})[0]
        assert np.allclose(found, expected, atol=1e-5)
    assert "65535 in column 'heat'" in caplog.text
    assert model.predict(pd.DataFrame({"heat": [-9000, 99], "load": 510}))["label"].tolist() == [
        "cool",
        "hot",
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_code_in_an_array_takes_its_columns_median(dtype, tmp_path, caplog):
    x = with_heat(-99.9)[["heat", "load"]].to_numpy(dtype)
    model = train(prepared(tmp_path, (x, PUMPS["label"].to_numpy()), x)[0])
    assert "-99.9 in column '0'" in caplog.text
    rows = np.array([[-99.9, 510], [1e30, 510], [20.5, -9999], [np.nan, 510]], dtype)
    filled = np.where(np.abs(rows - [20, 500]) < 100, rows, [np.median(HEAT[~EVERY_TENTH]), np.median(LOAD)])
    assert np.allclose(model.probabilities(rows), model.probabilities(filled), atol=1e-4)
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    found = session.run(["probabilities"], {"vectors": rows.astype(np.float32)})[0]
    assert np.allclose(found, model.probabilities(filled), atol=1e-4)


def test_nan_in_an_array_is_a_gap_unless_it_fills_a_column(tmp_path):
    coded, empty = (with_heat(value)[["heat", "load"]].to_numpy() for value in (-9999, np.nan))
    labels = PUMPS["label"].to_numpy()
    assert prepared(tmp_path, (coded, labels), coded)[1] == prepared(tmp_path, (empty, labels), empty)[1]
    with pytest.raises(InputError, match="a gap"):
        prepared(tmp_path, (coded, labels), coded * [np.nan, 1])


def test_a_wide_array_of_clean_columns_is_described_once_and_still_knows_codes(tmp_path):
    x = RANDOM.normal(0, 1, (40, 600))
    model = train(prepared(tmp_path, (x, np.arange(40) % 2), x)[0])
    assert len(model.config.model.array_columns) == 1
    coded, filled = (np.where(np.arange(600) == 7, value, x[:1]) for value in (-9999, np.median(x)))
    assert np.allclose(model.probabilities(coded), model.probabilities(filled))


def test_a_model_that_was_stored_without_codes_takes_them_for_measurements(tmp_path):
    model = train(prepared(tmp_path, PUMPS, PUMPS)[0])
    columns = tuple(replace(column, missing=MissingCodes()) for column in model.config.model.columns)
    old = replace(model, config=replace(model.config, model=replace(model.config.model, columns=columns)))
    row = pd.DataFrame({"heat": [-9999], "load": 600})
    assert (old.predict(row)["label"][0], model.predict(row)["label"][0]) == ("cool", "hot")


def test_codes_can_be_stated_or_denied(tmp_path):
    empty = prepared(tmp_path, with_heat(np.nan), PUMPS)[1]
    assert prepared(tmp_path, with_heat(0), PUMPS, missing_codes={"Heat": [0]})[1] == empty
    assert prepared(tmp_path, with_heat(0), PUMPS, missing_codes={"*": [0]})[1] == empty
    assert prepared(tmp_path, with_heat(-9999), PUMPS, missing_codes={"load": []})[1] == empty
    column = prepared(tmp_path, with_heat(-9999), PUMPS, missing_codes={"*": []})[0].model.columns[0]
    assert column.deviation == pytest.approx(np.std(with_heat(-9999)["heat"]))
    with pytest.raises(InputError, match="no column 'haet'"):
        prepared(tmp_path, PUMPS, PUMPS, missing_codes={"haet": [0]})


@pytest.mark.parametrize(
    ("frame", "code"),
    [(AMOUNTS, -9999), (AMOUNTS, 999.9), (AMOUNTS, -1), (PUMPS.assign(label=np.arange(300) % 3), -9999)],
)
def test_a_row_whose_label_is_a_code_is_unlabelled(frame, code, tmp_path, caplog):
    coded = frame.assign(label=frame["label"].mask(EVERY_TENTH, code))
    config, hashes = prepared(tmp_path, coded, frame)
    assert hashes == prepared(tmp_path, frame[~EVERY_TENTH], frame)[1]
    assert f"the label {code} stands for a missing value, so 30 of 300 rows" in caplog.text
    model = train(config)
    assert evaluate(model, coded[:11]) == evaluate(model, frame[1:10])


@pytest.mark.parametrize("classes", [[-1, 0, 1], [1, 2, 3, 4, 5, 99], [-200, 0, 200], [0, 1, 999]])
def test_classes_may_be_numbered_like_codes(classes, tmp_path):
    frame = PUMPS.assign(label=np.resize(classes, 300))
    for keys in ({}, {"missing_codes": {"*": [0, -1]}}):
        assert sorted(map(int, train(prepared(tmp_path, frame, frame, **keys)[0]).classes)) == classes


def test_a_code_in_a_file_of_labels_is_no_label(tmp_path):
    model = train(prepared(tmp_path, AMOUNTS, AMOUNTS)[0])
    labels = pd.DataFrame({"id": range(4), "label": [*AMOUNTS["label"][:3], 999.9]})
    labels.to_csv(tmp_path / "labels.csv", index=False)
    found = evaluate(model, AMOUNTS.drop(columns="label"), labels=tmp_path / "labels.csv")
    assert found.rmse == pytest.approx(evaluate(model, AMOUNTS[:3]).rmse)
