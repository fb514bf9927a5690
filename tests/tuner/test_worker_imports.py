"""What a worker does without, so as to start sooner."""

import subprocess
import sys


def test_a_worker_starts_without_what_only_the_driver_or_some_trials_need():
    script = "import sys, shiftune.ray_backend.worker, shiftune.ray_backend.pool; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"matplotlib", "mlflow", "onnx", "optuna", "scipy.stats", "sklearn", "timm"} & {*loaded}
