"""Choosing among a finished search's trials with a few labels: which to ask for, and what they say."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from shiftune.records import Selection, TrialRecord
from shiftune.selection.comparison import LEVEL, Comparison
from shiftune.selection.outputs import SearchData, TrialOutputs
from shiftune.selection.suggestions import asked_for, describe, draw, isolation, unlike_share, weights_of
from shiftune.selection.verdict import with_warning
from shiftune_models.arrays import Array
from shiftune_models.estimate import ERRORS, Estimate, Verdict, title_of
from shiftune_models.tasks.budget import Budget
from shiftune_models.tasks.evidence import Candidate, TargetSample, Validation

MOST_CANDIDATES = 60  # Only the best by score are compared, since each one's outputs have to be fetched.
ALIKE_AUC = 0.6  # Up to this, a classifier can hardly tell the domains apart.


def are_alike(selection: Selection) -> bool:
    return selection.domain_auc is not None and selection.domain_auc <= ALIKE_AUC


@dataclass(frozen=True)
class Constant:
    """What a model reaches by always giving the same answer."""

    figure: float = 0
    is_known: bool = True  # Otherwise the figure holds on the source alone.


@dataclass(frozen=True)
class Candidates:
    """Labels go by row of the scoring sample. Labelled rows outside it follow it, here and in `outputs`."""

    selection: Selection  # as the search made it
    records: Sequence[TrialRecord]
    outputs: Callable[[int], TrialOutputs]
    data: SearchData
    chances: Mapping[int, float] = field(default_factory=dict)  # of the labelled rows that were suggested
    trained: Collection[int] = ()  # These trials learnt the labels. Those rows hold out-of-fold outputs.
    _described: dict[int, Array] = field(default_factory=dict, init=False)

    def to_label(self, labels: Mapping[int, Any], count: int) -> dict[int, float]:
        """Return rows without a label, each with its chance in one draw. Each round goes on with one draw."""
        order = list(self._order)
        asked = asked_for(order, labels)
        start = order.index(asked[-1]) if asked else 0  # Rows that were left empty are asked for last.
        rows = [row for row in order[start:] + order[:start] if row not in labels]
        return {row: self._order[row] for row in rows[:count]}

    def suggested(self, before: Collection[int], rows: Collection[int]) -> dict[int, float]:
        """Return the chances of those of the newly labelled rows that `to_label` had asked for."""
        new = set(rows).difference(before)
        return {row: self._order[row] for row in asked_for([*self._order], {*before, *new}) if row in new}

    def choose(self, labels: Mapping[int, Any]) -> Selection:
        """Return the selection that the labels lead to, with its winner calibrated to them."""
        if not labels:
            return self.selection
        task, sample, primary = self.data.task, self._sample(labels), self.data.task.metrics.primary_name
        chosen = self._ranked_again(sample)
        assert chosen.winner is not None
        if sample.validation.count > len(labels):
            # The search's own verdict rests on more labels, so it stands if the winner is the same.
            return self.selection if chosen.winner == self.selection.winner else chosen
        sample = replace(sample, optimism=chosen.optimism)
        estimate = self._on_target(chosen.winner, sample)
        assert estimate is not None
        if not sample.validation.count and chosen.winner not in self.trained:
            # Confidence is matched to plain accuracy, whichever metric is served.
            plain = self._on_target(chosen.winner, replace(sample, validation=Validation(primary)))
            factor = task.calibration.refit(self.outputs(chosen.winner).calibrated, sample, plain or estimate)
            chosen = replace(chosen, recalibration=factor)
        constant = self.constant(labels, estimate.metric)
        if not constant.is_known or estimate.lead(estimate.value, constant.figure) > 0:
            return chosen
        figure = estimate.shown(constant.figure)
        return with_warning(chosen, f"Always giving the same answer would do as well, with about {figure}.")

    def estimate(
        self, number: int, labels: Mapping[int, Any], answers: Array | None = None, optimism: float = 0
    ) -> Estimate | None:
        """Return what to expect of a trial. `answers` replace its predictions if it has a decision rule.

        `optimism` is that of the selection, if the labels chose this trial.
        """
        score = next(record.score for record in self.records if record.number == number)
        if score is None:
            return None
        count = len(self.outputs(number).calibrated if answers is None else answers) if labels else 0
        labels = {row: label for row, label in labels.items() if row < count}
        if self.selection.validation_count > len(labels):
            return self.data.task.estimates.from_validation(score, self._validation)
        return self._on_target(number, replace(self._sample(labels), optimism=optimism), answers)

    def constant(self, labels: Mapping[int, Any], metric: str) -> Constant:
        """Return the figure of a model that always gives the same answer, in the estimate's `metric`."""
        sample, of_constant = self._sample(labels), self.data.task.estimates.of_constant
        of_source = of_constant(self._sample({}))
        # One answer may well suit labels that cover only part of the target.
        figure = of_source if sample.unlike else of_constant(sample)
        # An error has no bound once the labels have moved, so the source's says little of it.
        return Constant(figure, figure != of_source or metric not in ERRORS or are_alike(self.selection))

    def _on_target(self, number: int, sample: TargetSample, answers: Array | None = None) -> Estimate | None:
        own, sample = self.outputs(number), replace(sample, is_learnt=number in self.trained)
        if sample.is_learnt and len(self.chances.keys() & sample.labels.keys()) > 1:
            # Suggested rows are spread out, so one that is left out is farther from a label than others are.
            sample = replace(sample, isolation=isolation(self._vectors(sample), np.array(sample.rows)))
        predictions = own.predictions if answers is None else answers
        finalists = self._finalists(number)
        return self.data.task.estimates.on_target(own.calibrated, predictions, finalists, sample)

    def _ranked_again(self, sample: TargetSample) -> Selection:
        before, estimates = self.selection, self.data.task.estimates
        is_sought = self._sought(sample, np.array(sample.rows)) > 0
        # A trained trial has to prove itself against more labels than it learnt, or if those mislead.
        is_doubted = is_sought or sample.validation.count > len(sample.labels)
        trials = self._usable(max(sample.rows), favours_trained=not is_doubted)
        numbers = [trial.number for trial in trials]
        found = [self.outputs(number) for number in numbers]
        points = np.array([estimates.points(x.calibrated, x.predictions, sample) for x in found])
        scores = np.array([x.score or 0 for x in trials], float)  # These count if validation gave them.
        head_starts = (scores - scores[0]) * sample.validation.worth / len(sample.labels)
        head_starts /= self._budget.label_worth
        is_muted = is_sought and not self.chances  # They would choose the trial that gives those values most.
        if is_muted:
            head_starts[1:] = -np.inf
        weights, resolution = estimates.weights(sample), estimates.resolution(points[0], sample)
        compared = Comparison(points, weights, resolution, numbers[0] in self.trained, head_starts)
        ranked = [numbers[n] for n in np.argsort(-compared.merits, kind="stable")]
        unadapted = {before.baseline, *(record.number for record in self.records if record.is_baseline)}
        finalists = [number for number in ranked if number not in unadapted][: len(before.finalists) or 1]
        chosen = replace(before, winner=ranked[0], finalists=finalists, optimism=compared.optimism())

        def figure(number: int) -> Estimate:
            return estimates.measured(points[numbers.index(number)], sample)

        ours = figure(ranked[0])
        facts = f"On your {len(sample.labels):,} labels, the {title_of(ours.metric)} of trial {ranked[0]} is "
        facts += ours.shown(ours.value) + " (each left out of its training)" * (ranked[0] in self.trained)
        if ranked[0] in unadapted:
            evidence = f"{facts}. It is a baseline, and none does clearly better."
            chosen = replace(chosen, baseline=ranked[0], verdict="no_gain", evidence=evidence)
            doubted = replace(chosen, verdict="unsure", evidence=f"{facts}, {self._not_random}")
            return replace(doubted, wanted=self._budget.labels) if is_muted else chosen
        if before.baseline is None or before.baseline not in numbers:
            evidence = f"{facts}. There is no baseline to compare with."
            return replace(chosen, baseline=None, verdict="unsure", evidence=evidence)
        facts += f", and the baseline's {ours.shown(figure(before.baseline).value)}"
        verdict, reason, wanted = self._verdict(compared, numbers.index(before.baseline), sample)
        return replace(chosen, verdict=verdict, evidence=f"{facts}: {reason}", wanted=wanted)

    def _verdict(self, compared: Comparison, baseline: int, sample: TargetSample) -> tuple[Verdict, str, int]:
        """Return the verdict, its reason, and how many more labels should settle it."""
        if sample.unlike:
            return "unsure", self._not_random, self._budget.labels
        p_value, wanted = compared.p_value(baseline), compared.labels_to_settle(baseline)
        if p_value <= LEVEL:
            return "helped", f"too far apart for chance (p = {p_value:.2g}).", 0
        if wanted is None:
            return "unsure", "no lead so far, but a few labels can hide one.", 0
        if wanted > self.data.target_count - len(sample.labels):
            return "unsure", "so close that even the rest of the target's labels would hardly tell.", 0
        why = "too few labels" if 0.5 ** len(sample.labels) > LEVEL else "too close"
        return "unsure", f"{why} to tell. About {wanted:,} more labels would settle it.", wanted

    def _usable(self, last_row: int, favours_trained: bool = True) -> list[TrialRecord]:
        """Return every trial that may be chosen. The first is the favourite: trained, or the search's own."""
        own = [*self.trained, self.selection.winner, *self.selection.contenders]
        own = own if favours_trained else [self.selection.winner, *own]
        usable = [
            x for x in self.records if x.number in own or (x.state == "complete" and x.score is not None)
        ]
        usable.sort(key=lambda x: (own.index(x.number) if x.number in own else len(own), -(x.score or 0)))
        return [x for x in usable[:MOST_CANDIDATES] if len(self.outputs(x.number).calibrated) > last_row]

    def _finalists(self, otherwise: int) -> list[Candidate]:
        """Return the search's finalists and baseline, or the trial `otherwise` if there are none."""
        scores, count = {x.number: x.score or 0 for x in self.records}, len(self.data.target_ids)

        def candidate(number: int) -> Candidate:
            return Candidate(number, scores[number], lambda: self.outputs(number).calibrated[:count])

        return [*map(candidate, [x for x in self.selection.contenders if x in scores] or [otherwise])]

    @cached_property
    def _judges(self) -> list[TrialOutputs]:
        """Return the outputs of the search's own winner and baseline, which owe nothing to the labels."""
        numbers = [record.number for record in self.records if record.number not in self.trained]
        own = [x for x in (self.selection.winner, self.selection.baseline) if x in numbers]
        return [self.outputs(x) for x in own or [self._usable(0)[0].number]]

    def _vectors(self, sample: TargetSample) -> Array:
        """Return a description of each row, up to the last labelled one."""
        count = max([len(sample.sizes), *(row + 1 for row in sample.labels)])
        if count not in self._described:
            outputs, features, parts = self.data.task.outputs, self._judges[-1].target_features, []
            for each in (x for x in self._judges if len(x.calibrated) >= count):
                stored = [outputs.certainty(each.calibrated)]
                if each.calibrated.dtype != object:  # Objects are stored in a form that compares nothing.
                    stored += outputs.to_arrays(each.calibrated).values()
                parts += [x[:count] for x in stored if len(x) == len(each.calibrated)]
            # Rows outside the scoring sample have no features.
            seen = [features[:count]] if count == len(sample.sizes) and features is not None else []
            self._described[count] = describe([np.column_stack(parts), *seen])
        return self._described[count]

    @cached_property
    def _order(self) -> dict[int, float]:
        """Return each row's chance in one draw, in the order in which they are suggested."""
        sizes, own = self.data.sizes, self._judges[0]
        chances = sizes / sizes.sum()
        if not self.data.sets_threshold:  # A threshold is set by labels that all count the same.
            keenness = self.data.task.estimates.keenness(own.calibrated[: len(sizes)], self._sample({}))
            chances = chances * (1 + keenness / (chances @ keenness)) / 2
        return {row: float(chances[row]) for row in draw(self._vectors(self._sample({})), chances)}

    @property
    def _budget(self) -> Budget:
        return self.data.task.defaults.budget

    @property
    def _not_random(self) -> str:
        return f"but they do not look like a random sample. Label {self._budget.labels} suggested rows."

    @property
    def _validation(self) -> Validation:
        return Validation(self.data.metric, self.selection.validation_count, self.selection.effective_count)

    def _sample(self, labels: Mapping[int, Any]) -> TargetSample:
        data, own = self.data, self.selection
        shares = np.array(data.source_shares) if data.source_shares else None
        sample = TargetSample(data.sizes, self._validation, labels, own.domain_auc, own.grounds, shares)
        if not labels:
            return sample
        rows = np.array(sample.rows)
        sizes = np.pad(data.sizes, (0, rows.max() + 1), constant_values=1)[rows]
        chances = np.array([self.chances.get(row, 0.0) for row in labels])
        is_own = chances == 0
        chances[is_own] = sizes[is_own] / data.target_count
        if is_own.any() and not is_own.all() and self._unlike(sample, rows[is_own]):
            chances[is_own] = 1  # They stand for themselves alone, and the suggested ones for the rest.
        weights = weights_of(sizes, chances, data.target_count)
        return replace(sample, stands_for=weights, unlike=self._unlike(sample, rows[chances < 1]))

    def _unlike(self, sample: TargetSample, rows: Array) -> float:
        """Return the share of the target that these labelled rows fail to cover: 0 if they may be random."""
        rest, vectors = np.setdiff1d(np.arange(len(sample.sizes)), sample.rows), self._vectors(sample)
        return self._sought(sample, rows) or unlike_share(vectors[rows], vectors[rest], sample.sizes[rest])

    def _sought(self, sample: TargetSample, rows: Array) -> float:
        """Return that share for the rows that were not suggested, if they were sought for their labels."""
        answers = self._judges[0].predictions
        own = [row for row in rows.tolist() if row not in self.chances and row < len(answers)]
        if not own:
            return 0.0
        labels, every = np.array([sample.labels[row] for row in own]), answers[: len(sample.sizes)]
        return self.data.task.estimates.sought(labels, answers[own], every, sample.sizes)
