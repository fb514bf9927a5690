"""What a worker does without, so as to start sooner."""

import subprocess
import sys


def test_a_worker_starts_without_what_only_the_driver_or_some_trials_need():
    script = "import sys, shiftune.ray_backend.worker, shiftune.ray_backend.pool; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"matplotlib", "mlflow", "onnx", "optuna", "scipy.stats", "sklearn", "timm"} & {*loaded}


def test_our_optimisers_step_as_torchs_do_without_importing_its_compiler():
    script = """
import sys, torch
from shiftune_models.training.gradient import optimizers

def trained(kind):
    weights = torch.nn.Parameter(torch.arange(4.0))
    optimizer = kind([weights], 0.1, weight_decay=0.01, fused=True)
    for _ in range(3):
        optimizer.zero_grad()
        weights.square().sum().backward()
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
    return weights.tolist()

ours = [trained(optimizers.SGD), trained(optimizers.AdamW)]
assert "torch._dynamo" not in sys.modules
assert ours == [trained(torch.optim.SGD), trained(torch.optim.AdamW)]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
