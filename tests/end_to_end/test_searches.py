"""Whole searches from Python, on real Optuna and MLflow, and on real Ray where that matters."""

import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from ray import tune

import shiftune
import toys
from homes import searched_here
from shiftune_models.methods import METHODS
from shiftune_models.methods.dann import Dann

EXAMPLES = Path(__file__).parents[2] / "examples"
ADAPTING = [name for name in toys.GRADIENT_METHODS if METHODS[name].needs_source]


def assert_round_trip(name, record, test_data, folder):
    """Both the pulled model and one trained again from the config have the trial's accuracy."""
    shiftune.best(name, trial=record.number).config.save(folder / "best.yaml")
    shiftune.train(folder / "best.yaml", folder / "trained", device="cpu")
    shiftune.pull(name, folder / "pulled", trial=record.number)
    weights = [next((folder / model).glob("weights*")).read_bytes() for model in ("trained", "pulled")]
    assert weights[0] == weights[1], record.method
    assert shiftune.evaluate(folder / "trained", test_data, device="cpu").accuracy == record.audit_accuracy


def test_target_labels_steer_nothing(tmp_path, images):
    x, y = toys.shapes(240, 1, shifted=True)
    shuffled = np.random.default_rng(0).permutation(y)
    honest = toys.save_folders(tmp_path / "honest", x, y)
    inputs = {
        "honest": {"target": honest, "audit": honest},
        "scrambled": {
            "target": toys.save_folders(tmp_path / "scrambled", x, shuffled, names=("z", "square", "a")),
            "audit": toys.save(tmp_path / "scrambled.npz", x, np.array(toys.CLASSES)[shuffled]),
        },
    }
    source = {"source": toys.save_folders(tmp_path / "source", *toys.shapes(240, 0))}
    # Runs this short look dead, and must live to be ranked.
    stopping = {"warmup_steps": 8, "probe_accuracy": 1, "collapse_entropy": 0, "unfitted_loss": 10}
    search = {"trials": 11, "baselines": 2, "baseline_seeds": 2, "stopping": stopping}
    search["sampler"] = "tpe"  # which, unlike random draws, follows the scores
    (first, ours), (second, theirs) = (
        searched_here(toys.spec_for(images, name, data_keys=source | data, search=search))
        for name, data in inputs.items()
    )

    def decisions(records):
        return [replace(record, audit={}, seconds=0, run_id=None) for record in records]

    assert decisions(ours) == decisions(theirs)
    assert {"complete", "outranked"} <= {record.state for record in ours}
    assert (first.trial.number, first.verdict, first.evidence) == (
        second.trial.number,
        second.verdict,
        second.evidence,
    )
    assert first.trial.audit_accuracy != second.trial.audit_accuracy


@pytest.mark.oldest
def test_tune_keeps_one_trial_for_a_worker_however_many_it_runs(cluster, vectors, monkeypatch):
    grids, fit = [], tune.Tuner.fit
    monkeypatch.setattr(tune.Tuner, "fit", lambda tuner: grids.append(fit(tuner)))
    _, records = toys.searched(toys.spec_for(vectors, search={"trials": 4, "baselines": 0}))
    assert ([record.state for record in records], [len(grid) for grid in grids]) == (["complete"] * 4, [1])


def test_concurrent_trials_get_different_gpus(cluster, vectors, home, tmp_path, monkeypatch):
    class Meeting(Dann):
        """Its first step lasts until another process has taken one, so the two trials run at once."""

        def after_step(self, batch, optimizer, step):
            (tmp_path / f"{os.getpid()}.began").touch()
            deadline = time.monotonic() + 180
            while len(list(tmp_path.glob("*.began"))) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.1)

    monkeypatch.setitem(METHODS, "dann", Meeting)
    search = {"trials": 2, "baselines": 0, "concurrency": None, "stopping": {"enabled": False}}
    _, records = toys.searched(toys.spec_for(vectors, search=search, resources={}))
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    found = sorted((client.get_run(x.run_id).data.tags["gpu_ids"], x.state) for x in records)
    assert found == [("0", "complete"), ("1", "complete")]


def test_every_adapting_method_round_trips(cluster, images, tmp_path):
    search = {"trials": len(ADAPTING), "concurrency": 2, "stopping": {"enabled": False}}
    _, records = toys.searched(toys.spec_for(images, method=ADAPTING, steps=20, search=search))
    assert [record.method for record in records if not record.is_baseline] == ADAPTING
    for record in records:
        assert_round_trip("toy", record, images["test"], tmp_path)


def test_every_transfer_method_round_trips(images, teacher, tmp_path):
    spec = toys.spec_for(images, method=None, steps=10, search={"trials": 1})
    spec["data"] = {"target_train": images["target"], "audit": images["test"]}
    best, records = searched_here(spec | {"model": {"backbone": "digits", "teachers": teacher}})
    assert {record.method for record in records} == set(toys.GRADIENT_METHODS) - set(ADAPTING)
    assert best.baseline.method == "scratch"
    assert "validation labels" in best.evidence
    for record in records:
        assert_round_trip("toy", record, images["test"], tmp_path)


@pytest.mark.parametrize("frozen", [True, False])
def test_a_pretrained_backbone_round_trips_on_the_default_methods(images, tiny_resnet, tmp_path, frozen):
    model = {"backbone": tiny_resnet, "frozen": frozen}
    best, records = searched_here(toys.spec_for(images, method=None, steps=10, model=model))
    assert records[0].params["lambda_mcc"] > 0
    assert_round_trip("toy", records[0], images["test"], tmp_path)
    assert best.config.model.frozen == frozen


def test_an_ensemble_of_heads_on_frozen_features_round_trips(cluster, images, tiny_resnet, tmp_path):
    model, search = {"backbone": tiny_resnet, "frozen": True}, {"trials": 8}
    _, records = toys.searched(toys.spec_for(images, method=None, model=model, search=search))
    assert {"discriminant", "cdan", "linear"} <= {record.method for record in records}
    assert records[-1].method == "ensemble"
    assert_round_trip("toy", records[-1], images["test"], tmp_path)
    # An export is written only if ONNX Runtime gives the model's probabilities.
    assert shiftune.export(tmp_path / "pulled", tmp_path / "model.onnx").exists()


def test_labels_given_for_choosing_become_the_score(vectors, tmp_path):
    x, y = toys.blobs(30, 2, shifted=True)
    labelled = {"target_validation": toys.save(tmp_path / "v.npz", x, (y + 1) % 3)}
    _, without = searched_here(toys.spec_for(vectors, "without"))
    best, given = searched_here(toys.spec_for(vectors, "given", data_keys=labelled))
    shiftune.pull("given", tmp_path / "model")
    assert shiftune.evaluate(tmp_path / "model", labelled["target_validation"]).accuracy == best.trial.score
    assert given[0].score < 0.5 < without[0].score


@pytest.mark.usefixtures("own_methods")
def test_a_users_own_method_and_validator_are_searched(cluster, vectors):
    code = [str(EXAMPLES / "entropy_dann.py"), str(EXAMPLES / "margin_validator.py")]
    spec = toys.spec_for(vectors, method="entropy_dann", code=code, selection={"validator": "margin"})
    _, records = toys.searched(spec)
    own = [record for record in records if record.method == "entropy_dann"]
    assert [record.state for record in own] == ["complete"] * 2
    assert own[0].params["lambda_entropy"] != own[1].params["lambda_entropy"]
    assert all(0 < record.score <= 1 for record in own)


@pytest.mark.parametrize("searched", [toys.searched, searched_here])
def test_reverse_validation_ranks_the_finalists(searched, cluster, vectors):
    selection = {"validator": "reverse", "finalists": 2}
    best, records = searched(
        toys.spec_for(vectors, selection=selection, search={"trials": 3, "baselines": 0})
    )
    assert best.trial in sorted(records, key=lambda record: -record.score)[:2]
    assert (best.baseline, best.verdict) == (None, "unsure")


@pytest.mark.usefixtures("own_methods")
def test_a_failing_trial_or_a_dying_worker_does_not_end_the_search(cluster, vectors, tmp_path):
    (tmp_path / "broken.py").write_text(toys.BROKEN_METHODS)
    spec = toys.spec_for(
        vectors, method=["raises", "exits", "poisons", "dann"], search={"trials": 4, "baselines": 0}
    )
    best, records = toys.searched(spec | {"code": str(tmp_path / "broken.py")})
    assert [record.state for record in records] == ["failed", "failed", "failed", "complete"]
    assert records[0].reason == "ValueError: no such luck"
    assert "worker died 3 times: The actor died" in records[1].reason
    assert "device-side assert" in records[2].reason
    assert best.trial.number == 3


def test_further_seeds_of_the_baseline_wait_for_its_grid_and_more_trials_extend_a_search(cluster, vectors):
    search = {"trials": 1, "baselines": 3, "baseline_seeds": 3, "concurrency": 2}
    best, records = toys.searched(toys.spec_for(vectors, search=search))
    assert [(record.seed, record.params) for record in records[-2:]] == [
        (n, best.baseline.params) for n in (1, 2)
    ]
    _, extended = searched_here(toys.spec_for(vectors, search=search | {"trials": 2}))
    assert extended[:-1] == records
    with pytest.raises(shiftune.InputError, match=r"train\.steps"):
        searched_here(toys.spec_for(vectors, steps=41, search=search))
