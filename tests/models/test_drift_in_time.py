"""Drift where rows are not independent, and in how columns are filled."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy.signal import lfilter
from scipy.stats import binomtest

import toys
from shiftune_models import drift, train
from shiftune_models.inference.profiles import Profiles
from shiftune_models.validation.column_tests import Excerpt, ValueProfile, ValueTests, Variances
from shiftune_models.validation.dependence import Dependence


def wandering(seed, rows, correlation=0.0):
    random = np.random.default_rng(seed)
    noise = random.normal(size=(rows, 3)) * np.sqrt(1 - correlation**2)
    noise[0] = random.normal(size=3)
    table = pd.DataFrame(
        20 + lfilter([1], [1, -correlation], noise, axis=0), columns=["heat", "load", "flow"]
    )
    return table.assign(stops=random.poisson(0.5, rows), line=random.choice(["north", "south"], rows))


def adapted_to(target, folder, **keys):
    source = wandering(0, len(target)).eval("label = heat > 20")
    source = source.assign(**{name: target[name].to_numpy() for name in target if name not in source})
    places = {"source": str(folder / "old.csv"), "target": str(folder / "new.csv")}
    source.to_csv(places["source"], index=False)
    target.to_csv(places["target"], index=False)
    return train(toys.drafted("linear", places, data_keys=keys), device="cpu")


@pytest.fixture(scope="module")
def independent(tmp_path_factory):
    return adapted_to(wandering(1, 2000), tmp_path_factory.mktemp("independent"))


@pytest.fixture(scope="module")
def in_time(tmp_path_factory):
    return adapted_to(wandering(1, 3000, 0.95), tmp_path_factory.mktemp("in_time"))


def alarms(model, make):
    return sum(drift(model, make(seed, rows)).shifted for seed in range(10, 17) for rows in (50, 400, 3000))


def test_the_autocorrelation_time_is_that_of_the_process():
    values = wandering(0, 200_000, 0.9)[["heat"]].to_numpy()
    means = values.reshape(-1, 500).mean(axis=1)
    found = Dependence.of(values[:6000], 6000).excess(500)[0] + 1 / 500
    assert 0.8 * means.var() < found < 2 * means.var()
    assert (Dependence.of(np.random.default_rng(0).permutation(values[:6000]), 6000).times == 1).all()


def test_the_chance_of_more_gaps_is_the_binomials():
    found = Variances(np.array([1 / 900]), np.array([1 / 100])).chance_of_more(
        np.array([0.01]), np.array([0.06])
    )
    assert found[0] == pytest.approx(binomtest(6, 15, 0.1, alternative="greater").pvalue)


@pytest.mark.parametrize("model", ["in_time", "independent"])
def test_rows_that_follow_each_other_raise_no_alarm(model, request):
    assert alarms(request.getfixturevalue(model), lambda seed, rows: wandering(seed, rows, 0.95)) <= 1


@pytest.mark.parametrize(("rows", "move"), [(50, 7), (1000, 2)])
def test_a_move_shows_among_rows_that_follow_each_other(rows, move, in_time):
    assert drift(in_time, wandering(5, rows, 0.95).eval(f"heat = heat + {move}")).columns == ["heat"]


def test_the_time_column_orders_shuffled_rows(tmp_path):
    def dated(seed, rows):
        days = pd.date_range("2020-01-01", periods=rows, freq="h")
        return wandering(seed, rows, 0.95).assign(day=days).sample(frac=1, random_state=0)

    assert alarms(adapted_to(dated(1, 3000), tmp_path, time_column="day"), dated) <= 1


def test_a_reference_in_time_order_counts_as_the_profile_does(independent):
    old = wandering(1, 3000, 0.95)
    batches = (wandering(seed, 400, 0.95).sample(frac=1, random_state=0) for seed in range(10, 16))
    assert not any(drift(independent, batch, reference=old).shifted for batch in batches)


def test_copies_of_rows_count_once(independent):
    assert (
        alarms(independent, lambda seed, rows: wandering(seed, 60).sample(rows, replace=True, random_state=0))
        <= 1
    )


@pytest.mark.parametrize("key", [lambda heat: heat, lambda heat: heat > 20], ids=["column", "class"])
def test_a_sorted_table_is_not_taken_for_a_slow_series(key, independent):
    old, new = (wandering(seed, 1000).sort_values("heat", key=key, kind="stable") for seed in (2, 3))
    assert not drift(independent, new, reference=old).shifted
    assert drift(independent, new.eval("heat = heat + 0.4"), reference=old).columns == ["heat"]


def test_a_small_table_that_is_sorted_by_class_shows_a_move(independent):
    def by_class(seed, rows):
        return wandering(seed, rows).assign(heat=lambda x: x["heat"] + 3 * (3 * x.index // rows))

    old, new = by_class(2, 105), by_class(3, 60)
    assert not drift(independent, new, reference=old).shifted
    assert drift(independent, new.eval("heat = heat + 4"), reference=old).columns == ["heat"]


def test_the_profiled_rows_themselves_are_no_drift(tmp_path):
    wide = np.random.default_rng(0).normal(size=(120, 90))
    places = {"source": toys.save(tmp_path / "old.npz", wide, np.arange(120) % 2)}
    places["target"] = toys.save(tmp_path / "new.npz", wide[::-1] + 1)
    assert not drift(train(toys.drafted("linear", places), device="cpu"), places["target"]).shifted


def test_a_move_in_the_middle_of_a_batch_shows(independent):
    rows = wandering(2, 1000)
    rows.loc[600:, "load"] += 1
    assert drift(independent, rows).columns == ["load"]


@pytest.mark.parametrize("model", ["in_time", "independent"])
@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("heat", -9999, "code"),
        ("heat", np.nan, "empty"),
        ("stops", np.nan, "empty"),
        ("stops", -9999, "code"),
        ("line", "", "empty"),
        ("line", "east", "new category"),
    ],
)
@pytest.mark.parametrize("places", [slice(None, None, 50), slice(500, 539)], ids=["scattered", "a_stretch"])
def test_a_few_gaps_show_where_there_were_none(model, column, value, words, places, request):
    rows = wandering(2, 2000, 0.95 * (model == "in_time")).astype({"stops": float})
    rows.loc[places, column] = value
    (change,) = drift(request.getfixturevalue(model), rows).changes
    assert change.name == column and words in change.filling and change.filling.startswith("2.0%")


@pytest.mark.parametrize("model", ["in_time", "independent"])
@pytest.mark.parametrize(("column", "value"), [("flow", 0), ("flow", 20.5), ("flow", 1234), ("stops", -1)])
def test_a_default_that_fills_a_few_cells_shows(model, column, value, request):
    rows = wandering(2, 2000, 0.95 * (model == "in_time"))
    rows.loc[::40, column] = value
    assert drift(request.getfixturevalue(model), rows).columns == [column]


@pytest.mark.parametrize("model", ["in_time", "independent"])
@pytest.mark.parametrize(
    "refill",
    [
        pytest.param(lambda heat: heat.mask(heat.index % 10 == 5).ffill(), id="carried_forward"),
        pytest.param(lambda heat: heat.mask(heat.index // 100 == 3).ffill(), id="stuck"),
        pytest.param(lambda heat: heat.round(2), id="rounded"),
        pytest.param(lambda heat: np.nan, id="wholly_empty"),
    ],
)
def test_a_column_that_is_filled_in_another_way_shows(model, refill, request):
    rows = wandering(2, 1000, 0.95 * (model == "in_time"))
    (change,) = drift(request.getfixturevalue(model), rows.assign(heat=refill(rows["heat"]))).changes
    assert change.name == "heat" and change.filling


def test_a_few_large_counts_are_no_move_of_the_level():
    old, new = np.zeros((2, 80, 1))
    old[::16], new[::30] = 1, 40
    assert ValueTests(ValueProfile.of(Excerpt(old, 80)), Excerpt(new, 80)).level().tolist() == [1]


@pytest.mark.parametrize(("value", "moved"), [(np.nan, []), (-9999, ["load"]), (20, ["load"])])
def test_gaps_that_turn_to_codes_or_are_filled_in_show(value, moved, tmp_path):
    def gappy(seed, value):
        rows = wandering(seed, 2000)
        return rows.assign(load=rows["load"].mask(np.random.default_rng(seed).random(2000) < 0.03, value))

    assert drift(adapted_to(gappy(1, np.nan), tmp_path), gappy(2, value)).columns == moved


def test_codes_show_in_an_array(vectors):
    model, (values, _) = (
        train(toys.drafted("linear", vectors), device="cpu"),
        toys.blobs(2000, 5, shifted=True),
    )
    assert not drift(model, values).shifted
    values[::25, 1] = -9999
    assert drift(model, values).columns == ["1"]


def test_a_profile_of_version_1_allows_for_the_batchs_own_order(independent):
    without_columns = replace(Profiles.from_bytes(independent.profile), columns=None)
    arrays = safetensors.numpy.load(without_columns.to_bytes()) | {"version": np.array([1])}
    model = replace(independent, profile=safetensors.numpy.save(arrays))
    assert alarms(model, lambda seed, rows: wandering(seed, rows, 0.95)) <= 1
    assert drift(model, wandering(2, 500).eval("heat = heat + 1")).columns == ["heat"]
    coded = wandering(2, 2000)
    coded.loc[::50, "heat"] = 12345
    assert drift(model, coded).columns == ["heat"]
