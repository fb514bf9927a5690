import time
from contextlib import ExitStack
from dataclasses import replace

import pytest
import torch

import toys
from driving import driver, workload_of
from shiftune import ShiftuneError
from shiftune.engine.dispatch import Dispatcher
from shiftune.engine.gpus import Gpu
from shiftune.engine.messages import Update
from shiftune.engine.trial_run import TrialRun
from shiftune_models.data.store import ArrayStore
from shiftune_models.methods import METHODS

DONE = Update(40, 1.0, selected={"score": 1.0}, last=True)


@pytest.fixture
def dispatching(vectors, tmp_path):
    """Gives a dispatcher for a cluster of three slots, and its trials."""

    def start(storage=None, slots=3, **search):
        spec = toys.spec_for(vectors, search={"baselines": 0, "trials": 5} | search)
        coordinator = stack.enter_context(driver(spec, tmp_path, storage=storage))
        return Dispatcher(coordinator, lambda idle: slots), coordinator.trials

    with ExitStack() as stack:
        yield start


def test_workers_are_asked_for_up_to_the_slots_and_configs_only_once_they_run(dispatching):
    dispatcher, trials = dispatching()
    assert (dispatcher.wanted_workers(), trials) == (3, [])
    for worker in "abc":
        dispatcher.assign(worker)
        dispatcher.report(worker, DONE)
    assert dispatcher.wanted_workers() == 2


def test_a_trial_whose_worker_died_is_first_in_line_with_its_checkpoint(dispatching, tmp_path):
    dispatcher, trials = dispatching()
    first = dispatcher.assign("a")
    dispatcher.report("a", Update(2, 1.0, checkpointed=True, checkpoint=b"at step 2"))
    dispatcher.died("a", "Pre-empted.", had_started=True)
    again = dispatcher.assign("b")
    assert (again.config, again.checkpoint, len(trials)) == (first.config, b"at step 2", 1)
    assert not dispatcher.report("a", DONE)  # a late word from the dead
    dispatcher.report("b", DONE)
    assert (trials[0].state, list((tmp_path / "checkpoints").iterdir())) == ("complete", [])


def test_a_checkpoint_that_came_through_the_driver_goes_back_that_way(dispatching):
    dispatcher, _ = dispatching(storage="memory://relayed")
    dispatcher.assign("a")
    update = Update(2, 1.0, checkpointed=True, checkpoint=b"at step 2")
    dispatcher.report("a", update)
    assert update.checkpoint is None  # or Tune would hold it until the search ends
    dispatcher.died("a", "Pre-empted.", had_started=True)
    assert dispatcher.assign("b").checkpoint == b"at step 2"


@pytest.mark.parametrize(("steps", "state"), [((2, 2, 2), "failed"), ((2, 4, 6, 8, 10), "running")])
def test_only_a_trial_that_gets_no_further_is_given_up(dispatching, steps, state):
    dispatcher, trials = dispatching()
    for step in steps:
        dispatcher.assign("a")
        dispatcher.report("a", Update(step, 1.0))
        dispatcher.died("a", "Pre-empted.", had_started=True)
    assert [trial.state for trial in trials] == [state]


A, B, C = (Gpu("node", ids, "host") for ids in "012")


def die_on(dispatcher, *gpus):
    for gpu in gpus:
        assert dispatcher.admits("w", gpu)
        dispatcher.assign("w", gpu)
        dispatcher.died("w", "CUDA error", had_started=True)


@pytest.fixture
def on_one_gpu(tables, tmp_path):
    """Gives a dispatcher of a table's search on a node with one GPU, and its trials."""

    def start(cores, method=None, **search):
        spec = toys.spec_for(tables, method=method, search={"trials": 20, "baselines": 2} | search)
        coordinator = stack.enter_context(driver({k: x for k, x in spec.items() if x}, tmp_path))
        return Dispatcher(coordinator, lambda idle: 1, lambda n, idle: cores - n), coordinator.trials

    with ExitStack() as stack:
        yield start


def run_all(dispatcher, **worker):
    """Return the learners of the trials that one worker gets."""
    learners = []
    while assignment := dispatcher.assign("w", **worker):
        learners.append(METHODS[assignment.config.method].learner)
        dispatcher.report("w", DONE)
    return learners


def test_trials_that_use_no_gpu_fill_the_cores_beside_it(on_one_gpu):
    dispatcher, trials = on_one_gpu(cores=6)
    assert (dispatcher.wanted_workers(), dispatcher.wanted_workers(is_spare=True)) == (1, 5)
    assert set(run_all(dispatcher, gpu=A)) == {"gradient"}
    assert (dispatcher.wanted_workers(), dispatcher.wanted_workers(is_spare=True)) == (0, 6)
    assert set(run_all(dispatcher, is_spare=True)) == {"simple"}
    assert (dispatcher.work, sum(not trial.is_baseline for trial in trials)) == (0, 19)  # and the ensemble


def test_with_no_core_to_spare_the_gpus_worker_runs_every_trial(on_one_gpu):
    dispatcher, _ = on_one_gpu(cores=1)
    assert (dispatcher.wanted_workers(), dispatcher.wanted_workers(is_spare=True)) == (1, 0)
    learners = run_all(dispatcher, gpu=A)
    assert "simple" in learners[:4] and learners[-1] == "gradient" and not dispatcher.work


def test_a_search_of_simple_learners_asks_for_no_gpu(on_one_gpu):
    dispatcher, _ = on_one_gpu(cores=16, method="trees")
    assert (dispatcher.wanted_workers(), dispatcher.wanted_workers(is_spare=True)) == (0, 16)


def test_a_simple_learner_that_the_sampler_chooses_goes_to_a_free_core(on_one_gpu):
    dispatcher, trials = on_one_gpu(cores=30, method=["dann", "linear"], sampler="random", baselines=0)
    assert set(run_all(dispatcher, gpu=A)) == {"gradient"}
    assert len(run_all(dispatcher, is_spare=True)) == sum(trial.method == "linear" for trial in trials) > 2
    assert [trial.state for trial in trials] == ["complete"] * 20


def test_a_network_whose_worker_died_waits_for_a_gpu(on_one_gpu):
    dispatcher, _ = on_one_gpu(cores=4)
    first = dispatcher.assign("a", A)
    dispatcher.died("a", "Pre-empted.", had_started=True)
    assert "gradient" not in run_all(dispatcher, is_spare=True)
    assert dispatcher.assign("b", A).number == first.number


def test_a_lost_node_may_take_every_spare_worker_before_it_starts(on_one_gpu):
    dispatcher, _ = on_one_gpu(cores=16, method="trees")
    for _ in range(16 + 5):
        dispatcher.died("w", "Pre-empted.", had_started=False)
    with pytest.raises(ShiftuneError, match="die before they start"):
        dispatcher.died("w", "Pre-empted.", had_started=False)


def test_a_gpu_that_fails_its_test_gets_no_trial_and_another_worker_is_asked_for(dispatching, caplog):
    dispatcher, trials = dispatching(trials=1)
    assert not dispatcher.admits("a", replace(A, fault="It computes wrong numbers."))
    assert (trials, dispatcher.wanted_workers()) == ([], 2)
    assert "GPU 0 of host gets no more trials. It computes wrong numbers." in caplog.text


def test_without_a_working_gpu_the_search_stops_with_the_cause(dispatching):
    dispatcher, trials = dispatching()
    with pytest.raises(ShiftuneError, match=r"No GPU is left that works\. GPU 2 of host: ECC"):
        for gpu in (A, B, C):
            dispatcher.admits(gpu.ids, replace(gpu, fault="ECC"))
    assert trials == []


def test_a_node_with_an_old_driver_runs_trials_only_until_a_gpu_works_elsewhere(dispatching):
    dispatcher, _ = dispatching()
    old = Gpu("other", "0", problem="The driver is old.")
    assert [dispatcher.admits("w", gpu) for gpu in (old, A, old)] == [True, True, False]


def test_deaths_on_a_bad_gpu_are_not_held_against_the_trial(dispatching):
    dispatcher, trials = dispatching()
    die_on(dispatcher, A, B, A, C)
    assert (dispatcher.admits("a", A), [trial.state for trial in trials]) == (False, ["running"])


def test_a_trial_that_dies_on_every_gpu_fails_and_retires_none(dispatching):
    dispatcher, trials = dispatching(trials=1)
    die_on(dispatcher, A, A, B, B, C)
    assert [trial.state for trial in trials] == ["failed"]
    assert all(dispatcher.admits(gpu.ids, gpu) for gpu in (A, B, C))


def test_the_only_gpu_failing_under_load_stops_the_search_and_fails_no_trial(dispatching):
    dispatcher, trials = dispatching(slots=1)
    with pytest.raises(ShiftuneError, match=r"No GPU is left .* Every trial dies on it: CUDA error"):
        die_on(dispatcher, *[A] * 9)
    assert [trial.state for trial in trials] == ["running"] * 3  # so the driver interrupts them


def test_a_trial_that_dies_on_the_only_gpu_fails_once_another_ends_there_or_none_is_left(dispatching):
    dispatcher, trials = dispatching(slots=1, trials=3)
    die_on(dispatcher, A, A, A)
    dispatcher.assign("w", A)
    dispatcher.report("w", DONE)
    die_on(dispatcher, A, A, A)
    assert ([trial.state for trial in trials], dispatcher.work) == (["failed", "complete", "failed"], 0)


def test_a_gpu_that_hangs_is_retired_and_its_trial_goes_on(dispatching):
    dispatcher, trials = dispatching()
    for _ in range(2):
        dispatcher.assign("a", A)
        assert dispatcher.end_hung(waited=-7200) == ["a"]
    assert not dispatcher.admits("a", A)
    dispatcher.assign("b", B)
    dispatcher.report("b", DONE)
    assert [trial.state for trial in trials] == ["complete"]


def test_a_search_does_not_wait_for_ever_on_bad_gpus_alone(dispatching, monkeypatch):
    dispatcher, _ = dispatching()
    assert dispatcher.admits("lost with its node", B)
    assert not dispatcher.admits("a", replace(A, fault="ECC"))
    monkeypatch.setattr("shiftune.engine.dispatch._MOST_IDLE_SECONDS", 0)
    with pytest.raises(ShiftuneError, match="No GPU is left"):
        dispatcher.admits("a", replace(A, fault="ECC"))


def test_a_gpu_that_kills_each_new_worker_does_not_end_the_trials_of_others(dispatching):
    dispatcher, trials = dispatching()
    dispatcher.assign("good", B)
    for worker in range(20):
        dispatcher.died(str(worker), "Segmentation fault", had_started=False)
    dispatcher.report("good", DONE)
    assert trials[0].state == "complete"


def test_workers_that_never_start_end_the_search_with_their_cause(dispatching):
    dispatcher, _ = dispatching()
    with pytest.raises(ShiftuneError, match="No module named torch"):
        for worker in range(20):
            dispatcher.died(str(worker), "No module named torch", had_started=False)


def test_time_that_the_driver_was_away_is_not_held_against_a_worker(dispatching):
    dispatcher, trials = dispatching(report_timeout="0.01s")
    dispatcher.assign("a")
    time.sleep(0.02)
    assert dispatcher.end_hung(waited=60) == []
    assert dispatcher.end_hung(waited=-60) == ["a"]
    assert "timed out" in trials[0].reason


def test_past_the_time_budget_running_trials_finish_and_none_starts(dispatching):
    dispatcher, trials = dispatching(time_budget="0.01s")
    dispatcher.assign("a")
    time.sleep(0.02)
    assert (dispatcher.assign("b"), dispatcher.work) == (None, 1)
    dispatcher.report("a", DONE)
    assert (dispatcher.work, [trial.state for trial in trials]) == (0, ["complete"])


@pytest.mark.parametrize("reports", [1, 9, 19])
def test_a_trial_goes_on_from_a_checkpoint_to_the_very_same_end(vectors, tmp_path, reports):
    store, spec = ArrayStore(tmp_path / "store"), toys.spec_for(vectors)
    with driver(spec, tmp_path) as coordinator:
        plan = coordinator.plan
        config = plan.config(coordinator.start_next())
    workload = workload_of(plan, store)
    whole, resumed = (TrialRun(config, workload, store.open, torch.device("cpu")) for _ in range(2))
    sent = [whole.advance() for _ in range(reports)]
    resumed.restore(whole.checkpoint())
    ours, theirs = ([run.advance() for _ in range(20 - reports)] for run in (whole, resumed))
    assert [(each.curves, each.selected) for each in ours] == [
        (each.curves, each.selected) for each in theirs
    ]
    weights = [[each.outcome.weights for each in sent + rest if each.outcome][-1] for rest in (ours, theirs)]
    assert weights[0] == weights[1]
