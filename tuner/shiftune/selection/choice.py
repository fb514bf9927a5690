"""What a finished search's outputs say, with whatever labels the user has given since."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shiftune.records import Estimate, Selection, TrialRecord
from shiftune.selection import regression
from shiftune.selection.labelling import disputed_rows, pick_again, random_rows
from shiftune.selection.outputs import SearchData, TrialOutputs
from shiftune_models.arrays import Array
from shiftune_models.validation.accuracy import estimate, from_validation

_NO_MEANS = ("macro_f1", "auroc")  # of a credit for each sample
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
        if self.data.sets_threshold:
            return random_rows(self.data.sizes, labels, count)
        return disputed_rows(self.predictions(), labels, self.data.task, count)

    def choose(self, labels: Mapping[int, Any]) -> Selection:
        """The winner's probabilities are then calibrated to the accuracy that the labels show."""
        if not labels:
            return self.selection
        task, baselines = self.data.task, frozenset(x.number for x in self.records if x.is_baseline)
        metric = self.data.metric
        scores, predictions = {x.number: x.score or 0 for x in self.records}, self.predictions()
        if task.has_classes:
            earned = {number: score * self.selection.effective_count for number, score in scores.items()}
            whole = (lambda n: self.outputs(n).probabilities) if metric in _NO_MEANS else None
            chosen = pick_again(self.selection, predictions, labels, task, metric, baselines, earned, whole)
        else:
            chosen = regression.pick_by_errors(
                self.selection, predictions, labels, task, baselines, scores, metric
            )
        assert chosen.winner is not None
        if count := self.selection.validation_count:
            is_settled = count > len(labels) and chosen.winner == self.selection.winner
            return self.selection if is_settled else chosen
        if not task.has_classes:
            return replace(chosen, warming=regression.widening(self.outputs(chosen.winner), labels))
        if (found := self.estimate(chosen.winner, labels)) is None:
            return chosen
        warming = task.temperature_for(self.outputs(chosen.winner).probabilities, found.value)
        chosen = replace(chosen, warming=warming)
        return chosen if metric in _NO_MEANS else self._beside_constant(chosen, found.value, labels)

    def _beside_constant(self, chosen: Selection, accuracy: float, labels: Mapping[int, Any]) -> Selection:
        """Suggested samples can be nearly all of one stratum, so the whole target has to show it too."""
        assert chosen.winner is not None
        task, truth = self.data.task, np.array(list(labels.values()))
        predictions, strata = self.outputs(chosen.winner).predictions, task.stratify(truth)
        commonest = np.bincount(strata).argmax()
        constant = np.full_like(predictions, truth[strata == commonest][0])
        ours, theirs = (task.credit(x[list(labels)], truth).sum() for x in (predictions, constant))
        found = self._estimate(constant, labels, chosen.winner)
        if ours > theirs or theirs == len(truth) or found is None or found.value < accuracy:
            return chosen
        facts = f"Always answering {task.strata[commonest]!r} gets {theirs:.0f}"
        verdict = "unsure" if chosen.verdict == "helped" else chosen.verdict
        evidence = f"{chosen.evidence} {facts}: the winner does no better than that."
        return replace(chosen, verdict=verdict, evidence=evidence)

    def estimate(
        self, number: int, labels: Mapping[int, Any], answers: Array | None = None
    ) -> Estimate | None:
        """`answers` are the trial's, where a rule decides them."""
        if (score := next(x.score for x in self.records if x.number == number)) is None:
            return None
        task, count = self.data.task, self.selection.validation_count
        if not task.has_classes and count:
            return regression.error_from_validation(
                score, count, task, self.data.metric, self.selection.effective_count
            )
        if not task.has_classes:
            return regression.estimate_error(self.outputs(number), labels, self.data.sizes)
        if count:
            return from_validation(self.data.metric, score, count, self.selection.effective_count)
        return self._estimate(
            self.outputs(number).predictions if answers is None else answers, labels, number
        )

    def _estimate(self, predictions: Array, labels: Mapping[int, Any], own: int) -> Estimate | None:
        task, numbers = self.data.task, {record.number for record in self.records}
        committee = [x for x in self.selection.contenders if x in numbers] or [own]
        credits = [task.expected_credit(predictions, self.outputs(each).probabilities) for each in committee]
        if len(known := [credit for credit in credits if credit is not None]) < len(credits):
            return None
        right = task.credit(predictions[list(labels)], np.array(list(labels.values())))
        given = dict(zip(labels, right, strict=True))
        return estimate(np.mean(known, axis=0), given, self.selection.domain_auc, self.data.sizes)
