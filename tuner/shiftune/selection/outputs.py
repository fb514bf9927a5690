"""What a trial's selected checkpoint made of the scoring sample. Selection and the report read it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.inference.model_folder import Expected
from shiftune_models.io.documents import check_version
from shiftune_models.tasks.base import Task

if TYPE_CHECKING:  # reading results does without
    from shiftune_models.validation.scoring import Assessment

OUTPUTS_VERSION = 1
_FEATURES = ("target_features", "source_features")


@dataclass(frozen=True)
class SearchData:
    """What a reader of results needs to know of the data."""

    task: Task
    source_shares: list[float]
    target_ids: list[str]  # of the scoring sample
    target_count: int
    metric: str = "accuracy"  # for labels that are given to choose with
    copies: Sequence[int] = ()  # of each row of the scoring sample, in the target
    sets_threshold: bool = False  # with any labels, which then have to be a random sample
    source_digest: str = ""  # names the encoded source in a home's cache
    learnt_ids: Sequence[str] = ()  # These are in data.target_train too, so every trial has learnt them.
    target_rows: Sequence[int] = ()  # where the scoring sample is in the cache's array
    held_out: Sequence[tuple[int, str]] = ()  # the row and label of each picture in source_features

    @property
    def sizes(self) -> Array:
        """Return how many of the target's samples each row of the scoring sample stands for."""
        copies = np.array(self.copies or [1] * len(self.target_ids))
        return copies * self.target_count / copies.sum()

    def expected(self, estimate: Estimate, outputs: Array) -> Expected:
        return Expected(estimate, float(np.average(self.task.outputs.certainty(outputs), weights=self.sizes)))

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | self.task.to_dict()


@dataclass(frozen=True)
class TrialOutputs:
    task: Task
    calibrated: Array  # the outputs on the target's scoring sample
    target_features: Array
    source_features: Array  # of held-out samples; no rows if there is no source

    @classmethod
    def of(cls, task: Task, assessment: "Assessment") -> "TrialOutputs":
        target, source = assessment.target, assessment.source
        calibrated = task.calibration.apply(target.outputs, assessment.measures["temperature"])
        return cls(task, calibrated, target.features, source.features if source else target.features[:0])

    @property
    def probabilities(self) -> Array:
        """Return the outputs, by the name that users' validators know."""
        return self.calibrated

    @property
    def predictions(self) -> Array:
        return self.task.outputs.predict(self.calibrated)

    def least_certain(self, count: int) -> list[int]:
        return np.argsort(self.task.outputs.certainty(self.calibrated), kind="stable")[:count].tolist()

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = self.task.outputs.to_arrays(self.calibrated)
        largest = np.finfo(np.float16).max
        arrays |= {name: getattr(self, name).clip(-largest, largest).astype(np.float16) for name in _FEATURES}
        stream = io.BytesIO()
        np.savez(stream, version=OUTPUTS_VERSION, **arrays)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, task: Task) -> "TrialOutputs":
        with np.load(io.BytesIO(content)) as stored:
            check_version(int(stored["version"]), OUTPUTS_VERSION, "A trial's outputs")
            features = (stored[name].astype(np.float32) for name in _FEATURES)
            return cls(task, task.outputs.from_arrays(stored), *features)
