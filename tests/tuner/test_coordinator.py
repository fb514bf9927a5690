from dataclasses import replace

import optuna
import pytest

import toys
from driving import driver
from shiftune.engine.messages import Update
from shiftune.engine.stopping import Stop
from shiftune.specs.space import Candidate

STALL = Stop("stalled", "Flat.")
ONE_START = {"recipe": "published"}  # A tuned search starts from a lower alpha too.


@pytest.fixture
def play(vectors, tmp_path):
    """Runs a coordinator on a real study. `ending` gives a trial's score, or its stop."""

    def run(ending, at_rung=False, warm_starts=(), **search):
        with driver(
            toys.spec_for(vectors, search={"baselines": 0} | search), tmp_path, warm_starts
        ) as coordinator:
            while trial := coordinator.start_next():
                update, found = Update(40, 1.0, last=True), ending(trial)
                if isinstance(found, Stop):
                    update.stop = found
                else:
                    update.selected = {"score": found, "source_accuracy": found, "source_log_loss": 0.0}
                # The same news first comes at the first rung.
                if not at_rung or coordinator.report(trial, replace(update, step=16, last=False)):
                    coordinator.report(trial, update)
        return coordinator.trials

    return run


def test_the_papers_setting_is_first_within_the_specs_ranges(play):
    first = play(lambda trial: 1.0, space={"lr": {"low": 0.05, "high": 0.1}})[0]
    assert (first.params["alpha_max"], first.params["alpha_schedule"], first.params["lr"]) == (
        1,
        "sigmoid",
        0.05,
    )


def test_a_short_search_tries_a_lower_alpha_before_the_sampler_chooses(play):
    assert [trial.params["alpha_max"] for trial in play(lambda trial: 1.0, trials=2)] == [1, 0.2]


def test_a_stall_is_queued_once_more_with_alpha_ten_times_lower(play):
    stalled, retry, third = play(lambda trial: STALL, trials=3, **ONE_START)
    assert retry.params == stalled.params | {"alpha_max": 0.1}
    assert (retry.retry_of, third.retry_of) == (0, None)


def test_a_retry_stays_within_the_range_and_the_trial_count(play):
    space = {"alpha_max": {"low": 0.5, "high": 2}}
    assert len(play(lambda trial: STALL, trials=1, space=space, **ONE_START)) == 1
    assert play(lambda trial: STALL, trials=2, space=space, **ONE_START)[1].params["alpha_max"] == 0.5


@pytest.mark.parametrize("state", ["diverged", "collapsed", "failed"])
def test_the_sampler_stops_proposing_what_dies(play, state, tmp_path):
    space = {"lr": {"low": 0.001, "high": 1, "log": True}}
    trials = play(
        lambda trial: Stop(state, "Dead.") if trial.params["lr"] > 0.01 else 1.0,
        trials=40,
        space=space,
        sampler="tpe",
    )
    # Random search would lose two thirds of these 20.
    assert sum(trial.state == state for trial in trials[20:]) < 10
    stored = optuna.load_study(study_name="toy", storage=f"sqlite:///{tmp_path}/study.db").trials
    assert [found.state.name == "PRUNED" for found in stored] == [trial.state == state for trial in trials]


def test_the_best_baseline_runs_again_on_further_seeds(play):
    trials = play(lambda trial: trial.params["lr"], trials=1, baselines=4, baseline_seeds=3)
    best = max(trials[1:5], key=lambda trial: trial.params["lr"])
    assert [(trial.seed, trial.params) for trial in trials[5:]] == [(1, best.params), (2, best.params)]


@pytest.mark.parametrize(("warmup", "state"), [(0, "outranked"), (0.5, "complete")])
def test_no_trial_is_outranked_within_its_own_warmup(play, warmup, state):
    search = {"trials": 4, "space": {"alpha_warmup": warmup}, "stopping": {"warmup_steps": 1}}
    assert play(lambda trial: -float(trial.number), at_rung=True, **search)[-1].state == state


def test_the_scores_at_each_rung_outlive_the_driver(play):
    search = {"space": {"alpha_warmup": 0}, "stopping": {"warmup_steps": 1}}
    play(lambda trial: 1.0, at_rung=True, trials=3, **search)
    assert play(lambda trial: 0.0, at_rung=True, trials=4, **search)[-1].state == "outranked"


def test_a_continued_search_does_not_repeat_its_draws(play):
    for count in range(1, 6):
        trials = play(lambda trial: 1.0, trials=count, sampler="random", **ONE_START)
    assert len({trial.params["lr"] for trial in trials}) == 5


@pytest.mark.parametrize(
    "changed",
    [{"lr": {"low": 0.2, "high": 0.3}}, {"lr": 0.25, "alpha_schedule": {"choices": ["constant", "linear"]}}],
)
def test_a_changed_range_extends_a_search_and_keeps_its_trials(play, changed):
    before = play(lambda trial: trial.params["lr"], trials=10)
    after = play(lambda trial: trial.params["lr"], trials=21, space=changed)
    assert after[:10] == before
    assert all(0.2 <= trial.params["lr"] <= 0.3 for trial in after[10:])


def test_the_configs_to_start_from_come_first(play):
    (own,) = play(lambda trial: 1.0, trials=1)
    lead = Candidate("dann", own.params | {"lr": 0.0123})
    assert play(lambda trial: 1.0, trials=2, warm_starts=[lead])[1].params == lead.params


def test_interrupted_trials_do_not_count_and_ending_twice_changes_nothing(vectors, tmp_path, play):
    with driver(toys.spec_for(vectors, search={"baselines": 0}), tmp_path) as coordinator:
        trial = coordinator.start_next()
        coordinator.interrupt()
        coordinator.end(trial, "complete", None)
    assert [each.state for each in play(lambda trial: 1.0)] == ["interrupted", "complete", "complete"]
