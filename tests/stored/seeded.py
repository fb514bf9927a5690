"""Records what each method learns from a seed: `PYTHONPATH=tests python tests/stored/seeded.py FILE`."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

import shiftune_models
import toys

TERMS = {"lambda_mcc": 1.0, "lambda_self_training": 1.0, "self_training_threshold": 0}
RUNS = {
    **{name: ("images", name, {}) for name in toys.GRADIENT_METHODS},
    "dann with terms": ("images", "dann", TERMS | {"augmentation": "affine_colour", "sampling": "balanced"}),
    "dsn on vectors": ("vectors", "dsn", {}),
    "cdan on a table": ("tables", "cdan", {}),
}


def write_data(folder: Path) -> dict[str, dict[str, str]]:
    for kind in ("images", "vectors", "tables"):
        (folder / kind).mkdir()
    data = {
        "images": toys.write_domains(folder / "images", toys.shapes),
        "vectors": toys.write_domains(folder / "vectors", toys.blobs),
        "tables": toys.write_tables(folder / "tables"),
    }
    shiftune_models.train(toys.config_for("source_only", data["images"], steps=4), folder / "teacher")
    return data


def learn(run: str, data: dict[str, dict[str, str]], folder: Path) -> dict[str, float]:
    """Each stored tensor along a fixed random direction. A hash would differ from processor to processor."""
    kind, method, params = RUNS[run]
    config = toys.config_for(method, data[kind], [str(folder / "teacher")], steps=6, **params)
    shiftune_models.train(config, folder / run, device="cpu")
    weights = safetensors.numpy.load_file(folder / run / "weights.safetensors")
    return {
        name: round(float(np.random.default_rng(0).normal(size=tensor.size) @ tensor.ravel()), 7)
        for name, tensor in sorted(weights.items())
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        written = write_data(Path(scratch))
        found = {run: learn(run, written, Path(scratch)) for run in RUNS}
    with Path(sys.argv[1]).open("x") as stream:
        stream.write("{\n" + ",\n".join(f'"{run}": {json.dumps(found[run])}' for run in RUNS) + "\n}\n")
