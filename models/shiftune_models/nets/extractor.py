"""Making vectors for the simple learners, from samples of another shape."""

import hashlib
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes

_KEPT_BYTES = 400_000_000
_recent: dict[bytes, Array] = {}  # the latest last


class Extractor(ABC):
    width: int
    state: dict[str, Array]  # stored with the model

    @abstractmethod
    def fit(self, samples: Array) -> None:
        """Fit it to the labelled data, without its labels."""

    @abstractmethod
    def extract(self, samples: Array) -> Array: ...

    @abstractmethod
    def to_onnx(self, nodes: "Nodes", samples: str) -> str: ...

    def __call__(self, samples: Array) -> Array:
        """Return `extract(samples)`. A worker's trials, and an ensemble's members, share the work."""
        digest = hashlib.sha256(f"{type(self)}{samples.shape}".encode())
        for values in (*(self.state[name] for name in sorted(self.state)), samples):
            digest.update(np.ascontiguousarray(values).data)
        key = digest.digest()
        found = _recent.pop(key) if key in _recent else self.extract(samples)
        _recent[key] = found
        while sum(each.nbytes for each in _recent.values()) > _KEPT_BYTES:
            del _recent[next(iter(_recent))]
        return found
