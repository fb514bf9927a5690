"""Two gloo workers under torchrun."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import workers_loop
from shiftune_models import Config, Run
from shiftune_models.configuration.config import DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.functions.distributed import group_of_one

MODEL = ModelConfig("workers_loop:train", (1,), kind="tensors")
CONFIG = Config("dann", DataConfig(), MODEL, TrainConfig(100, seed=3), {}, function="workers_loop:train")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    CONFIG.save(folder / "dann.yaml")
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, workers_loop.__file__, folder]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=300)
    assert done.returncode == 0, done.stderr[-5000:]
    assert done.stderr.count("Give your loader a DistributedSampler") == 1
    return {name: [torch.load(folder / f"{name}-{rank}.pt") for rank in (0, 1)] for name in workers_loop.WAYS}


@pytest.mark.parametrize("way", workers_loop.WAYS)
def test_both_workers_end_with_the_same_model_and_adapter(way, results):
    first, second = results[way]
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["adapter"]["steps_done"] == 60 and first["accuracy"] > 0.9


def test_a_model_that_is_not_wrapped_is_averaged_as_a_wrapped_one_is(results):
    wrapped, unwrapped = (results[way][0]["model"] for way in ("wrapped", "unwrapped"))
    torch.testing.assert_close(wrapped["1.weight"], unwrapped["1.weight"], rtol=0, atol=1e-4)


def test_two_workers_score_like_one_with_twice_the_batch(results, tmp_path):
    def alone(method, seed):
        config = replace(CONFIG, method=method, train=TrainConfig(100, seed=seed))
        return workers_loop.accuracy(workers_loop.train(Run(config, torch.device("cpu"), tmp_path)))

    with group_of_one():
        scores = [alone("dann", seed) for seed in (3, 4, 5)]
        unadapted = alone("source_only", 3)
    together = results["wrapped"][0]["accuracy"]
    print(f"Two workers: {together:.3f}. One: {scores}. Unadapted: {unadapted:.3f}.")
    assert min(scores) - 0.01 <= together <= max(scores) + 0.01  # six of the 600 samples
    assert together > unadapted + 0.1
