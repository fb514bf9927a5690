"""What a worker does without, so as to start sooner."""

import os
import subprocess
import sys
from pathlib import Path

TRAINS = """
import hashlib, sys

import shiftune.ray_backend.worker
import toys
from shiftune.system.optimisers import spare_the_compiler
from shiftune_models import train

source, target, spares = sys.argv[1:]
if spares:
    spare_the_compiler()
for optimizer in ("sgd", "adamw"):
    config = toys.config_for("dann", {"source": source, "target": target}, steps=8, optimizer=optimizer)
    print(hashlib.sha256(train(config, device="cpu").model.weights()).hexdigest())
print("torch._dynamo" in sys.modules)
"""


def words_of(script, *arguments):
    paths = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": paths}).split()


def test_optimisers_give_the_same_weights_without_the_compiler(vectors):
    spared, plain = (words_of(TRAINS, vectors["source"], vectors["target"], flag) for flag in ("yes", ""))
    assert (spared[:2], spared[2]) == (plain[:2], "False")
    assert spared[0] != spared[1]


def test_a_worker_starts_without_what_only_the_driver_or_some_trials_need():
    loaded = words_of("import sys, shiftune.ray_backend.worker; print(*sys.modules)")
    assert not {"matplotlib", "mlflow", "onnx", "optuna", "scipy.stats", "sklearn", "timm"} & {*loaded}
