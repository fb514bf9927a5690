"""A random sample of a domain that would take too much time and disk to prepare whole."""

import hashlib
import os
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Samples


@runtime_checkable
class Costly(Protocol):
    def affordable(self, model: ModelConfig) -> float:
        """Return how many such samples a domain may have when it is prepared for this model."""


def bounded(samples: Samples, model: ModelConfig) -> Samples:
    """Return the samples, or as many as are affordable. They are drawn by name, so none has to be decoded."""
    limits = [part.affordable(model) for part in samples.parts() if isinstance(part, Costly)]
    if not limits or min(limits) >= len(samples.ids):
        return samples
    hashes = np.array([hashlib.sha256(os.fsencode(Path(name).stem)).hexdigest() for name in samples.ids])
    return samples.only(hashes.argsort(kind="stable").argsort() < min(limits))
