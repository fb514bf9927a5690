"""Suggesting rows, and choosing among trials by their labels."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from shiftune.records import Selection, Trial, TrialRecord
from shiftune.selection.choice import Candidates
from shiftune.selection.comparison import Comparison
from shiftune.selection.outputs import SearchData, TrialOutputs
from shiftune.selection.suggestions import draw, weights_of
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.tasks.regression.task import Regression

ROWS = 600
TRUTH, CLASSES = np.arange(ROWS) % 3, Classification(("a", "b", "c"))
FEATURES = np.random.default_rng(0).normal(size=(ROWS, 2)) + 6 * (np.arange(ROWS)[:, None] // 100)


def wrong_on(count, seed=0):
    return (TRUTH + np.isin(np.arange(ROWS), np.random.default_rng(seed).permutation(ROWS)[:count])) % 3


def search_of(outputs, task, metric, baseline=None, **fields):
    """Return a search whose trials gave these outputs, and whose first trial won."""
    found = [TrialOutputs(task, each, FEATURES, None) for each in outputs]
    trials = [
        Trial(n, n == baseline, "a", {}, state="complete", measures={"score": 1}) for n in range(len(found))
    ]
    data = SearchData(task, [1 / 3] * 3, [*map(str, range(ROWS))], ROWS, metric)
    selection = Selection(0, baseline, finalists=[n for n in range(len(found)) if n != baseline][:5])
    return Candidates(selection, [*map(TrialRecord.of, trials)], found.__getitem__, data, **fields)


def candidates(predictions, baseline=None, metric="accuracy", **fields):
    return search_of(0.9 * np.eye(3)[np.array(predictions)] + 0.1 / 3, CLASSES, metric, baseline, **fields)


def given(rows, truth=TRUTH):
    return {row: truth[row] for row in rows}


def at_random(count, seed):
    return np.random.default_rng(1000 + seed).permutation(ROWS)[:count].tolist()


def test_every_beginning_of_a_draw_takes_each_group_as_often_as_its_chances_say():
    chances = np.repeat([1, 1, 2, 2, 3, 3], 100) / 1200
    order = draw(10 * np.repeat(np.eye(6), 100, axis=0) + FEATURES[:, :1] % 1, chances)
    assert sorted(order) == list(range(ROWS))
    for count in (12, 32, 100):
        found = np.bincount(np.array(order[:count]) // 100, minlength=6)
        assert found == pytest.approx(count * 100 * chances[::100], abs=2)


def test_a_label_stands_for_its_size_over_its_chance_and_at_least_for_its_copies():
    assert weights_of(np.ones(2), np.array([0.003, 0.001]), 1000) == pytest.approx(np.array([249, 749]) / 998)
    sizes = np.array([2000.0] + [1] * 20)
    assert weights_of(sizes, sizes / 2100, 2100) == pytest.approx(np.array([1999] + [4] * 20) / 2079)


def test_weights_undo_the_favour_that_doubtful_rows_get():
    is_doubtful = np.arange(ROWS) < 120
    sure = np.where(is_doubtful, 0.1, 0.99)[:, None]
    search = search_of([sure * np.eye(3)[(TRUTH + is_doubtful) % 3] + (1 - sure) / 3], CLASSES, "accuracy")
    chances = search.to_label({}, 60)
    assert is_doubtful[list(chances)].mean() > 0.35
    assert replace(search, chances=chances).estimate(0, given(chances)).value == pytest.approx(0.81, abs=0.03)


def test_rounds_go_on_with_one_draw_and_skip_what_was_left_empty():
    search = candidates([TRUTH, wrong_on(100)])
    every = search.to_label({}, 30)
    first = [row for n, row in enumerate(list(every)[:20]) if n % 4]
    assert search.suggested([], first) == {row: every[row] for row in first}
    second = search.to_label(given(first), 10)
    assert list(second) == list(every)[20:] and search.suggested(first, second) == second
    assert len(search.to_label(given(range(590)), 30)) == 10


def test_random_rows_are_taken_neither_as_suggested_nor_as_lopsided():
    search = candidates([TRUTH, wrong_on(300)], baseline=1)
    draws = [at_random(30, seed) for seed in range(30)]
    assert np.mean([len(search.suggested([], rows)) for rows in draws]) < 0.3
    assert {search.choose(given(rows)).verdict for rows in draws} == {"helped"}


def test_labels_from_one_corner_of_the_target_prove_nothing():
    lucky = np.where(np.arange(ROWS) < 100, TRUTH, wrong_on(400))
    search, corner = candidates([lucky, (TRUTH + 1) % 3], baseline=1), given(range(30))
    chosen = search.choose(corner)
    assert chosen.verdict == "unsure" and "random sample" in chosen.evidence
    assert search.estimate(0, corner).low <= search.estimate(0, {}).low < 0.8
    chances = search.to_label(corner, 40)
    found = replace(search, chances=chances).estimate(0, corner | given(chances))
    assert found.low < (lucky == TRUTH).mean() < found.high < 0.65


def test_labels_of_one_class_prove_nothing():
    search = candidates([wrong_on(300), (TRUTH + 1) % 3], baseline=1)
    chosen = search.choose(given([row for row in at_random(90, 0) if TRUTH[row] == 0]))
    assert chosen.verdict == "unsure" and "random sample" in chosen.evidence


def test_labels_that_were_sought_for_their_class_do_not_choose_the_trial_that_always_gives_it():
    search = candidates([wrong_on(200), 0 * TRUTH, wrong_on(300)], baseline=2)
    assert search.choose(given([row for row in at_random(90, 0) if TRUTH[row] == 0])).winner == 0


@pytest.mark.parametrize(("side", "baseline"), [(1, 1), (-1, 0)])
def test_numbers_from_one_end_choose_nothing_until_suggested_ones_join_them(side, baseline):
    random, task = np.random.default_rng(0), Regression(50.0, 10.0, (50.0,), 0.0, 100.0)
    known, unknown = random.normal(size=(2, ROWS))
    truth, outputs = known + unknown, [np.column_stack([known + x * side, np.ones(ROWS)]) for x in (0, 1, 1)]
    search, ends = search_of(outputs, task, "rmse", baseline), given(np.argsort(side * truth)[-30:], truth)
    for trained in ([], [2]):
        chosen = replace(search, trained=trained).choose(ends)
        assert (chosen.winner, chosen.verdict) == (0, "unsure") and "random sample" in chosen.evidence
    assert search.estimate(0, ends).low < 10 and search.constant(ends, "rmse") == search.constant({}, "rmse")
    chances = search.to_label(ends, 30)
    assert not search.suggested([], list(search.to_label({}, 150))[4::5])
    assert not search.suggested([], ends) and search.suggested(ends, chances) == chances
    assert replace(search, chances=chances, trained=[2]).choose(ends | given(chances, truth)).winner == 0


@pytest.mark.parametrize(
    ("errors", "verdict", "winner"),
    [((300, 5, 300), "helped", 1), ((300, 290, 5), "no_gain", 2), ((1, 2, 2), "unsure", 0)],
)
def test_suggested_labels_settle_the_pick(errors, verdict, winner):
    search = candidates([wrong_on(count, number) for number, count in enumerate(errors)], baseline=2)
    chances = search.to_label({}, 30)
    settled = replace(search, chances=chances).choose(given(chances))
    assert (settled.verdict, settled.winner) == (verdict, winner)


def test_the_best_of_many_equals_is_neither_flattered_nor_said_to_help():
    search = candidates([wrong_on(240, seed) for seed in range(40)], baseline=1)
    rounds = [given(at_random(30, seed)) for seed in range(120)]
    chosen = [search.choose(labels) for labels in rounds]
    found = [search.estimate(x.winner, y, optimism=x.optimism) for x, y in zip(chosen, rounds, strict=True)]
    plain = [search.estimate(x.winner, y).value for x, y in zip(chosen, rounds, strict=True)]
    assert np.mean(plain) > 0.72 and np.mean([x.value for x in found]) < 0.66
    assert np.mean([x.low <= 0.6 <= x.high for x in found]) >= 0.87
    assert np.mean([x.verdict == "helped" for x in chosen]) <= 0.05


def test_out_of_fold_outputs_give_a_wider_interval():
    labels = given(at_random(30, 0))
    plain, learnt = (candidates([wrong_on(200)] * 2, trained=x).estimate(1, labels) for x in ([], [1]))
    assert learnt.low < plain.low - 0.02 and learnt.high > plain.high + 0.01


def test_a_trained_trial_wins_unless_the_labels_clearly_say_otherwise():
    labels = given(at_random(30, 0))
    for errors, winner in ((5, 2), (20, 0)):
        out_of_fold = (TRUTH + np.isin(np.arange(ROWS), list(labels)[:errors])) % 3
        assert candidates([TRUTH, wrong_on(300), out_of_fold], 1, trained=[2]).choose(labels).winner == winner


@pytest.mark.parametrize(("wins", "losses"), [(9, 3), (12, 2), (6, 0)])
def test_the_favourites_lead_has_the_sign_tests_p_value(wins, losses):
    points = np.zeros((2, 30))
    points[0, :wins] = points[1, wins : wins + losses] = 1 / 30
    expected = stats.binomtest(wins, wins + losses, alternative="greater").pvalue
    assert Comparison(points, np.full(30, 1 / 30), 1 / 30).p_value(1) == pytest.approx(expected, abs=0.012)


def test_an_open_verdict_says_how_many_labels_would_settle_it():
    pattern = np.arange(ROWS) % 31
    search = candidates([(TRUTH + (pattern < 2)) % 3, (TRUTH + (pattern >= 25)) % 3], baseline=1)
    order = np.random.default_rng(0).permutation(19)
    rows = [int(31 * order[(n + turn) % 19] + n) for turn in range(19) for n in range(31)]
    open_ = search.choose(given(rows[:31]))
    assert open_.verdict == "unsure" and f"About {open_.wanted} more labels" in open_.evidence
    assert search.choose(given(rows[: 31 + open_.wanted])).verdict == "helped"


def test_balanced_accuracy_prefers_the_model_that_finds_the_rare_class():
    truth = np.tile([0] * 16 + [1, 1, 2, 2], 30)
    predictions, labels = (
        [0 * truth, np.tile([0] * 10 + [1] * 8 + [2] * 2, 30)],
        given(at_random(100, 0), truth),
    )
    assert candidates(predictions).choose(labels).winner == 0
    assert candidates(predictions, metric="balanced_accuracy").choose(labels).winner == 1


def test_a_pick_that_does_no_better_than_a_constant_answer_is_not_said_to_help():
    truth, pick = np.tile([0] * 25 + [1] * 5, 20), np.tile([0] * 16 + [1] * 14, 20)
    settled = candidates([pick, 0 * truth + 1], 1).choose(given(at_random(100, 0), truth))
    assert settled.verdict == "unsure" and "same answer would do as well" in settled.evidence


@pytest.mark.parametrize(("count", "domain_auc", "warns"), [(2, 0.9, False), (2, 0.5, True), (30, 0.9, True)])
def test_an_error_is_compared_with_a_constants_only_once_that_is_known(count, domain_auc, warns):
    random, task = np.random.default_rng(0), Regression(50.0, 10.0, (50.0,), 0.0, 100.0)
    truth = random.normal(size=ROWS)
    search = search_of([np.column_stack([truth + 4, np.ones(ROWS)])] * 2, task, "rmse", 1)
    search = replace(search, selection=replace(search.selection, domain_auc=domain_auc))
    assert ("same answer" in search.choose(given(at_random(count, 0), truth)).evidence) == warns


def test_labels_outside_the_scoring_sample_choose_among_the_trials_that_predicted_them():
    truth = np.arange(ROWS + 30) % 3
    outputs = [np.eye(3)[truth], np.eye(3)[(truth + (np.arange(ROWS + 30) % 2)) % 3], np.eye(3)[TRUTH]]
    search, labels = search_of(outputs, CLASSES, "accuracy", 1), given(range(ROWS, ROWS + 30), truth)
    chosen = search.choose(labels)
    assert (chosen.winner, chosen.verdict, chosen.finalists) == (0, "helped", [0])
    assert (search.estimate(0, labels).labels, search.estimate(2, labels).labels) == (30, 0)


def test_numbers_that_have_all_moved_beyond_the_source_are_still_a_random_sample():
    random, task = np.random.default_rng(0), Regression(50.0, 10.0, (50.0,), 0.0, 100.0)
    truth = 5 + random.normal(size=ROWS)
    outputs = [np.column_stack([truth - x + random.normal(0, 0.3, ROWS), np.ones(ROWS)]) for x in (5, 5, 0)]
    search, labels = search_of(outputs, task, "skill", 1, trained=[2]), given(at_random(30, 0), truth)
    assert search.choose(labels).verdict == "helped" and search.estimate(2, labels).high < 6


def test_labels_choose_the_smaller_error():
    random, task = np.random.default_rng(0), Regression(50.0, 10.0, (50.0,), 0.0, 100.0)
    truth = 3 * random.normal(size=ROWS)
    outputs = [np.column_stack([truth + random.normal(0, x, ROWS), np.ones(ROWS)]) for x in (1, 1, 0.3)]
    search, labels = search_of(outputs, task, "skill", 1), given(at_random(30, 0), truth)
    chosen = search.choose(labels)
    found = search.estimate(2, labels, optimism=chosen.optimism)
    assert (chosen.winner, chosen.verdict, found.metric) == (
        2,
        "helped",
        "rmse",
    ) and found.low < 3 < found.high
    assert chosen.recalibration == pytest.approx(1.645 * 0.3, rel=0.3)
