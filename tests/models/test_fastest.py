import numpy as np
import pytest
import torch

from shiftune_models.nets import fastest
from shiftune_models.nets.tracing import trace

BATCHES = list(np.random.default_rng(0).random((3, 6, 4), np.float32))


@pytest.mark.parametrize(("worth", "error", "calls"), [(0, 0, 1), (0, 1, 3), (1000, 0, 3)])
def test_onnx_runtime_takes_over_long_work_if_it_is_faster_and_agrees(worth, error, calls, monkeypatch):
    monkeypatch.setattr(fastest, "WORTH_SECONDS", worth)
    network, seen = torch.nn.Linear(4, 2).requires_grad_(False), []

    def slowly(batch):
        seen.append(sum(range(10_000_000)))
        return network(torch.tensor(batch)).numpy() + error

    found = list(fastest.on_fastest(slowly, lambda: trace(network, lambda x: x, (4,), "x", "y"), BATCHES))
    assert len(seen) == calls
    assert np.allclose(found, network(torch.tensor(np.array(BATCHES))).numpy() + error, atol=1e-5)
