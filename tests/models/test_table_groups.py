"""Columns of weights and of groups, and which rows stay together."""

import numpy as np
import pandas as pd
import pytest

from column_toys import DAYS, FRAME, INPUTS, domains, inputs
from shiftune_models.data.store import ArrayStore
from shiftune_models.validation.scoring import scored_rows
from toys import readings


def test_the_size_of_an_engine_is_no_group(tmp_path):
    source, target = (FRAME.assign(engine=size + 200 * (DAYS % 4)) for size in (1200, 1250))
    assert inputs(domains(tmp_path, source, target)[0]) == {*INPUTS, "engine"}


BY_CLASS = np.where(FRAME["label"] == "=bad", 4.5, 1.0)


BODIES = 50 + DAYS / 4


@pytest.mark.parametrize(
    ("name", "source", "target"),
    [
        ("sample_weight", BY_CLASS, 1.0),
        ("Sample Weight", 0.5 + DAYS / 100, 0.5 + DAYS / 100),
        ("sampleWeights", 1 + DAYS, None),
        ("survey_weight", 10 * BODIES, 10 * BODIES),
        ("weight", BY_CLASS, None),
        ("weight", BY_CLASS, BY_CLASS),
        ("w", 0.5 + DAYS / 50, 1),
    ],
)
def test_sample_weights_are_taken_as_such_and_are_no_input(name, source, target, tmp_path):
    label = "label" if name == "weight" else "state"  # a weight that the target lacks might be the label
    frame = FRAME.assign(**{name: source}).rename(columns={"label": label})
    unlabelled = FRAME.drop(columns="label").assign(**{} if target is None else {name: target})
    config, _ = domains(tmp_path, frame, unlabelled)
    assert (inputs(config), config.data.weight_column, config.data.label_column) == (INPUTS, name, label)


@pytest.mark.parametrize(
    ("name", "values"),
    [("weight", BODIES), ("wt", 0.5 + DAYS / 199), ("sample_weight", BODIES), ("birth_weight", BY_CLASS)],
)
def test_the_weight_of_a_body_stays_an_input(name, values, tmp_path):
    config, _ = domains(tmp_path, FRAME.assign(**{name: values}))
    assert (inputs(config), config.data.weight_column) == ({*INPUTS, name}, None)


@pytest.mark.parametrize("name", ["patient", "Subject ID", "session", "store_id"])
@pytest.mark.parametrize("form", ["{}", "P{:03}"])
def test_groups_that_are_new_in_the_target_are_held_out_whole_and_are_no_input(name, form, tmp_path):
    source, target = (FRAME.assign(**{name: [*map(form.format, DAYS // 10 + n)]}) for n in (0, 20))
    config, found = domains(tmp_path, source.assign(heat=DAYS + 0.5), target)
    assert (inputs(config), config.data.group_column) == (INPUTS, name)
    heat = ArrayStore(tmp_path / "store").open(found.source.digest)[:, 0]
    assert set(found.source.held_out[heat.argsort()].reshape(20, 10).sum(axis=1)) == {0, 10}


def test_the_coarsest_groups_are_held_out_and_those_that_the_target_shares_are_inputs(tmp_path):
    source = FRAME.assign(session=DAYS // 5, patient=DAYS // 20, site=DAYS % 4, visits=DAYS // 10)
    target = source.assign(session=DAYS // 5 + 40, patient=DAYS // 20 + 10, visits=DAYS // 10 + 20)
    config, _ = domains(tmp_path, source, target)
    assert (inputs(config), config.data.group_column) == ({*INPUTS, "site", "visits"}, "patient")


def test_groups_that_cannot_be_held_out_are_only_left_out(tmp_path):
    config, _ = domains(tmp_path, FRAME.assign(patient=DAYS % 2), FRAME.assign(patient=2))
    assert (inputs(config), config.data.group_column) == (INPUTS, None)


def test_repeated_rows_count_once_and_stay_on_one_side(tmp_path):
    frame = pd.concat([FRAME] * 3, ignore_index=True).assign(batch=np.arange(600) // 20 * 1.5)
    for keys in ({"ignore_columns": ("batch",)}, {"group_column": "batch"}):
        config, found = domains(
            tmp_path,
            pd.concat([frame[:450], readings(50, 9).assign(batch=np.arange(50) + 0.1)]),
            frame,
            **keys,
        )
        open_array = ArrayStore(tmp_path / "store").open
        source = open_array(found.source.digest)
        trained, validated = (
            [row.tobytes() for row in source[x]]
            for x in (found.source.training_rows, found.source.validation_rows)
        )
        assert len(set(validated)) == len(validated) > 0 and not set(validated) & set(trained)
        scored = open_array(found.target.digest)[scored_rows(config, found, open_array)]
        assert len(np.unique(scored, axis=0)) == len(scored) == 128
