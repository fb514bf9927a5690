"""What the benchmarks share with the tests of clusters."""

from pathlib import Path

import numpy as np


def tiny_domains(folder: Path, rows: int = 300) -> dict[str, str]:
    """Write three clusters of vectors, and the same shifted, for measuring everything but learning."""
    random = np.random.default_rng(0)
    labels = np.arange(rows) % 3
    for role, shift in (("source", 0), ("target", 1)):
        x = 2.5 * np.eye(3, 8)[labels] + random.normal(shift, size=(len(labels), 8))
        np.savez(folder / f"{role}.npz", x=x.astype(np.float32), y=labels)
    return {role: str(folder / f"{role}.npz") for role in ("source", "target")}
