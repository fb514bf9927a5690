import gc
import math
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from driving import workload_of
from shiftune.engine.plan import make_plan
from shiftune.engine.stopping import EarlyStopper, halve, with_rungs
from shiftune.engine.trial_run import TrialRun
from shiftune.records import Trial
from shiftune.specs.spec import StoppingSpec, load_spec
from shiftune_models.data.store import ArrayStore
from toys import blobs, save

CHANCE, LN2 = math.log(10), math.log(2)
CONVERGED = [1.0, 0.3, 0.05] + [0.01] * 17


def first_stop(label=CONVERGED, domain=(0.6, 0.4, 0.6) + (LN2,) * 17, classes=10, probe=0.99, **rules):
    stopper = EarlyStopper(
        StoppingSpec(**rules), 2000, CHANCE, lambda: probe, sees_target=True, expected_entropy=CHANCE
    )
    for report, (ours, theirs) in enumerate(zip(label, domain, strict=True), 1):
        curves = {"label_loss": ours, "domain_loss": theirs, "domain_chance": LN2}
        if stop := stopper.check(100 * report, curves | {"effective_classes": classes}):
            return report, stop
    return None


def run_to_its_end(spec, folder):
    store = ArrayStore(folder)
    train = {"steps": 300, "batch_size": 16, "precision": "fp32"}
    plan, _ = make_plan(load_spec({"name": "a", "train": train} | spec), store)
    config = replace(plan.template, params=plan.space.published(spec["method"]).params)
    workload = workload_of(plan, store)
    run = TrialRun(config, workload, store.open, torch.device("cpu"))
    while not (update := run.advance()).last:
        pass
    return run, update


@pytest.fixture
def lopsided_run(vectors, tmp_path):
    x, y = blobs(600, 1)
    rows = [*np.flatnonzero(y == 0)[:190], *np.flatnonzero(y == 1)[:10]]
    target = save(tmp_path / "lopsided.npz", (x + 3 * np.eye(3, 8)[y])[rows])
    data = {"source": vectors["source"], "target": target}
    space = {"batch_norm": "none", "alpha_max": 0.01}
    spec = {"data": data, "method": "dann", "search": {"space": space}}
    return lambda **selection: run_to_its_end(spec | {"selection": selection}, tmp_path)


def test_losses_that_are_flat_because_they_converged_are_no_stall():
    assert first_stop() is None


def test_slow_progress_is_no_stall():
    assert first_stop(label=[CHANCE * 0.98**n for n in range(20)]) is None


@pytest.mark.parametrize(
    ("curves", "state", "words"),
    [
        ({"label": [CHANCE] * 20}, "stalled", "label loss stopped improving"),
        ({"label": [1, 0.5, 0.4] + [CHANCE] * 17}, "stalled", "label loss stopped improving"),
        ({"domain": [LN2] * 20}, "stalled", "never left chance"),
        ({"classes": 1.5}, "collapsed", "about 1.5 classes"),
        ({"label": [1] + [math.nan] * 19}, "diverged", "label loss was not finite"),
    ],
)
def test_dead_curves_stop_by_half_way(curves, state, words):
    report, stop = first_stop(**curves)
    assert report <= 10
    assert (stop.state, stop.usable) == (state, False)
    assert words in stop.reason


def test_a_domain_loss_at_chance_is_healthy_where_the_features_are_aligned():
    assert first_stop(domain=[LN2] * 20, probe=0.55) is None


def test_users_set_the_rules():
    assert first_stop(label=[CHANCE] * 20, enabled=False) is None
    assert first_stop(label=[1.5] * 20) is None
    assert first_stop(label=[1.5] * 20, unfitted_loss=0.5)[1].state == "stalled"
    report, stop = first_stop(label_patience=2)
    assert (report, stop.usable) == (6, True)
    assert "domain_patience" in first_stop(domain_patience=4)[1].reason


def raced(*entrants):
    """Why each stops at the first rung. An entrant is its score, and any other fields of its trial."""
    trials, rules = [], StoppingSpec(keep=0.5, min_peers=3, rungs=[0.4])
    for number, (score, fields) in enumerate(entrants):
        measures = {"score": score, "source_accuracy": 1 - score / 10, "source_log_loss": 0}
        trials.append(replace(Trial(number, False, "source_only", {}, steps=40, measures=measures), **fields))
        stop = halve(rules, trials[-1], trials, 100)
        yield stop and stop.reason


def test_halving_keeps_the_better_share():
    assert list(raced((3, {}), (2, {}), (1, {}), (2.5, {}))) == [None] * 4
    assert "ranked 3 of 4" in list(raced((3, {}), (2, {}), (1, {}), (1.5, {})))[-1]


def test_a_reason_names_the_step_of_the_score_that_it_cites():
    *_, reason = raced((4, {}), (3, {}), (2, {}), (1, {"selected_step": 20}))
    assert reason.startswith("At step 40 its best score, 1.000 at step 20, ranked")


def climbed(*curves):
    """How each ends. A curve is a trial's best score so far, at each fifth of its run."""
    trials, rules = [], StoppingSpec(min_peers=1, keep=0.5, rungs=[0.2, 0.4, 0.6, 0.8], settled_from=0.6)
    for number, curve in enumerate(curves):
        trials.append(trial := Trial(number, False, "source_only", {}))
        for fifth, score in enumerate(curve, 1):
            trial.steps, trial.measures = 100 * fifth, {"score": score}
            if stop := halve(rules, trial, trials, 500):
                break
        trial.state, trial.usable = (stop.state, stop.usable) if stop else ("complete", True)
    return [(trial.state, trial.steps, trial.usable) for trial in trials]


def test_a_trial_that_is_behind_goes_on_while_its_curve_would_catch_up():
    leader = [1.0, 1.5, 1.6, 1.65, 1.7]
    assert climbed(leader, [1.1, 1.45, 1.7, 1.8, 1.9])[1] == ("complete", 500, True)
    assert climbed(leader, [1.3, 1.45, 1.7, 1.8, 1.9])[1] == ("outranked", 200, False)


def test_a_trial_whose_score_has_settled_ends_early_and_may_win():
    assert climbed([1.0, 1.0, 1.001, 1.001, 1.001]) == [("complete", 300, True)]


def test_baselines_race_each_other_and_their_further_seeds_finish():
    baseline = {"is_baseline": True}
    *_, worst, further_seed, trial = raced(
        *((score, baseline) for score in (4, 3, 2, 1)), (0, baseline | {"seed": 1}), (0, {})
    )
    assert "its score, 1.000, ranked 4 of 4" in worst
    assert (further_seed, trial) == (None, None)


def test_columns_and_series_get_a_later_first_rung_unless_the_user_names_them():
    kinds = (True, True), (False, True), (False, False)
    assert [with_rungs(StoppingSpec(), *kind).rungs[0] for kind in kinds] == [0.2, 0.3, 0.2]
    assert with_rungs(StoppingSpec(rungs=[]), True).rungs == []


@pytest.mark.parametrize(
    ("space", "states"),
    [
        ({"alpha_max": 0.1, "batch_norm": "joint"}, {None}),  # the domain loss has room to leave chance
        ({"lr": 1e-9}, {"stalled"}),
        ({"lr": 1e6, "batch_norm": "none"}, {"diverged"}),
        ({"lr": 0.1, "alpha_max": 30, "batch_norm": "none"}, {"stalled", "collapsed", "diverged"}),
    ],
)
def test_real_trials_that_die_stop_by_half_way_and_one_that_converges_does_not(
    space, states, images, tmp_path
):
    data = {"source": images["source"], "target": images["target"]}
    spec = {"data": data, "method": "dann", "model": {"backbone": "digits"}, "search": {"space": space}}
    _, update = run_to_its_end(spec, tmp_path)
    assert (update.stop and update.stop.state) in states
    assert update.step <= 150 if update.stop else update.curves["label_loss"] < 0.1


def test_a_loss_that_falls_steeply_from_above_chance_is_no_stall():
    assert first_stop(label=[2.2 * CHANCE * 0.8**n for n in range(20)]) is None


def test_a_lopsided_target_is_collapsed_only_if_it_is_stated_to_be_balanced(lopsided_run):
    assert lopsided_run()[1].stop is None
    assert lopsided_run(class_shares={"0": 1, "1": 1, "2": 1})[1].stop.state == "collapsed"
    assert lopsided_run(class_shares={"0": 95, "1": 5, "2": 0})[1].stop is None


def test_an_ended_trial_is_freed_without_the_cycle_collector(lopsided_run):
    gc.disable()
    try:
        run = weakref.ref(lopsided_run()[0])
    finally:
        gc.enable()
    assert run() is None
