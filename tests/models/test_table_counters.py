"""Columns that number or name a table's rows, and measurements that only look as if they did."""

from dataclasses import replace

import numpy as np
import pytest

from column_toys import DAYS, FRAME, INPUTS, domains, inputs
from shiftune_models import train
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.errors import InputError
from toys import same_weights


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", np.arange(200)),
        ("No.", np.arange(1, 201)),
        ("position", DAYS),
        ("kept", np.sort(np.random.default_rng(0).choice(600, 200, replace=False))),
        ("Row", np.arange(200) % 100),
        ("Nr", np.sort(np.random.default_rng(0).choice(9000, 200, replace=False))),
        ("ticket", np.arange(200) * 10 + 5000),
    ],
)
def test_whatever_numbers_the_rows_is_no_input(name, values, tmp_path, caplog):
    assert inputs(domains(tmp_path, FRAME.sort_values("label").assign(**{name: values}))[0]) == INPUTS
    assert f"{name!r} (row numbers)" in caplog.text


def test_measurements_in_whole_numbers_stay_inputs_and_the_spec_can_insist(tmp_path):
    random = np.random.default_rng(0)
    whole = {
        "hour": np.arange(200) % 24,
        "cycle": np.arange(200) % 100,
        "salary": random.integers(41_000, 44_000, 200),
        "runtime_ms": random.integers(26_000, 54_000, 200),
        "age": random.integers(18, 90, 200),
        "income": random.integers(10**4, 10**5, 200),
    }
    config, _ = domains(tmp_path, FRAME.assign(**whole, day=DAYS), number_columns=("day",))
    assert inputs(config) == {*INPUTS, *whole, "day"}


def trial(values, name, noise=0.05):
    """Return rows whose label follows the values, with a few slips near the threshold."""
    blurred = values + np.random.default_rng(0).normal(0, noise * np.ptp(values), len(values))
    label = np.where(blurred > np.median(values), "cured", "ill")
    return FRAME[["heat"]].assign(**{name: values}, label=label)


@pytest.mark.parametrize(
    ("name", "source", "target", "noise"),
    [
        ("x", 25 * np.arange(200), 25 * (DAYS // 2), 0),
        ("x", 25 * np.arange(200), 25 * np.arange(200), 0),
        ("x", 25 * np.arange(200), 25 * np.arange(200, 400), 0.05),
        ("x", 25 * DAYS, 25 * DAYS, 0),
        ("x", np.arange(200), DAYS // 2, 0),
        ("x", np.arange(200), np.arange(200), 0.05),
        ("x", np.arange(300, 500), np.arange(300, 500), 0),
        ("age", np.arange(200), np.arange(200), 0),
        ("salary", 41_000 + 10 * np.arange(200), 41_000 + 10 * DAYS, 0),
        ("x", 45_000 + DAYS // 2, 52_000 + DAYS // 2, 0),
        ("Unnamed: 3", DAYS % 7, DAYS % 7, 0),
    ],
)
def test_a_measurement_is_an_input_however_it_is_sorted_or_named(name, source, target, noise, tmp_path):
    config, _ = domains(tmp_path, trial(source, name, noise), trial(target, name).drop(columns="label"))
    assert inputs(config) == {"heat", name}


def test_a_count_from_zero_is_a_measurement_if_the_target_has_only_some_of_its_values(tmp_path):
    target = FRAME[["heat"]].head(120).assign(x=np.sort(DAYS[:120]))
    assert inputs(domains(tmp_path, trial(np.arange(200), "x", 0), target)[0]) == {"heat", "x"}


@pytest.mark.parametrize("step", [1, 10])
def test_numbers_that_go_on_in_the_target_are_no_input(step, tmp_path):
    source = FRAME.sort_values("label").assign(ref=5000 + step * np.arange(200))
    assert inputs(domains(tmp_path, source, FRAME.assign(ref=9000 + step * np.arange(200)))[0]) == INPUTS


def test_a_counter_in_a_frame_is_no_input_either(tmp_path):
    config = replace(domains(tmp_path, FRAME)[0], model=ModelConfig("mlp", (1,)))
    frame = FRAME.sort_values("label", ignore_index=True)
    assert same_weights(train(config, source=frame.reset_index()), train(config, source=frame))


def test_the_id_column_matches_however_it_is_spelt_and_may_not_be_missing(tmp_path):
    keys = [f"P{n}" for n in range(200)]
    config, _ = domains(
        tmp_path, FRAME.assign(pump_id=keys), FRAME.assign(**{"Pump Id": keys}), id_column="pump_id"
    )
    model = train(config)
    assert model.predict(tmp_path / "target.csv")["id"].tolist() == keys
    for attempt in (
        lambda: model.predict(FRAME),
        lambda: domains(tmp_path, FRAME.assign(pump_id=keys), FRAME, id_column="pump_id"),
    ):
        with pytest.raises(InputError, match="no column 'pump_id'"):
            attempt()
