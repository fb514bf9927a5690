"""What every learner, and every model that one makes, has to do. A new one names a method here."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from shiftune_models import train
from shiftune_models.configuration.config import DataConfig, Member
from shiftune_models.inference.evaluation import evaluate
from shiftune_models.inference.exporting import export
from shiftune_models.inference.models import MODELS
from shiftune_models.inference.prediction_files import predict
from shiftune_models.inference.predictor import Predictor
from shiftune_models.methods import METHODS
from shiftune_models.training.resolution import LEARNERS
from toys import config_for, opened_for, trainer_for

METHOD_OF_LEARNER = {"gradient": "dann", "simple": "trees", "ensemble": "ensemble", "one_shot": "ridge"}
METHOD_OF_MODEL = {"network": "dann", "simple": "trees", "ensemble": "ensemble", "linear": "ridge"}
MEMBERS = Member(0, 1, "dann", {}), Member(1, 1, "linear", {})


@pytest.fixture(params=["vectors", "series"])
def configure(request, toy_seams):
    places = request.getfixturevalue(request.param)
    model = opened_for(DataConfig(places["source"]))[1]

    def configured(method):
        if request.param == "series" and METHODS[method].tasks:
            pytest.skip("It classifies, and these labels are numbers.")
        config = config_for(method, places, steps=100, model=model)
        return replace(config, members=MEMBERS * (method == "ensemble")), places["test"]

    return configured


@pytest.mark.parametrize("name", [*LEARNERS, "one_shot"])
def test_a_learner_reports_up_to_its_step_repeats_and_resumes(name, configure, tmp_path):
    config, _ = configure(METHOD_OF_LEARNER[name])
    first, second, resumed = (trainer_for(config.ending_at(30), tmp_path) for _ in range(3))
    reports = list(first.run())
    assert type(first) is LEARNERS[name] and reports[-1].step == first.steps_done == 30
    assert next(second.run()) == reports[0]
    resumed.restore(second.checkpoint())
    assert list(resumed.run()) == reports[1:]
    assert resumed.model.weights() == first.model.weights()


@pytest.mark.parametrize("name", [*LEARNERS, "one_shot"])
def test_a_learner_can_look_back_and_is_then_as_it_was(name, configure, tmp_path):
    learner = trainer_for(configure(METHOD_OF_LEARNER[name])[0], tmp_path)
    early, snapshot = learner.model.weights(), learner.snapshot()
    list(learner.run())
    late = learner.model.weights()
    with learner.rewound(snapshot):
        assert learner.model.weights() == early != late
    assert learner.model.weights() == late


@pytest.mark.parametrize("name", [*MODELS, "linear"])
def test_a_model_learns_reopens_and_exports(name, configure, tmp_path):
    config, test = configure(METHOD_OF_MODEL[name])
    made = train(config, tmp_path / "model", device="cpu")
    opened, x = Predictor.load(tmp_path / "model", "cpu"), np.load(test)["x"]
    assert type(opened.model) is MODELS[name] and opened.task == made.task
    assert np.array_equal(opened.probabilities(test), made.probabilities(test))
    assert np.allclose(opened.probabilities(x[:1]), made.probabilities(test)[:1], atol=1e-5)
    assert evaluate(opened, test).accuracy > 0.6
    header = predict(opened, test, tmp_path / "p.csv").read_text().splitlines()[0]
    assert header.split(",") == list(opened.predict(test))
    session = onnxruntime.InferenceSession(export(opened, tmp_path / "model.onnx"))
    found = session.run(["probabilities"], {session.get_inputs()[0].name: x})[0]
    assert np.allclose(found, made.probabilities(test), atol=1e-4)
