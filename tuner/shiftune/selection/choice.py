"""What a finished search's outputs say, with whatever labels the user has given since."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shiftune.records import Estimate, Selection, TrialRecord
from shiftune.selection.estimate import estimate, from_validation
from shiftune.selection.labelling import disputed_rows, pick_again
from shiftune.selection.outputs import SearchData, TrialOutputs
from shiftune_models.arrays import Array

MOST_CANDIDATES = 60  # by score: each is a file to fetch


@dataclass(frozen=True)
class Candidates:
    selection: Selection  # as the search made it
    records: Sequence[TrialRecord]
    outputs: Callable[[int], TrialOutputs]
    data: SearchData

    def predictions(self) -> dict[int, Array]:
        """Of every trial that may be chosen."""
        own = self.selection.contenders
        usable = [
            x for x in self.records if x.number in own or (x.state == "complete" and x.score is not None)
        ]
        usable.sort(key=lambda x: (x.number not in own, -(x.score or 0)))
        return {x.number: self.outputs(x.number).predictions for x in usable[:MOST_CANDIDATES]}

    def to_label(self, labels: Mapping[int, Any], count: int) -> list[int]:
        return disputed_rows(self.predictions(), labels, self.data.task, count)

    def choose(self, labels: Mapping[int, Any]) -> Selection:
        """The winner's probabilities are then calibrated to the accuracy that the labels show."""
        if not labels:
            return self.selection
        task, baselines = self.data.task, frozenset(x.number for x in self.records if x.is_baseline)
        chosen = pick_again(self.selection, self.predictions(), labels, task, self.data.metric, baselines)
        assert chosen.winner is not None
        if self.selection.validation_count or (found := self.estimate(chosen.winner, labels)) is None:
            return chosen
        return replace(
            chosen, warming=task.temperature_for(self.outputs(chosen.winner).probabilities, found.value)
        )

    def estimate(self, number: int, labels: Mapping[int, Any]) -> Estimate | None:
        records, task = {record.number: record for record in self.records}, self.data.task
        if (score := records[number].score) is None:
            return None
        if count := self.selection.validation_count:
            return from_validation(self.data.metric, score, count)
        committee = [each for each in self.selection.contenders if each in records] or [number]
        predictions = self.outputs(number).predictions
        credits = [task.expected_credit(predictions, self.outputs(each).probabilities) for each in committee]
        if len(known := [credit for credit in credits if credit is not None]) < len(credits):
            return None
        right = task.credit(predictions[list(labels)], np.array(list(labels.values())))
        return estimate(
            np.mean(known, axis=0), dict(zip(labels, right, strict=True)), self.selection.domain_auc
        )
