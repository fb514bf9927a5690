"""The verdict and the estimate of a classifier without labels, on shifts whose truth is planted."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

from shiftune import Validator
from shiftune.records import Trial
from shiftune.selection.outputs import TrialOutputs
from shiftune.selection.pool import Pool
from shiftune.selection.verdict import give_verdict
from shiftune_models.tasks.classification.matching import Witnesses, believed
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.tasks.evidence import Candidate, TargetSample, Validation
from shiftune_models.validation.shift import measure_shift, project

TASK = Classification(("a", "b", "c"))


def domain(seed, shares=(1, 1, 1), degrees=0, offset=0):
    """Return three clusters on a circle, beside two columns of noise, and their classes."""
    random = np.random.default_rng(seed)
    labels = random.choice(3, 600, p=np.divide(shares, sum(shares)))
    angles = np.radians(120 * labels + degrees)
    centres = np.pad(3 * np.column_stack([np.cos(angles), np.sin(angles)]), ((0, 0), (0, 2)))
    return centres + random.normal(size=(600, 4)) + offset, labels


SOURCE, LABELS = domain(0)
MODEL = LogisticRegression().fit(SOURCE, LABELS)
DRIFT, UNSEEN_DRIFT = np.array([3, 0, 0, 0]), np.array([0, 0, 3, 0])


def shift_to(target, source=SOURCE, labels=LABELS):
    shift = measure_shift(source, target, np.bincount(labels) / len(labels), None, labels)
    return replace(shift, projection=project(source, labels, target))


def judged(target, trials=None, baselines=None, metric="accuracy", shift=None):
    """Return the selection and its estimate. By default the pick standardises, and the baseline does not."""
    if trials is None:
        trials = [MODEL.predict_proba((target - target.mean(0)) / target.std(0) * SOURCE.std(0))]
    outputs = [*trials, *([MODEL.predict_proba(target)] if baselines is None else baselines)]
    measures = {"score": 1, "source_accuracy": 0.95}
    runs = [Trial(n, n >= len(trials), "a", {}, usable=True, measures=measures) for n in range(len(outputs))]

    def fetch(run):
        return TrialOutputs(TASK, outputs[run.number], None, None)

    parts = runs[: len(trials)], runs[len(trials) :]
    pool = Pool(*parts, fetch, 5, shift or shift_to(target), 0, None, 0, TASK, metric)
    selection = give_verdict(pool, Validator())
    if selection.winner is None:
        return selection, None, None
    own, finalists = outputs[selection.winner], [Candidate(0, 1, x.copy) for x in outputs]
    sample = TargetSample(np.ones(len(target)), Validation(metric), grounds=selection.grounds)
    return selection, TASK.estimates.guess(own, own.argmax(axis=1), finalists, sample), own


@pytest.mark.parametrize("metric", TASK.metrics.names)
def test_an_interval_in_each_served_metric_holds_after_a_drift(metric):
    target, truth = domain(1, offset=DRIFT)
    _, estimate, outputs = judged(target, metric=metric)
    assert (estimate.metric, estimate.labels) == (metric, 0)
    assert estimate.low <= TASK.metrics.score(metric, outputs, truth) <= estimate.high


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "macro_f1"])
def test_undoing_a_drift_helped(metric):
    selection, *_ = judged(domain(1, offset=DRIFT)[0], metric=metric)
    assert (selection.verdict, selection.winner) == ("helped", 0)


@pytest.mark.parametrize("offset", [4, 8, 30])
def test_a_drift_that_carries_the_whole_target_beyond_one_class_is_no_change_of_shares(offset):
    assert judged(domain(1, offset=offset * np.eye(4)[0])[0])[0].verdict == "helped"


def test_the_pick_has_to_lead_every_seed_of_the_baseline():
    target, truth = domain(1, offset=DRIFT)
    assert judged(target, baselines=[MODEL.predict_proba(target), np.eye(3)[truth]])[0].verdict == "unsure"


@pytest.mark.parametrize("shares", [(20, 1, 1), (10, 1, 0), (1, 0, 0)])
def test_the_baseline_ships_where_only_the_shares_have_moved_and_aligning_harms(shares):
    target, truth = domain(1, shares)
    selection, estimate, outputs = judged(target)
    assert (selection.verdict, selection.winner) == ("no_gain", 1) and "checks favour" in selection.evidence
    assert estimate.low <= (outputs.argmax(axis=1) == truth).mean() <= estimate.high


def test_without_a_shift_nothing_is_claimed_and_the_interval_is_narrow():
    target, truth = domain(1)
    selection, estimate, outputs = judged(target)
    assert selection.verdict == "no_gain"
    assert 0.85 < estimate.low <= (outputs.argmax(axis=1) == truth).mean() <= estimate.high


def test_where_only_the_labels_can_have_changed_no_gain_is_claimed():
    target, truth = domain(1)
    worse = np.eye(3)[np.where(np.arange(600) < 90, (truth + 1) % 3, truth)]
    selection, *_ = judged(target, [MODEL.predict_proba(target)], [worse])
    assert selection.verdict == "unsure" and "look alike" in selection.evidence


@pytest.mark.parametrize("degrees", [55, 60, 65])
def test_trials_that_all_match_turned_clusters_wrongly_do_not_vouch_for_each_other(degrees):
    target, truth = domain(1, degrees=degrees, offset=UNSEEN_DRIFT)
    selection, estimate, _ = judged(target, [np.eye(3)[(truth + 1) % 3]] * 5)
    assert selection.verdict == "unsure" and estimate.low == pytest.approx(1 / 3, abs=1e-3)


def test_a_pick_that_swaps_two_classes_has_not_helped():
    target, truth = domain(1, offset=DRIFT)
    assert judged(target, [np.eye(3)[np.choose(truth, [1, 0, 2])]] * 5)[0].verdict != "helped"


def test_a_few_changes_count_in_a_balanced_metric_if_they_are_much_of_a_class():
    target, truth = domain(1, (100, 100, 2), offset=UNSEEN_DRIFT)
    blind = np.eye(3)[np.where(np.cumsum(truth == 2) <= 4, truth % 2, truth)]
    verdicts = [judged(target, [np.eye(3)[truth]], [blind], x)[0].verdict for x in TASK.metrics.names[:2]]
    assert verdicts[0] == "no_gain" and verdicts[1] != "no_gain"


@pytest.mark.parametrize(
    ("trials", "baselines", "verdict", "winner", "words"),
    [
        ([LABELS], [], "unsure", 0, "No baseline"),
        ([0 * LABELS], [], "unsure", 0, "answers 'a' for 100.0%"),
        ([], [LABELS], "no_gain", 0, "the baseline wins"),
        ([], [], "unsure", None, "No trial"),
    ],
)
def test_the_verdict_without_a_contest(trials, baselines, verdict, winner, words):
    selection, *_ = judged(SOURCE, *([np.eye(3)[x] for x in own] for own in (trials, baselines)))
    assert (selection.verdict, selection.winner) == (verdict, winner) and words in selection.evidence


@pytest.mark.parametrize(("rows", "columns"), [(1, 3), (4, 1), (20, 500)])
def test_tiny_wide_and_constant_data_with_an_unseen_class_give_finite_grounds(rows, columns):
    random = np.random.default_rng(0)
    source, target = (random.normal(size=(n, columns)) * (np.arange(columns) > 0) for n in (6, rows))
    outputs = random.dirichlet(np.ones(3), (2, rows))
    shift = shift_to(target, source, np.array([0, 0, 0, 0, 0, 1]))
    selection, estimate, _ = judged(target, outputs[:1], outputs[1:], "balanced_accuracy", shift)
    assert selection.verdict != "helped" and np.isfinite([*selection.grounds.values()]).all()
    assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1


def test_the_margin_is_how_far_the_groups_are_from_the_border_between_two_classes():
    target, truth = domain(1, degrees=30)
    shift = shift_to(target)
    seen = replace(shift.projection, source=SOURCE, target=target)
    still, _ = Witnesses(replace(shift, projection=seen), TASK.metrics, "accuracy").matchings(
        [np.eye(3)[truth]]
    )
    own, rival = np.cos(np.radians([30, 90]))
    assert still.margin == pytest.approx((own - rival) / (1 - np.cos(np.radians(120))), abs=0.05)


def test_a_figure_on_sure_beliefs_is_the_metric_itself():
    target, truth = domain(1, (5, 2, 1), offset=DRIFT)
    outputs, copies = MODEL.predict_proba(target), np.arange(600) % 4 + 1
    found = believed(TASK.metrics, "balanced_accuracy", outputs, np.eye(3)[truth], copies)
    assert found == pytest.approx(balanced_accuracy_score(truth, outputs.argmax(1), sample_weight=copies))


def test_a_rare_class_that_is_ranked_last_gives_no_high_auroc():
    labels = (np.arange(300) < 3) * 1
    flagged = np.where(labels, 0.1, 0.2)
    outputs, metrics = np.column_stack([1 - flagged, flagged]), Classification(("good", "bad")).metrics
    assert believed(metrics, "auroc", outputs, np.eye(2)[labels], None) == 0
