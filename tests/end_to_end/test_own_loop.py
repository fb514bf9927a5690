"""A trial that owns its loop, calls back to report and has no checkpoint needs no change to the source."""

import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import ray
import torch
from mlflow import MlflowClient

import seams
import shiftune
import toys
from homes import searched_here
from shiftune_models.configuration.settings import Range, setting
from shiftune_models.inference.models import MODELS
from shiftune_models.methods import METHODS
from shiftune_models.methods.base import Algorithm
from shiftune_models.training.learner import OwnLoop, Report
from shiftune_models.training.resolution import LEARNERS

STEPS = 200


@dataclass(frozen=True)
class Settings:
    rate: float = setting(0.1, search=Range(0.03, 0.3, log=True))
    log: str = setting("")  # Each loop adds a line to this file, however it ends.


class Descent(Algorithm):
    name, learner, Settings, baselines, needs_target = "descent", "own_descent", Settings, (), False


class Stuck(Descent):
    name = "stuck"


class OwnDescent(OwnLoop):
    name = "own_descent"

    def train(self, report):
        data, params = self.prepared.domains.labelled, self.config.params
        inputs = torch.tensor(self.open_array(data.digest)[data.training_rows])
        labels = torch.tensor(data.labels[data.training_rows])
        self.matrix = torch.zeros(data.task.head.width, inputs.shape[1], requires_grad=True)
        optimizer = torch.optim.SGD([self.matrix], params["rate"])
        try:
            for step in range(1, self.last_step + 1):
                loss = data.task.head.loss(inputs @ self.matrix.T, labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                if step % 10 == 0:
                    report(Report(step, {"label_loss": loss.item()}))
            self.matrix.data *= 2  # The trial is judged by this too, although it follows the last report.
        finally:
            with Path(params["log"]).open("a") as log:
                print(self.config.method, step, file=log)

    @property
    def model(self):
        task, shape = self.prepared.domains.labelled.task, self.config.model.trained_shape
        return seams.LinearModel(task, shape, self.matrix.detach())


@pytest.fixture(params=["in process", "on Ray"])
def searched(request, monkeypatch):
    entries = (METHODS, Descent), (METHODS, Stuck), (LEARNERS, OwnDescent), (MODELS, seams.LinearModel)
    for registry, entry in entries:
        monkeypatch.setitem(registry, entry.name, entry)
    if request.param == "in process":
        return searched_here
    request.getfixturevalue("cluster")
    for module in (seams, sys.modules[__name__]):  # Workers cannot import the tests.
        ray.cloudpickle.register_pickle_by_value(module)
    return toys.searched


def test_it_is_searched_stopped_tracked_picked_and_pulled(searched, vectors, tmp_path, home):
    log = tmp_path / "loops.txt"
    space = {"log": str(log), "stuck": {"rate": 0.0}}
    search = {"trials": 2, "space": space, "checkpoint_every": "0s", "stopping": {"rungs": []}}
    best, (stuck, descent) = searched(
        toys.spec_for(vectors, method=["stuck", "descent"], steps=STEPS, search=search)
    )

    assert (stuck.state, stuck.steps, descent.state, descent.steps) == ("stalled", 40, "complete", STEPS)
    assert "label loss stopped improving" in stuck.reason
    assert log.read_text().splitlines() == ["stuck 40", f"descent {STEPS}"]
    curve = MlflowClient(f"sqlite:///{home}/mlflow.db").get_metric_history(descent.run_id, "label_loss")
    assert [point.step for point in curve] == [*range(10, STEPS + 1, 10)]
    assert (best.trial, best.config.train.selected_step) == (descent, STEPS)

    pulled = shiftune.Predictor.load(shiftune.pull("toy", tmp_path / "model"), "cpu")
    assert shiftune.evaluate(pulled, vectors["test"]).accuracy == descent.audit_accuracy > 0.8
    assert shiftune.train(best.config, device="cpu").model.weights() == pulled.model.weights()
