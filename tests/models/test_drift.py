import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

import toys
from shiftune_models import InputError, drift, train
from shiftune_models.estimate import Estimate
from shiftune_models.inference.model_folder import Expected
from shiftune_models.validation.profile import Profile, Tally


def fresh(seed=7, count=300):
    return toys.readings(count, seed, shifted=True).drop(columns="label")


def test_the_gap_is_kolmogorov_and_smirnovs():
    random = np.random.default_rng(0)
    old, new = random.normal(size=(2000, 2)), random.normal([0.5, -1], size=(1000, 2))
    tally = Tally(Profile.of(old))
    for part in np.split(new, 4):
        tally.add(part)
    assert tally.gaps()[:2] == pytest.approx(ks_2samp(old, new).statistic * [1, -1], abs=0.015)


def test_fresh_samples_of_the_same_domain_are_seldom_flagged(table_model):
    assert sum(drift(table_model, fresh(seed)).shifted for seed in range(10, 50)) <= 1


@pytest.mark.parametrize(
    ("column", "change", "direction"),
    [
        ("heat", lambda x: x + 3, "higher"),
        ("Speed rpm", lambda x: x / 60, "lower"),
        ("line", lambda x: x.replace("North", "East"), "different"),
        ("load", lambda x: x.mask(x.index % 2 == 0), "different"),
    ],
)
def test_the_column_that_moved_is_named(column, change, direction, table_model):
    rows = fresh()
    result = drift(table_model, rows.assign(**{column: change(rows[column])}))
    assert (result.shifted, result.columns) == (True, [column])
    assert {x.name: x.direction for x in result.changes}[column] == direction


def test_a_column_in_another_unit_is_said_to_be_lower(table_model):
    rows = fresh()
    assert "heat (lower" in str(drift(table_model, rows.assign(heat=rows["heat"] / 1000 - 50)))


def test_columns_that_no_longer_go_together_are_noticed(table_model):
    rows = fresh(count=1000)
    result = drift(table_model, rows.assign(heat=rows["heat"].to_numpy()[::-1]))
    assert (result.shifted, result.columns) == (True, [])


def test_the_odd_samples_come_first_and_a_shift_lowers_the_estimate(table_model):
    rows = fresh()
    calm, moved = drift(table_model, rows), drift(table_model, rows.assign(heat=rows["heat"] + 20))
    assert moved.estimate.value < calm.estimate.value and moved.estimate.low < calm.estimate.low - 0.1
    rows.loc[[5, 77], "heat"] = [40, -30]
    assert drift(table_model, rows).samples[:2] == ["5", "77"]


def test_a_reference_changes_neither_the_estimate_nor_its_metric(table_model, tables):
    stated = Estimate("balanced_accuracy", 0.9, 0.8, 0.95, 30)
    model, hot = replace(table_model, expected=Expected(stated, 0.9)), fresh().eval("heat = heat + 20")
    found = drift(model, hot, reference=fresh(8).eval("heat = heat + 20"))
    assert not found.shifted and found.estimate == drift(model, hot).estimate
    assert found.estimate.metric == stated.metric and found.estimate.low < stated.low
    assert drift(replace(model, profile=None), fresh(), reference=tables["target"]).estimate == stated


def test_labels_in_the_data_change_nothing(table_model):
    rows = fresh()
    assert drift(table_model, rows.assign(label="-1")) == drift(table_model, rows)


def test_photos_that_are_darker_or_show_other_things(photos, tiny_resnet):
    choices = {"backbone": tiny_resnet, "frozen": True}
    model = train(toys.drafted("linear", photos, choices=choices), device="cpu")
    images, labels = toys.patches(90, 5, shifted=True)
    assert not drift(model, images).shifted
    darker = {x.name: x.direction for x in drift(model, images // 2).changes}
    assert darker["brightness"] == "lower"
    assert "what the samples show" in [x.name for x in drift(model, images[labels == 0]).changes]


def test_series_text_and_regression(series, text, amounts):
    for places, keys in ((series, {}), (text, {}), (amounts, {"task": "regression"})):
        choices = {"backbone": "tfidf"} if places is text else {}
        model = train(toys.drafted("linear", places, choices=choices, data_keys=keys), device="cpu")
        calm, moved = drift(model, places["test"]), drift(model, places["source"])
        assert (calm.shifted, moved.shifted) == (False, True)
        assert moved.estimate.low <= moved.estimate.value <= moved.estimate.high
    assert moved.estimate.metric == "rmse"


def test_a_model_that_never_read_its_target_has_its_profile_too(tables):
    model = train(toys.config_for("source_only", tables), target_train=tables["source"], device="cpu")
    assert (drift(model, fresh()).shifted, drift(model, tables["source"]).shifted) == (False, True)


def test_a_model_without_a_profile_never_takes_new_data_for_its_old(table_model, tables, tmp_path):
    data = replace(
        table_model.config.data, target=str(shutil.copy(tables["target"], tmp_path / "latest.csv"))
    )
    old = replace(table_model, profile=None, config=replace(table_model.config, data=data))
    assert not drift(old, fresh()).shifted
    pd.read_csv(data.target).eval("heat = heat + 5").to_csv(data.target, index=False)
    with pytest.raises(InputError, match="gone or has changed"):
        drift(old, data.target)
    assert drift(old, data.target, reference=tables["target"]).columns == ["heat"]


def test_too_few_samples_are_no_all_clear(table_model):
    with pytest.raises(InputError, match="cannot show drift"):
        drift(table_model, fresh()[:5])
