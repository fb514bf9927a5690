"""A regression's verdict, estimate and use of labels."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from shiftune import ShiftRegressor
from shiftune.records import Selection, Trial, TrialRecord
from shiftune.selection.choice import Candidates
from shiftune.selection.outputs import SearchData, TrialOutputs
from shiftune_models.tasks.evidence import Candidate, DomainShift, TargetSample, Validation
from shiftune_models.tasks.regression.task import Regression
from shiftune_models.tasks.selector import Contest

TASK = Regression(50.0, 10.0, (50.0,), 0.0, 100.0)


def outputs(values, error=1.0):
    return np.column_stack([values, np.full(len(values), 1.645 * error)])


@pytest.mark.parametrize(
    ("moved", "score", "auc", "verdict"),
    [
        (1, 1.5, 0.9, "helped"),
        (1, 1.5, 0.6, "unsure"),
        (1, 0.98, 0.9, "unsure"),
        (1, 0.9, 0.9, "no_gain"),
        (0.01, 1.5, 0.9, "no_gain"),
    ],
)
def test_an_ensemble_has_to_move_the_predictions_and_not_be_expected_to_do_worse(moved, score, auc, verdict):
    baseline = Candidate(0, 1, lambda: outputs(np.zeros(9)))
    member = Candidate(1, score, lambda: outputs(np.full(9, moved)))
    mixed = Candidate(2, score, member.outputs, members=[[1, 1.0]])
    contest = Contest(mixed, [baseline], [mixed, member])
    assert TASK.selector.verdict(contest, DomainShift(None, auc, None))[0] == verdict


@pytest.mark.parametrize("true_error", [0.5, 1, 4])
def test_thirty_labels_bring_the_estimate_and_the_intervals_to_the_truth(true_error):
    random, found = np.random.default_rng(0), outputs(np.zeros(500))
    rounds = [
        TargetSample(np.ones(500), Validation("skill"), dict(enumerate(labels)))
        for labels in random.normal(0, true_error, (300, 30))
    ]
    estimates = [TASK.estimates.on_target(found, np.zeros(500), [], sample) for sample in rounds]
    assert np.mean([x.low <= 10 * true_error <= x.high for x in estimates]) > 0.85
    covered = [
        2 * stats.norm.cdf(1.645 * TASK.calibration.refit(found, x, None) / true_error) - 1 for x in rounds
    ]
    assert np.mean(covered) == pytest.approx(28 / 31, abs=0.015)


def test_labels_choose_the_smaller_error_by_a_paired_t_test():
    random = np.random.default_rng(0)
    truth, (near, far) = np.zeros(30), random.normal(size=(2, 30)) * [[0.5], [1]]
    found = [TrialOutputs(TASK, outputs(values), None, None) for values in (far, far, near)]
    records = [TrialRecord.of(Trial(n, not n, "linear", {}, measures={"score": 0})) for n in range(3)]
    data = SearchData(TASK, [], [*map(str, range(30))], 30, "skill")
    candidates = Candidates(Selection(1, 0, finalists=[1, 2]), records, found.__getitem__, data)
    chosen = candidates.choose(dict(enumerate(truth)))
    chance = stats.ttest_rel(far**2, near**2, alternative="greater").pvalue
    assert (chosen.winner, chosen.verdict) == (2, "helped") and f"p = {chance:.2g}" in chosen.evidence


@pytest.mark.parametrize("trials", [2, 8])
def test_a_search_follows_a_trend_beyond_its_source_and_below_zero(trials):
    random = np.random.default_rng(0)

    def season(low):
        table = pd.DataFrame({"air": random.uniform(low, low + 10, 500), "wind": random.normal(size=500)})
        return table, 2 * table["air"] + 2 * np.sin(2 * table["wind"]) + random.normal(0, 0.5, 500)

    summer, (winter, truth) = season(5), season(-6)
    model = ShiftRegressor(trials, steps=40, spec={"search": {"baselines": 1, "baseline_seeds": 1}})
    model.fit(*summer, X_target=winter)
    assert np.sqrt(np.mean(np.square(model.predict(winter) - truth))) < 1
    low, high = model.predict_interval(winter).T
    assert truth.between(low, high).mean() > 0.88
    assert np.mean(high - low) < truth.std()
