"""A spec's training function on the stock stack: Tune, OptunaSearch, ASHA and MLflowLoggerCallback.

It searches DANN, CDAN and MCC with the spec's own settings. It scores five times a trial, by source accuracy
plus InfoMax, which needs no target labels. The pick is audited after the clock has stopped.
"""

import argparse
import json
import math
import tempfile
import time
from pathlib import Path

import numpy as np
import ray
import torch
import yaml
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from loops import digits
from shiftune_models.configuration.config import Config, DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.functions.adapter import adapter_settings
from shiftune_models.functions.run import Run

STEPS, SCORED_EVERY, SCORED_ROWS = 100, 20, 3000  # Reports count a trial's progress in these steps.
SPACE = {
    "method": tune.choice(["dann", "cdan", "mcc"]),
    "alpha_max": tune.loguniform(0.01, 10),
    "alpha_schedule": tune.choice(["sigmoid", "linear", "cosine", "constant"]),
    "lambda_domain": tune.loguniform(0.3, 3),
    "lambda_mcc": tune.loguniform(0.1, 3),
    "batch_norm": tune.choice(["per_domain", "joint"]),
}


class Reporter:
    def adapted(self, adapter):
        self.adapter, self.score, self.curves = adapter, 0.0, {}

    def report(self, report):
        self.curves = {"step": report.step, **report.curves}
        if report.step % SCORED_EVERY == 0:
            self.score = self.measure()
        if report.step < STEPS:
            tune.report(self.curves | {"score": self.score})

    def measure(self):
        validation, target = self.adapter.validation, self.adapter.target
        logits = torch.cat([self.adapter.infer(batch, True)[0] for batch in validation.fixed()])
        accuracy = (logits.argmax(1).numpy() == validation.labels()).mean()
        batches = target.fixed(np.arange(SCORED_ROWS))
        guesses = torch.cat([self.adapter.infer(batch)[0] for batch in batches]).softmax(1)
        infomax = torch.special.entr(guesses.mean(0)).sum() - torch.special.entr(guesses).sum(1).mean()
        return float(accuracy + infomax.nan_to_num() / math.log(guesses.shape[1]))


def trial(settings):
    method = settings["method"]
    params = {key: x for key, x in settings.items() if key not in SPACE or key in adapter_settings(method)}
    model = ModelConfig("function", (1,), kind="tensors")
    config = Config(method, DataConfig(), model, TrainConfig(steps=STEPS), params, function="digits:train")
    reporter = Reporter()
    with tempfile.TemporaryDirectory() as folder:
        network = digits.train(Run(config, torch.device("cpu"), Path(folder), reporter))
        torch.save(network.state_dict(), Path(folder, "weights.pt"))
        last = reporter.curves | {"score": reporter.score}
        tune.report(last, checkpoint=tune.Checkpoint.from_directory(folder))


def search(own_space, trials, folder):
    space = {
        name: tune.choice(own["choices"]) if "choices" in own else tune.loguniform(own["low"], own["high"])
        for name, own in own_space.items()
    }
    ray.init(address="local", include_dashboard=False)
    logger = MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name="a", save_artifact=True)
    results = tune.Tuner(
        trial,
        param_space=SPACE | space,
        tune_config=tune.TuneConfig(
            metric="score",
            mode="max",
            search_alg=OptunaSearch(seed=0),
            scheduler=ASHAScheduler("step", max_t=STEPS, grace_period=SCORED_EVERY),
            num_samples=trials,
        ),
        run_config=tune.RunConfig(storage_path=folder, callbacks=[logger], verbose=0),
    ).fit()
    ray.shutdown()
    assert not results.errors, results.errors
    return max((each for each in results if each.checkpoint), key=lambda each: each.metrics["score"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--trials", type=int, required=True)
    parser.add_argument("--started", type=float, required=True, help="the time at which this was launched")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        pick = search(yaml.safe_load(options.spec.read_text())["search"]["space"], options.trials, folder)
        seconds = time.time() - options.started
        network = digits.Net().eval()
        network.load_state_dict(torch.load(Path(pick.checkpoint.path, "weights.pt")))
    images, labels = digits.read("audit").tensors
    accuracy = (network(images).argmax(1) == labels).float().mean().item()
    options.output.write_text(json.dumps({"seconds": seconds, "pick": 100 * accuracy}))


if __name__ == "__main__":
    main()
