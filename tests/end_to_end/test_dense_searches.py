"""The whole life of a search for masks, and of one for boxes."""

import pickle
import shutil
from pathlib import Path

import pytest

import shiftune
from dense_toys import TASKS, dense_spec, label_some, write
from homes import search_here
from shiftune.engine.executor import InProcess
from shiftune.engine.trial_run import TrialRun
from shiftune_models.errors import InputError
from shiftune_models.estimate import NO_ESTIMATE
from shiftune_models.inference.model_folder import WEIGHTS


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("task", TASKS)
def test_a_search_goes_from_its_spec_to_a_model_that_labels_improve(task, monkeypatch):
    spec, metric = dense_spec(task, steps=30, trials=4), TASKS[task]
    advance, calls = TrialRun.advance, iter(range(30))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrialRun, "advance", lambda run: interrupted_after(calls) or advance(run))
        search_here(spec)

    best = search_here(spec)
    trials = shiftune.trials("toy")
    assert sorted({x.state for x in trials}) == ["complete", "interrupted"]
    assert best.baseline.method == trials[-1].method == "ensemble"
    assert best.verdict != "helped" and best.estimate is None and not best.should_ship
    assert NO_ESTIMATE in best.advice
    assert "--count 5" in shiftune.report("toy", "report.html").read_text()
    shiftune.pull("toy", "model")
    assert shiftune.evaluate("model", "audit").to_dict()[metric] == pytest.approx(best.trial.audit[metric])
    assert best.trial.audit[metric] > 0.5

    asked = shiftune.suggest_labels("toy", output="form.csv")
    with pytest.raises(InputError, match="Label those pictures, and give a"):
        shiftune.best("toy", labels="form.csv")
    refit = shiftune.best("toy", labels=label_some(task, asked))
    assert (refit.estimate.metric, refit.estimate.labels, shiftune.trials("toy")[-1].labels) == (metric, 5, 5)
    assert refit.estimate.low < refit.trial.audit[metric] <= refit.estimate.high
    assert not {*asked} & {*shiftune.suggest_labels("toy")}

    shiftune.train(best.config, "trained", labels="labels", track=False)
    shiftune.pull("toy", "refit", trial=shiftune.trials("toy")[-1].number)
    assert Path("trained", WEIGHTS).read_bytes() == Path("refit", WEIGHTS).read_bytes()
    shutil.rmtree("labels")
    assert shiftune.best("toy").estimate == refit.estimate


def test_validation_pictures_choose_and_estimate_and_the_search_can_be_extended():
    spec = dense_spec("segmentation", steps=20, baselines=1)
    spec["data"]["target_validation"] = str(write("segmentation", "few", 2, tint=30, count=6))
    assert len(search_here(spec, trials=1).members) == 1
    best = search_here(spec, trials=4)
    assert [x.method for x in shiftune.trials("toy")][-1] == "ensemble"
    assert (best.estimate.metric, best.estimate.labels) == ("dice", 6)
    shiftune.pull("toy", "model")
    assert shiftune.evaluate("model", "few").to_dict()["dice"] == pytest.approx(best.trial.score)
    assert best.estimate.low < best.trial.audit["dice"] < best.estimate.high


def test_pictures_that_every_trial_has_learnt_never_judge(caplog):
    spec = dense_spec("segmentation", steps=4, trials=1, baselines=1)
    spec["data"]["target_train"] = str(write("segmentation", "few", 1, tint=30, count=7))
    search_here(spec)
    assert sorted(shiftune.suggest_labels("toy")) == ["07.png", "08.png", "09.png"]
    with pytest.raises(InputError, match="Every trial has learnt them"):
        shiftune.best("toy", labels="few")
    assert shiftune.best("toy", labels=label_some("segmentation", ["00.png", "09.png"])).estimate.labels == 1
    assert "'00.png', are in data.target_train" in caplog.text


def test_with_a_gpu_a_worker_builds_the_ensemble(monkeypatch):
    names, local = [], InProcess.map

    def remote(executor, what, work, calls):
        names.append(what)
        return local(executor, what, work, pickle.loads(pickle.dumps(calls)))

    monkeypatch.setattr(InProcess, "has_gpu", True)
    monkeypatch.setattr(InProcess, "map", remote)
    search_here(dense_spec("segmentation", steps=4, trials=4, baselines=1))
    assert names == ["Mixing"] and shiftune.trials("toy")[-1].audit["dice"] > 0


def test_class_shares_are_refused_since_nothing_would_heed_them():
    with pytest.raises(InputError, match="class_shares cannot serve detection"):
        search_here(dense_spec("detection") | {"selection": {"class_shares": {"brick": 1, "leaf": 2}}})


def interrupted_after(calls):
    if next(calls, None) is None:
        raise KeyboardInterrupt
