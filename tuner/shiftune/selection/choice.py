"""Choosing among a finished search's trials with a few labels: which to ask for, and what they say."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shiftune.records import Selection, TrialRecord
from shiftune.selection.outputs import SearchData, TrialOutputs
from shiftune.selection.verdict import with_warning
from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.evidence import Candidate, TargetSample, Validation

MOST_CANDIDATES = 60  # Only the best by score are compared, since each one's outputs have to be fetched.
_LEVEL = 0.05  # The verdict is "helped" at this p-value or below.


@dataclass(frozen=True)
class Candidates:
    selection: Selection  # as the search made it
    records: Sequence[TrialRecord]
    outputs: Callable[[int], TrialOutputs]
    data: SearchData

    def to_label(self, labels: Mapping[int, Any], count: int) -> list[int]:
        """Return rows without a label, drawn by how much the trials disagree on each.

        Taking only the most disputed would give outliers. To set a threshold, the draw is plainly random.
        """
        if self.data.sets_threshold:
            weights, seed = self.data.sizes, 0  # A second round goes on with the same draw.
        else:
            weights = self.data.task.selector.disagreement(self._usable(), self._sample(labels))
            seed = len(labels)
        # The smallest keys are a draw without replacement (Efraimidis and Spirakis, 2006).
        keys = np.random.default_rng(seed).exponential(size=len(weights)) / weights.clip(1e-300)
        return [row for row in np.argsort(keys).tolist() if weights[row] > 0 and row not in labels][:count]

    def choose(self, labels: Mapping[int, Any]) -> Selection:
        """Return the selection that the labels lead to, with its winner calibrated to them."""
        if not labels:
            return self.selection
        task, sample = self.data.task, self._sample(labels)
        chosen = self._ranked_again(sample)
        assert chosen.winner is not None
        if sample.validation.count:
            # The search's own verdict stands if it rests on more labels, and the winner is the same.
            is_settled = sample.validation.count > len(labels) and chosen.winner == self.selection.winner
            return self.selection if is_settled else chosen
        estimate = self.estimate(chosen.winner, labels)
        if estimate is None:
            return chosen
        own, finalists = self.outputs(chosen.winner), self._finalists(chosen.winner)
        chosen = replace(chosen, recalibration=task.calibration.refit(own.calibrated, sample, estimate))
        return with_warning(
            chosen, task.estimates.constant_warning(own.predictions, estimate, finalists, sample)
        )

    def estimate(
        self, number: int, labels: Mapping[int, Any], answers: Array | None = None
    ) -> Estimate | None:
        """Return what to expect of a trial. `answers` replace its predictions if it has a decision rule."""
        score = next(record.score for record in self.records if record.number == number)
        if score is None:
            return None
        estimates, sample = self.data.task.estimates, self._sample(labels)
        if sample.validation.count:
            return estimates.from_validation(score, sample.validation)
        own = self.outputs(number)
        predictions = own.predictions if answers is None else answers
        return estimates.on_target(own.calibrated, predictions, self._finalists(number), sample)

    def _ranked_again(self, sample: TargetSample) -> Selection:
        before, selector, trials = self.selection, self.data.task.selector, self._usable()
        leader = max(trials, key=lambda trial: trial.number == before.winner)
        merits = selector.merits(trials, leader, sample)
        order = sorted(range(len(trials)), key=lambda n: (merits[n], trials[n] is leader), reverse=True)
        ranked = [trials[n] for n in order]
        unadapted = {before.baseline, *(record.number for record in self.records if record.is_baseline)}
        pick = ranked[0]
        baseline = next((trial for trial in ranked if trial.number in unadapted), None)
        finalists = [trial.number for trial in ranked if trial.number not in unadapted][
            : len(before.finalists)
        ]
        chosen = replace(before, winner=pick.number, finalists=finalists, verdict="unsure")
        facts, p_value = selector.compare(pick, None if pick is baseline else baseline, sample)
        if baseline is None:
            return replace(chosen, baseline=None, evidence=f"{facts}. There is no baseline to compare with.")
        chosen = replace(chosen, baseline=baseline.number)
        if pick is baseline:
            return replace(
                chosen, verdict="no_gain", evidence=f"{facts}. It is a baseline, and none does better."
            )
        if p_value <= _LEVEL:
            return replace(
                chosen, verdict="helped", evidence=f"{facts}: too far apart for chance (p = {p_value:.2g})."
            )
        return replace(chosen, evidence=f"{facts}: too close to tell. More labels would settle it.")

    def _usable(self) -> list[Candidate]:
        """Return every trial that may be chosen, the search's finalists and baseline first."""
        own = self.selection.contenders
        usable = [
            x for x in self.records if x.number in own or (x.state == "complete" and x.score is not None)
        ]
        usable.sort(key=lambda x: (x.number not in own, -(x.score or 0)))
        return [self._candidate(record) for record in usable[:MOST_CANDIDATES]]

    def _finalists(self, otherwise: int) -> list[Candidate]:
        """Return the search's finalists and baseline, or the trial `otherwise` if there are none."""
        records = {record.number: record for record in self.records}
        numbers = [number for number in self.selection.contenders if number in records] or [otherwise]
        return [self._candidate(records[number]) for number in numbers]

    def _candidate(self, record: TrialRecord) -> Candidate:
        return Candidate(record.number, record.score or 0, lambda: self.outputs(record.number).calibrated)

    def _sample(self, labels: Mapping[int, Any]) -> TargetSample:
        validation = Validation(
            self.data.metric, self.selection.validation_count, self.selection.effective_count
        )
        return TargetSample(self.data.sizes, validation, labels, self.selection.domain_auc)
