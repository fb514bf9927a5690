"""What every learner, and every model that one makes, has to do. A new one names a method here.

A user's function and the model of scenes have tests of their own.
"""

from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from scene_toys import write_pair
from shiftune_models import train
from shiftune_models.configuration.config import Member
from shiftune_models.inference.evaluation import evaluate
from shiftune_models.inference.exporting import export
from shiftune_models.inference.models import MODELS
from shiftune_models.inference.prediction_files import predict
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs.text.words import term_counts
from shiftune_models.training.learner import Combining, Report, Rewindable
from shiftune_models.training.refit.configs import refit_config
from shiftune_models.training.resolution import LEARNERS
from toys import drafted, trained, trainer_for

METHOD_OF_LEARNER = {
    "gradient": "dann",
    "simple": "trees",
    "terms": "tfidf",
    "ensemble": "ensemble",
    "refit": "refit",
    "one_shot": "ridge",
}
METHOD_OF_MODEL = {
    "network": "dann",
    "simple": "trees",
    "terms": "tfidf",
    "ensemble": "ensemble",
    "refit": "refit",
    "linear": "ridge",
}
FROZEN_OF_SCENES = {"dense": True, "dense_tuning": False}
MEMBERS = Member(0, 1, "dann", {"batch_norm": "joint"}), Member(1, 1, "linear", {})


@pytest.fixture(params=["vectors", "series", "amounts"])
def configure(request, toy_seams):
    places = request.getfixturevalue(request.param)

    def configured(method):
        if (request.param, method) in (("series", "ridge"), ("series", "tfidf"), ("amounts", "tfidf")):
            pytest.skip("It reads other data.")
        own = request.getfixturevalue("text") if method == "tfidf" else places
        config = drafted(
            method, own, steps=100, **{"batch_norm": "joint", "dropout": 0.0} if method == "dann" else {}
        )
        if method == "refit":
            config = refit_config(replace(config, members=MEMBERS), 0, "accuracy", target_train=own["target"])
            return config, own["test"]
        return replace(config, members=MEMBERS * (method == "ensemble")), own["test"]

    return configured


@pytest.mark.parametrize("name", [*(x for x in LEARNERS if x not in FROZEN_OF_SCENES), "one_shot"])
def test_a_learner_reports_up_to_its_step_repeats_and_resumes(name, configure, tmp_path):
    check_learner(name, configure(METHOD_OF_LEARNER[name])[0], 30, tmp_path)


@pytest.mark.parametrize("name", FROZEN_OF_SCENES)
def test_so_does_a_learner_of_scenes(name, tmp_path):
    source, target, _ = write_pair(tmp_path, 6)
    model = {"backbone": "tiny", "image_size": 64, "frozen": FROZEN_OF_SCENES[name]}
    config = drafted("dann", {"source": source, "target": target}, 10, model, crop=32)
    check_learner(name, config, 4, tmp_path)


def check_learner(name, config, step, folder):
    first, second, resumed = (trainer_for(config.ending_at(step), folder) for _ in range(3))
    reports = list(first.run())
    assert type(first) is LEARNERS[name] and reports[-1].step == first.steps_done == step
    assert next(second.run()) == reports[0]
    resumed.restore(second.checkpoint())
    assert list(resumed.run()) == reports[1:]
    assert resumed.model.weights() == first.model.weights()


def test_a_network_can_look_back_and_is_then_as_it_was(configure, tmp_path):
    learner = trainer_for(configure("dann")[0].ending_at(10), tmp_path)
    assert isinstance(learner, Rewindable)
    early, snapshot = learner.model.weights(), learner.snapshot()
    list(learner.run())
    late = learner.model.weights()
    with learner.rewound(snapshot):
        assert learner.model.weights() == early != late
    assert learner.model.weights() == late


def test_an_ensemble_of_finished_models_trains_nothing_and_is_the_trained_one(vectors, tmp_path):
    config = replace(drafted("ensemble", vectors), members=MEMBERS)
    whole, combined = trained(config, tmp_path), trainer_for(config, tmp_path)
    stored = [(model.name, model.weights()) for model in whole.model.models]
    assert isinstance(combined, Combining)
    combined.combine(stored.__getitem__)
    assert list(combined.run()) == [Report(config.train.steps, {})]
    assert combined.model.weights() == whole.model.weights()


@pytest.mark.parametrize("name", [*(name for name in MODELS if name not in ("function", "scene")), "linear"])
def test_a_model_learns_reopens_and_exports(name, configure, tmp_path):
    config, test = configure(METHOD_OF_MODEL[name])
    made = train(config, tmp_path / "model", device="cpu")
    opened = Predictor.load(tmp_path / "model", "cpu")
    x = pd.read_csv(test)["review"].tolist() if name == "terms" else np.load(test)["x"]
    assert opened.model.name == MODELS[name].name == name and opened.task == made.task
    assert np.array_equal(opened.probabilities(test), made.probabilities(test))
    assert np.allclose(opened.probabilities(x[:1]), made.probabilities(test)[:1], atol=1e-5)
    measured = evaluate(opened, test)
    assert (measured.accuracy or measured.r2) > 0.6
    header = predict(opened, test, tmp_path / "p.csv").read_text().splitlines()[0]
    assert header.split(",") == list(opened.predict(test))
    session = onnxruntime.InferenceSession(export(opened, tmp_path / "model.onnx"))
    found = session.run(
        ["probabilities"], {session.get_inputs()[0].name: term_counts(x).toarray() if name == "terms" else x}
    )[0]
    assert np.allclose(found, made.probabilities(test), atol=1e-4)
