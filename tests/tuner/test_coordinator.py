from contextlib import closing
from dataclasses import replace

import optuna
import pytest

import toys
from shiftune.searching.coordinator import Coordinator
from shiftune.searching.messages import Update
from shiftune.searching.plan import make_plan
from shiftune.searching.study import Study
from shiftune.selection.outputs import OutputShelf
from shiftune.spec import load_spec
from shiftune.stopping import Stop
from shiftune_models.data.store import ArrayStore

STALL = Stop("stalled", "Flat.")


class Silent:
    def started(self, *event):
        pass

    reported = ended = started


@pytest.fixture
def play(vectors, tmp_path):
    """Runs a coordinator on a real study. `ending` gives a trial's score, or its stop."""

    def run(ending, at_rung=False, **search):
        spec = load_spec(toys.spec_for(vectors, search={"baselines": 0} | search))
        plan, _ = make_plan(spec, ArrayStore(tmp_path / "store"))
        with closing(Study(tmp_path / "study.db", plan.space, 0, spec.search.sampler)) as study:
            coordinator = Coordinator(plan, study, study.recover()[0], OutputShelf(tmp_path), Silent())
            while any(coordinator.remaining()):
                trial, _ = coordinator.start_next()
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


def test_a_stall_is_queued_once_more_with_alpha_ten_times_lower(play):
    stalled, retry, third = play(lambda trial: STALL, trials=3)
    assert retry.params == stalled.params | {"alpha_max": 0.1}
    assert (retry.retry_of, third.retry_of) == (0, None)


def test_a_retry_stays_within_the_range_and_the_trial_count(play):
    space = {"alpha_max": {"low": 0.5, "high": 2}}
    assert len(play(lambda trial: STALL, trials=1, space=space)) == 1
    assert play(lambda trial: STALL, trials=2, space=space)[1].params["alpha_max"] == 0.5


@pytest.mark.parametrize("state", ["diverged", "collapsed"])
def test_the_sampler_stops_proposing_what_dies(play, state, tmp_path):
    space = {"lr": {"low": 0.001, "high": 1, "log": True}}
    trials = play(
        lambda trial: Stop(state, "Dead.") if trial.params["lr"] > 0.01 else 1.0, trials=40, space=space
    )
    assert (
        sum(trial.state == state for trial in trials[20:]) < 10
    )  # random search would lose two thirds of these 20
    stored = optuna.load_study(study_name="trials", storage=f"sqlite:///{tmp_path}/study.db").trials
    assert [found.state.name == "PRUNED" for found in stored] == [trial.state == state for trial in trials]


def test_the_best_baseline_runs_again_on_further_seeds(play):
    trials = play(lambda trial: trial.params["lr"], trials=1, baselines=4, baseline_seeds=3)
    best = max(trials[1:5], key=lambda trial: trial.params["lr"])
    assert [(trial.seed, trial.params) for trial in trials[5:]] == [(1, best.params), (2, best.params)]


@pytest.mark.parametrize(("warmup", "state"), [(0, "outranked"), (0.5, "complete")])
def test_no_trial_is_outranked_within_its_own_warmup(play, warmup, state):
    search = {"trials": 4, "space": {"alpha_warmup": warmup}, "stopping": {"warmup_steps": 1}}
    assert play(lambda trial: -float(trial.number), at_rung=True, **search)[-1].state == state
