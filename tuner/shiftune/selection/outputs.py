"""What a trial's selected checkpoint made of the scoring sample. Selection and the report read it."""

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shiftune_models.errors import ShiftuneError
from shiftune_models.files import check_version

if TYPE_CHECKING:
    from shiftune.storage import Storage

OUTPUTS_VERSION = 1

Array = NDArray[Any]


@dataclass(frozen=True)
class TrialOutputs:
    probabilities: Array  # of the target's scoring sample
    target_features: Array
    source_features: Array  # of held-out samples; no rows if there is no source

    @property
    def predictions(self) -> Array:
        return self.probabilities.argmax(axis=1)

    def least_certain(self, count: int) -> list[int]:
        return np.argsort(self.probabilities.max(axis=1), kind="stable")[:count].tolist()

    def to_bytes(self) -> bytes:
        stream, largest = io.BytesIO(), np.finfo(np.float16).max
        np.savez(
            stream,
            version=OUTPUTS_VERSION,
            probabilities=self.probabilities.astype(np.float32),
            target_features=self.target_features.clip(-largest, largest).astype(np.float16),
            source_features=self.source_features.clip(-largest, largest).astype(np.float16),
        )
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "TrialOutputs":
        with np.load(io.BytesIO(content)) as stored:
            check_version(int(stored["version"]), OUTPUTS_VERSION, "A trial's outputs")
            return cls(*(stored[name].astype(np.float32) for name in cls.__annotations__))


class OutputShelf:
    """By trial number, in the search's storage: choosing a winner does not wait for MLflow."""

    def __init__(self, storage: "Storage") -> None:
        self._storage = storage

    def __setitem__(self, number: int, outputs: TrialOutputs) -> None:
        self._storage.write(f"outputs/{number}.npz", outputs.to_bytes())

    def __getitem__(self, number: int) -> TrialOutputs:
        if (content := self._storage.read(f"outputs/{number}.npz")) is None:
            raise ShiftuneError(f"The outputs of trial {number} are gone from {self._storage.root}.")
        return TrialOutputs.from_bytes(content)
