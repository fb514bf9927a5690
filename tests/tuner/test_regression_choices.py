"""A regression's score, verdict and estimate without labels."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from shiftune import ShiftRegressor
from shiftune_models.tasks.evidence import Candidate, DomainShift, Inference, Overlap, Reference
from shiftune_models.tasks.regression.task import Regression
from shiftune_models.tasks.selector import Contest, Evidence

TASK = Regression(50.0, 10.0, (50.0,), 0.0, 100.0)
QUICK = {"search": {"baselines": 1, "baseline_seeds": 1}}


def outputs(values, error=1.0):
    return np.column_stack([values, np.full(len(values), 1.645 * error)])


def shift_with(**facts):
    reference = Reference(np.zeros(9), np.zeros(9), **facts)
    return DomainShift(None, 0.99, None, overlap=Overlap(np.ones(9), 0, reference=reference))


def rmse(model, table, truth):
    return np.sqrt(np.mean(np.square(model.predict(table) - truth)))


@pytest.mark.parametrize(
    ("moved", "facts", "squared_error"),
    [
        (0.1, {}, 0.09),
        (0.5, {}, 0.09 + 0.24),
        (0.5, {"is_backed": True}, 0.09 + 4 * 0.24),
    ],
)
def test_a_score_counts_the_distance_from_the_reference_beyond_the_usual(moved, facts, squared_error):
    target, source = (Inference(outputs(np.full(9, x)), None) for x in (moved, 0.1))
    evidence = Evidence(target, source, np.full(9, 0.4), 1.0, shift_with(**facts), TASK.selector)
    assert math.exp(-2 * TASK.selector.score(evidence)) == pytest.approx(squared_error, abs=2e-4)


@pytest.mark.parametrize(
    ("moved", "score", "shift", "verdict"),
    [
        (1, 2, shift_with(is_mended=True), "helped"),
        (1, 1.5, shift_with(is_mended=True), "unsure"),
        (1, 2, shift_with(), "unsure"),
        (1, 0.9, shift_with(), "unsure"),
        (1, 0.7, shift_with(), "no_gain"),
        (0.01, 2, shift_with(is_mended=True), "no_gain"),
        (1, 2, DomainShift(None, 0.99, None), "unsure"),
        (1, 0.9, DomainShift(None, 0.99, None), "no_gain"),
    ],
)
def test_a_better_score_alone_never_shows_that_adapting_helped(moved, score, shift, verdict):
    baseline = Candidate(0, 1, lambda: outputs(np.zeros(9)), source_accuracy=0.75)
    member = Candidate(1, score, lambda: outputs(np.full(9, moved)))
    mixed = Candidate(2, score, member.outputs, members=[[1, 1.0]])
    assert TASK.selector.verdict(Contest(mixed, [baseline], [mixed, member]), shift)[0] == verdict


@pytest.mark.parametrize("trials", [2, 8])
def test_a_search_follows_a_trend_beyond_its_source_and_below_zero(trials):
    random = np.random.default_rng(0)

    def season(low):
        table = pd.DataFrame({"air": random.uniform(low, low + 10, 500), "wind": random.normal(size=500)})
        return table, 2 * table["air"] + 2 * np.sin(2 * table["wind"]) + random.normal(0, 0.5, 500)

    summer, (winter, truth) = season(5), season(-6)
    model = ShiftRegressor(trials, steps=40, spec=QUICK)
    model.fit(*summer, X_target=winter)
    assert rmse(model, winter, truth) < 1
    low, high = model.predict_interval(winter).T
    assert truth.between(low, high).mean() > 0.88
    assert np.mean(high - low) < truth.std()


def test_a_search_claims_nothing_where_the_labels_may_or_may_not_have_moved():
    random = np.random.default_rng(0)
    old, new = random.normal(size=(600, 3)), random.normal([0.5, 0, 0], size=(600, 3))
    labels, moved = (x[:, 0] + 0.5 * x[:, 1] + random.normal(0, 0.5, 600) for x in (old, new))
    model = ShiftRegressor(8, steps=40, spec=QUICK).fit(old, labels, X_target=new)
    assert model.best_.verdict == "unsure"
    # The source's true relation has errors of 0.5 if the labels have moved, and of 0.71 if they have stayed.
    errors = rmse(model, new, moved), rmse(model, new, moved - 0.5)
    assert errors[0] < 0.58 and errors[1] < 0.66
    assert all(model.best_.estimate.low < error < model.best_.estimate.high for error in errors)


def test_the_foreseen_error_adds_the_rivals_distances_and_half_of_the_predicted_move():
    single = Candidate(0, 1, lambda: outputs(np.full(9, 0.8)), source_accuracy=0.91)
    rival = Candidate(1, 1, lambda: outputs(np.full(9, 0.2)))
    mixed = replace(single, number=2, members=[[0, 0.75], [1, 0.25]])
    for winner, spread in ((mixed, 0.25 * 0.6**2), (single, 0.8**2)):
        found = TASK.selector.grounds(winner, Contest(winner, [], [single, rival]), shift_with())
        assert found["error"] == pytest.approx(math.sqrt(0.09 + spread + 0.4**2))


def test_taking_out_a_condition_that_broke_the_ties_between_sensors_helps():
    random = np.random.default_rng(0)

    def engines(heats):
        wear, heat = random.normal(size=(600, 1)), random.choice(heats, (600, 1))
        sensors = wear * [1, 2, -1] + (heat - 20) * [0.2, -0.3, 0.1] + random.normal(0, 0.2, (600, 3))
        return np.hstack([sensors, heat]), wear[:, 0] + random.normal(0, 0.2, 600)

    new, truth = engines([20.0, 50.0, 90.0])
    model = ShiftRegressor(8, steps=40, spec=QUICK).fit(*engines([20.0]), X_target=new)
    assert model.best_.verdict == "helped" and rmse(model, new, truth) < 0.35


def test_a_sensors_offset_is_undone_though_only_labels_could_prove_it():
    random = np.random.default_rng(0)
    levels = random.normal(size=(2, 600, 1))
    old, new = levels * [1, 2, -1] + random.normal(0, 0.2, (2, 600, 3))
    labels, truth = levels[:, :, 0] + random.normal(0, 0.2, (2, 600))
    new[:, 1] += 2
    model = ShiftRegressor(8, steps=40, spec=QUICK).fit(old, labels, X_target=new)
    assert model.best_.verdict == "unsure" and rmse(model, new, truth) < 0.3
