"""A training function that imports a module beside it, and opens its data by relative paths."""

import numpy as np

import toys

NETWORK = """
from torch import nn

def build(width):
    return nn.Sequential(nn.Linear({inputs}, width), nn.ReLU(), nn.Linear(width, {classes}))
"""

LOOP = """
import numpy as np
import torch
from blob_network import build

def read(role):
    stored = np.load(f"data/{role}.npz")
    return torch.utils.data.TensorDataset(torch.tensor(stored["x"]).float(), torch.tensor(stored["y"]))

def factory(width):
    return build(width)

def train(run):
    model = build(run.params["width"])
    adapter = run.adapt(model, layer="1", target=read("target"), validation=read("held_out"), steps=40)
    optimizer = torch.optim.Adam([*model.parameters(), *adapter.parameters()], lr=run.params["lr@start"])
    x, y = read("source").tensors
    for rows in torch.randint(len(x), (40, 16)):
        loss = adapter(torch.nn.functional.cross_entropy(model(x[rows]), y[rows]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    (run.folder / "notes").mkdir()
    (run.folder / "notes" / "width.txt").write_text(str(run.params["width"]))
    return model
"""


def write_project(folder):
    """Write it, and return its spec."""
    (folder / "data").mkdir(parents=True)
    for seed, role in enumerate(("source", "held_out", "target")):
        x, y = toys.blobs(200, seed, role == "target")
        np.savez(folder / "data" / f"{role}.npz", x=x, y=y)
    (folder / "blob_network.py").write_text(NETWORK.format(inputs=x.shape[1], classes=y.max() + 1))
    (folder / "blob_loop.py").write_text(LOOP)
    space = {"width": {"choices": [8, 16]}, "lr@start": {"low": 0.02, "high": 0.05}}
    search = {
        "trials": 2,
        "baselines": 1,
        "baseline_seeds": 1,
        "stopping": {"enabled": False},
        "space": space,
    }
    return {"name": "blobs", "function": "blob_loop:train", "files": "data", "search": search}
