from dataclasses import replace

import numpy as np
import pytest
import scipy

from shiftune import Validator, register_validator
from shiftune.engine.plan import make_plan
from shiftune.records import Trial
from shiftune.selection.mixing import Mixer
from shiftune.selection.outputs import TrialOutputs
from shiftune.selection.pool import Pool
from shiftune.selection.ranking import baseline_runs, by_score
from shiftune.selection.validators import VALIDATORS, find_validator
from shiftune.selection.verdict import give_verdict
from shiftune.specs.spec import load_spec
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.tasks.base import Inference
from shiftune_models.tasks.classification.scores import SCORES
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.tasks.evidence import DomainShift
from shiftune_models.tasks.regression.task import Regression
from shiftune_models.tasks.selector import Evidence
from shiftune_models.validation.shift import measure_shift
from toys import spec_for

TRUTH, TASK = np.arange(600) % 3, Classification(("a", "b", "c"))
SHIFT = DomainShift((np.arange(600)[:, None] + [3, 6, 9]) % 600, 0.95, np.full(3, 1 / 3))


def wrong_on(count, seed=0):
    rows = np.random.default_rng(seed).permutation(600)[:count]
    return (TRUTH + np.isin(np.arange(600), rows)) % 3


def trial(number, is_baseline=False, seed=0, params=None, **measures):
    measures = {"score": 1, "source_accuracy": 0.95, "source_log_loss": 0.1} | measures
    return Trial(number, is_baseline, "a", params or {}, seed=seed, usable=True, measures=measures)


def pool_of(trials, baselines, domain_shift=SHIFT, **measures):
    """From each one's predictions. The trials come first, in the order of their scores."""
    outputs = [TrialOutputs(TASK, np.eye(3)[found], None, None) for found in (*trials, *baselines)]
    return Pool(
        [trial(number, **measures) for number in range(len(trials))],
        [trial(len(trials) + seed, True, seed) for seed in range(len(baselines))],
        lambda run: outputs[run.number],
        5,
        domain_shift,
        0,
        None,
        0,
        TASK,
    )


def mix(trials, task=TASK, **keys):
    return Mixer(task, **keys).weights(trials)


def score(predictions, confidence=0.9, domain_shift=SHIFT, validator="default"):
    def inference(found):
        return Inference(np.eye(3)[found] * confidence + (1 - confidence) / 3, np.eye(3)[TRUTH] + 0.1)

    return find_validator(validator).score(
        Evidence(inference(predictions), inference(TRUTH), TRUTH, 1.0, domain_shift, TASK.selector)
    )


def test_the_default_score_is_not_moved_by_confidence():
    assert score(wrong_on(30), confidence=0.2) > score(wrong_on(60), confidence=0.999)
    assert score(TRUTH, confidence=0.2) == score(TRUTH, confidence=0.999) == pytest.approx(1.7)


def test_the_default_score_punishes_merged_classes_unless_the_stated_shares_allow_them():
    merged = TRUTH.clip(max=1)
    assert score(0 * TRUTH) < score(merged) < score(TRUTH)
    stated = replace(SHIFT, stated_shares=np.array([1, 2, 0]) / 3)
    assert score(merged, domain_shift=stated) > score(TRUTH, domain_shift=stated)


def test_the_default_score_counts_the_spread_or_else_the_overlap_with_stated_shares():
    predictions = np.arange(600) % 3 // 2  # neighbours agree, and the shares are 2/3, 1/3 and 0
    spread = scipy.stats.entropy([2, 1]) / np.log(3)
    assert score(predictions) == pytest.approx(1.5 + 0.2 * spread)
    stated = replace(SHIFT, stated_shares=np.array([0.5, 0.25, 0.25]))
    assert score(predictions, domain_shift=stated) == pytest.approx(1.5 + 0.5 * 0.75)


def test_the_default_score_does_not_reward_filling_a_class_that_the_target_lacks():
    two_classes = TRUTH.clip(max=1)
    filled = np.where(np.random.default_rng(0).random(600) < 0.3, 2, two_classes)
    assert score(two_classes) > score(filled)
    assert score(two_classes, validator="infomax") < score(filled, validator="infomax")


@pytest.mark.parametrize("name", [*VALIDATORS, *SCORES])
def test_every_validator_is_finite_on_a_collapsed_and_saturated_model(name):
    assert np.isfinite(score(0 * TRUTH, confidence=1, validator=name))


def test_a_leader_that_renames_a_cluster_loses_to_the_finalists_vote():
    pool = pool_of([np.choose(TRUTH, [1, 0, 2]), wrong_on(60, 1), wrong_on(30, 2), wrong_on(90, 3)], [])
    pool.trials[0].measures["score"] += 0.1
    assert [run.number for run in find_validator("default").rank(pool)] == [2, 1, 3, 0]
    pool.trials[0].measures["score"] += 0.5  # no vote overturns a wide lead
    assert find_validator("default").rank(pool)[0].number == 0


def test_ensv_and_reverse_validation_reorder_the_trials():
    pool = pool_of([wrong_on(200, 1), wrong_on(10, 2), wrong_on(100, 3)], [])
    assert [run.number for run in find_validator("ensv").rank(pool)] == [1, 2, 0]
    pool = replace(pool, finalist_count=2, reverse_accuracies=lambda runs: [run.number for run in runs])
    assert [run.number for run in find_validator("reverse").rank(pool)] == [1, 0]


@pytest.mark.parametrize(
    ("ours", "count", "verdict"), [(0.9, 500, "helped"), (0.9, 20, "unsure"), (0.7, 500, "no_gain")]
)
def test_the_verdict_from_validation_labels_allows_for_their_number(ours, count, verdict):
    pool = Pool([trial(0, score=ours)], [trial(1, True, score=0.8)], None, 5, None, count, None, 0, TASK)
    assert give_verdict(pool, Validator()).verdict == verdict


def test_the_baseline_is_chosen_by_its_score_and_its_further_seeds_only_compare():
    trials = [
        trial(0, True, params={"lr": 1}, score=1, source_accuracy=0.9),
        trial(1, True, params={"lr": 2}, score=9, source_accuracy=0.8),
        trial(2, score=1),
        replace(trial(3, score=5), usable=False),
        trial(4, score=2),
        trial(5, True, seed=1, params={"lr": 2}, score=10),
    ]
    assert [run.number for run in baseline_runs(trials)] == [1, 5]
    assert [run.number for run in by_score(trials)] == [4, 2]


def planned_shares(vectors, folder, shares):
    spec = load_spec(spec_for(vectors, selection={"class_shares": shares}))
    return make_plan(spec, ArrayStore(folder))[0].stated_shares


def test_stated_shares_may_be_in_any_unit_and_order(vectors, tmp_path):
    assert planned_shares(vectors, tmp_path, {2: 0, 0: 30, 1: 10}).tolist() == [0.75, 0.25, 0]


@pytest.mark.parametrize(
    ("shares", "words"),
    [({0: 1, 1: 1}, "lacks"), ({0: 1, 1: 1, 7: 1}, "'7'"), ({0: 1, 1: 0, 2: 0}, "at least two")],
)
def test_bad_shares_are_refused(vectors, tmp_path, shares, words):
    with pytest.raises(InputError, match=words):
        planned_shares(vectors, tmp_path, shares)


def test_a_validator_needs_a_name_of_its_own():
    with pytest.raises(InputError, match="name"):
        register_validator(type("Nameless", (Validator,), {}))
    with pytest.raises(InputError, match="infomax"):
        find_validator("infomux")


def test_neighbours_count_only_where_the_sources_share_a_class():
    random = np.random.default_rng(0)
    noise = random.normal(size=(600, 3))
    apart, mixed = (
        measure_shift(x, x, SHIFT.source_shares, None, TRUTH) for x in (noise + 9 * np.eye(3)[TRUTH], noise)
    )
    assert (apart.trust, mixed.trust) == (1, 0.1)
    assert score(TRUTH, domain_shift=replace(SHIFT, trust=0.1)) == pytest.approx(0.5 + 0.1 * 1.2)


def test_an_ensemble_weighs_by_score_and_takes_two_settings_of_each_baseline():
    trials = [trial(0, score=1), trial(1, score=0.95), trial(2, score=0), replace(trial(3), usable=False)]
    trials += [
        trial(4 + n, True, seed, {"lr": lr}) for n, (seed, lr) in enumerate([(0, 1), (1, 1), (0, 2), (0, 3)])
    ]
    weights = mix(trials)
    assert list(weights) == [0, 4, 6, 1] and sum(weights.values()) == pytest.approx(1, abs=1e-3)
    assert weights[1] < weights[0]


@pytest.mark.parametrize(("differing", "first"), [(2, 0), (30, 1)])
def test_one_model_is_preferred_where_it_gives_the_ensembles_answers(differing, first):
    pool = pool_of([wrong_on(differing), TRUTH], [])
    pool.trials[1].members = [[0, 1.0]]
    assert find_validator("default").rank(pool)[0].number == first


def test_an_outranked_classifier_is_mixed_and_a_dead_one_is_not():
    states = enumerate(("outranked", "collapsed", "stalled"), 1)
    trials = [trial(0, score=1), *(replace(trial(n, score=1), state=x, usable=False) for n, x in states)]
    assert mix(trials) == {0: 0.5, 1: 0.5}
    assert mix(trials, Regression(0, 1, (), 0, 1)) == {0: 1}


def test_on_pixels_the_six_best_finished_networks_are_mixed():
    finished = [trial(n, score=1 + n / 1000) for n in range(8)]
    outranked = replace(trial(8, score=1.1), state="outranked", usable=False)
    assert list(mix([*finished, outranked], are_pixels=True)) == [7, 6, 5, 4, 3, 2]


def test_on_features_networks_count_as_one_trial_and_win_by_a_clear_score():
    many = mix(learners(("discriminant", 1), *[("dann", 0.99)] * 12), are_features=True)
    assert len(many) == 7 and many[0] == pytest.approx(1 / (1 + np.exp(-0.3)), 1e-3)
    assert mix(learners(("discriminant", 1), ("dann", 1.1)), are_features=True) == {1: 1}


def test_a_model_of_words_is_no_network_and_keeps_its_own_weight():
    words = Trial(8, False, "tfidf", {"penalty": 0.1}, usable=True, measures={"score": 1})
    assert mix([*learners(*[("dann", 1)] * 8), words], are_features=True)[8] == 0.5


def learners(*kinds, is_baseline=False):
    """Each kind is a method and its score."""
    views = [{"lr": n} if method == "dann" else {"view": n} for n, (method, _) in enumerate(kinds)]
    return [
        Trial(n, is_baseline, method, views[n], usable=True, measures={"score": value})
        for n, (method, value) in enumerate(kinds)
    ]


def test_on_columns_many_networks_weigh_no_more_than_one_learner():
    trials = learners(*[("trees", 1)] * 3, *[("dann", 1)] * 2)
    assert mix(trials, are_columns=True) == {0: 0.25, 1: 0.25, 2: 0.25, 3: 0.125, 4: 0.125}
    assert set(mix(trials).values()) == {0.2}
    assert mix(learners(*[("trees", 1)] * 3, *[("dann", 1)] * 16), are_columns=True)[0] == pytest.approx(
        0.25, 1e-3
    )


@pytest.mark.parametrize("leader", ["dann", "forest"])
def test_on_columns_the_leading_classifier_weighs_no_more_than_the_runner_up(leader):
    trials = learners((leader, 2), ("trees", 1), ("linear", 1))
    assert set(mix(trials, are_columns=True).values()) == {0.3333}
    assert mix(trials, are_columns=True, validation_count=100) == {0: 1}
    assert mix(trials[:1], are_columns=True) == {0: 1}
    # A regression's weights are the inverses of the squared errors: e^2 to 1 to 1.
    assert mix(trials, Regression(0, 1, (), 0, 1), are_columns=True) == {0: 0.787, 1: 0.1065, 2: 0.1065}


def test_the_baseline_of_columns_mixes_the_best_of_each_simple_learner():
    kinds = ("dann", 1.1), ("trees", 0.99), ("trees", 1), ("linear", 1), ("forest", 0.5)
    trials, mixer = learners(*kinds, is_baseline=True), Mixer(TASK, are_columns=True)
    assert mixer.baseline_weights(trials) == {2: 0.5, 3: 0.5}
    assert not mixer.baseline_weights(learners(*kinds)) and not Mixer(TASK).baseline_weights(trials)
    mixed = Trial(5, True, "ensemble", {}, usable=True, measures={"score": 0.9}, members=[[2, 0.5], [3, 0.5]])
    assert baseline_runs([*trials, mixed]) == [mixed]
    assert 5 not in mixer.weights([*trials, mixed])


def test_a_student_joins_classifiers_of_columns_as_far_as_neighbours_are_trusted():
    mixer = Mixer(TASK, are_columns=True)
    shares = [mixer.params(replace(SHIFT, trust=trust)) for trust in (1, 0.5, 0.1)]
    assert shares == [{"student": 0.4}, {"student": 0.2}, {}]
    others = Mixer(TASK, are_pixels=True), Mixer(Regression(0, 1, (), 0, 1), are_columns=True)
    assert not mixer.params(None) and not any(x.params(SHIFT) for x in others)


@pytest.mark.parametrize(("count", "winner"), [(30, 1), (300, 0)])
def test_on_validation_labels_a_trial_has_to_lead_the_ensemble_by_more_than_luck(count, winner):
    trials = [trial(0, score=19 / 30), replace(trial(1, score=18 / 30), members=[[0, 0.5], [2, 0.5]])]
    pool = Pool(trials, [trial(2, True, score=0.5)], None, 5, None, count, None, 0, TASK)
    assert give_verdict(pool, Validator()).winner == winner
