"""A search's trials beside the target labels that it was given, which may lie outside the scoring sample."""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftune.records import Estimate, Selection, TrialRecord
from shiftune.selection.outputs import OUTPUTS_VERSION, SearchData, TrialOutputs
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.decision import Decision
from shiftune_models.data.domains import as_often
from shiftune_models.io.documents import check_version
from shiftune_models.tasks import decisions_of
from shiftune_models.tasks.base import Task

if TYPE_CHECKING:
    from shiftune.selection.choice import Candidates

Sample = str | int  # an id of the target, or a row of data.target_train


@dataclass(frozen=True)
class Predicted:
    """Some trials' outputs for named samples. Those of a trial that trained on them are out of fold."""

    samples: Sequence[Sample] = ()
    outputs: Mapping[int, Array] = field(default_factory=dict)  # by trial
    held_back: Sequence[Any] = ()  # the labels of data.target_train, which no searched trial has seen

    @cached_property
    def _places(self) -> dict[Sample, int]:
        return {sample: place for place, sample in enumerate(self.samples)}

    def has(self, number: int, sample: Sample) -> bool:
        return number in self.outputs and sample in self._places

    def of(self, number: int, samples: Sequence[Sample]) -> Array:
        return self.outputs[number][[self._places[sample] for sample in samples]]

    def to_bytes(self, task: Task) -> bytes:
        about = {"version": OUTPUTS_VERSION, "samples": self.samples, "held_back": self.held_back}
        text = json.dumps(about | {"trials": list(self.outputs)})
        arrays: dict[str, Any] = {"about": np.frombuffer(text.encode(), np.uint8)}
        for number, outputs in self.outputs.items():
            arrays |= {f"{number}.{name}": x for name, x in task.outputs.to_arrays(outputs).items()}
        stream = io.BytesIO()
        np.savez(stream, **arrays)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, task: Task) -> "Predicted":
        with np.load(io.BytesIO(content)) as stored:
            about = json.loads(stored["about"].tobytes())
            check_version(about["version"], OUTPUTS_VERSION, "A trial's outputs")
            outputs = {}
            for number in about["trials"]:
                own = {x.partition(".")[2]: stored[x] for x in stored if x.startswith(f"{number}.")}
                outputs[number] = task.outputs.from_arrays(own)
        return cls(about["samples"], outputs, about["held_back"])


@dataclass(frozen=True)
class LabelledTrials:
    """It numbers the labelled samples as rows: those of the scoring sample, and after them the others."""

    selection: Selection  # as the search made it, without these labels
    records: Sequence[TrialRecord]  # those that may win
    data: SearchData
    scored: Callable[[int], TrialOutputs]
    predicted: Callable[[int], Predicted]  # what is known of a trial beyond the scoring sample
    by_id: Mapping[str, Any]
    held_back: Sequence[Any]  # the labels of data.target_train
    chances: Mapping[str, float] = field(default_factory=dict)  # with which each was suggested
    judged: int | None = None  # An outside sample counts if this trial and the search's winner predicted it.

    @cached_property
    def _given(self) -> dict[Sample, Any]:
        stored: list[tuple[Sample, Any]] = [*enumerate(self.held_back), *self.by_id.items()]
        return {sample: self.data.task.labels.from_json(label) for sample, label in stored}

    @cached_property
    def rows(self) -> dict[Sample, int]:
        """Return the row of each labelled sample that counts."""
        inside: dict[Sample, int] = {name: row for row, name in enumerate(self.data.target_ids)}
        outside = [sample for sample in self._given if sample not in inside]
        for number in {self.selection.winner, self.judged} if outside else ():
            if number is not None:
                known = self.predicted(number)
                outside = [sample for sample in outside if known.has(number, sample)]
        rows = {sample: inside[sample] for sample in self._given if sample in inside}
        return rows | {sample: row for row, sample in enumerate(outside, len(inside))}

    @property
    def labels(self) -> dict[int, Any]:
        return {row: self._given[sample] for sample, row in self.rows.items()}

    @cached_property
    def candidates(self) -> "Candidates":
        from shiftune.selection.choice import Candidates  # slow to import

        chances = {self.rows[name]: chance for name, chance in self.chances.items() if name in self.rows}
        return Candidates(self.selection, self.records, self.outputs, self.data, chances, self._trained)

    @cached_property
    def _trained(self) -> list[int]:
        return [record.number for record in self.records if record.labels]

    @cached_property
    def _outputs(self) -> dict[int, TrialOutputs]:
        return {}

    def outputs(self, number: int) -> TrialOutputs:
        """Return a trial's outputs by row. They end with the scoring sample if it lacks an outside one."""
        if number not in self._outputs:
            self._outputs[number] = self._extended(number)
        return self._outputs[number]

    def _extended(self, number: int) -> TrialOutputs:
        own, count = self.scored(number), len(self.data.target_ids)
        outside = [sample for sample, row in self.rows.items() if row >= count]
        if not outside and number not in self._trained:
            return own
        known, outputs = self.predicted(number), own.calibrated.copy()
        inside = {x: row for x, row in self.rows.items() if row < count and known.has(number, x)}
        if inside:
            outputs[list(inside.values())] = known.of(number, list(inside))
        if not outside or not all(known.has(number, sample) for sample in outside):
            return replace(own, calibrated=outputs)
        features = np.pad(own.target_features, ((0, len(outside)), (0, 0)))  # Those are not kept.
        outputs = np.concatenate([outputs, known.of(number, outside)])
        return replace(own, calibrated=outputs, target_features=features)

    def estimate(self, number: int, rule: Decision | None, chosen: Selection) -> Estimate | None:
        """Return what to expect of a trial that decides by `rule`, once the labels have `chosen`."""
        deciding = self.data.task.deciding(rule)
        answers = deciding.outputs.predict(self._calibrated(number, chosen)) if rule else None
        optimism = chosen.optimism if number == chosen.winner else 0
        return self.candidates.estimate(number, self.labels, answers, optimism)

    def as_labels_set(self, number: int, config: Config, chosen: Selection) -> Config:
        """Return a trial's config, calibrated by them. They set any threshold, unless it had more."""
        config = replace(config, temperature=round(config.temperature * chosen.factor_of(number), 4))
        rule = config.decision
        if not (rule and rule.is_fitted and self.labels):
            return config
        outputs, labels = self._calibrated(number, chosen), self.labels
        shipped = self.data.task.calibration.apply(self.scored(number).calibrated, chosen.factor_of(number))
        target = shipped[as_often(self.data.copies or [1] * len(shipped))]
        known = outputs[list(labels)], np.array([*labels.values()])
        refitted = decisions_of(self.data.task).fit(rule, target, known)
        return replace(config, decision=refitted) if refitted.labels >= rule.labels else config

    def _calibrated(self, number: int, chosen: Selection) -> Array:
        return self.data.task.calibration.apply(self.outputs(number).calibrated, chosen.factor_of(number))
