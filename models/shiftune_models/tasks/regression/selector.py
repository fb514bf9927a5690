"""Model selection for regression: by the error to expect on the target, or by the errors on its labels."""

import math
from collections.abc import Sequence

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.estimate import Verdict, show_number, title_of
from shiftune_models.tasks.evidence import Candidate, DomainShift, Reference, Validation
from shiftune_models.tasks.regression.calibration import LEVEL
from shiftune_models.tasks.regression.labels import NumberLabels
from shiftune_models.tasks.regression.metrics import error_of
from shiftune_models.tasks.regression.prior import foreseen_error, root_mean_square
from shiftune_models.tasks.selector import Contest, Evidence, Mixing, Selector
from shiftune_models.tasks.strata import consensus

_FAR, _FARTHEST = 3, 6  # These are multiples of the source's usual distance from its features' centre.
_MISMATCH_WEIGHT, _ROUGHNESS_WEIGHT = 0.5, 0.1
_BACKED_WEIGHT = 4  # of the squared distance from a reference that has evidence for it
_SHARPNESS = 2  # A weight is the inverse of the squared error to expect.
_SHARPNESS_ON_FEATURES = 6  # An error that is larger by an eighth gives half the weight.
_SAME = 0.1  # Predictions that move by less than this share of the source's error count as unchanged.
_CLEAR_GAIN, _CLEAR_LOSS, _HEDGED_LOSS = 0.7, 0.05, 0.2  # of the score


class ErrorSelector(Selector):
    labels: NumberLabels

    def score(self, evidence: Evidence) -> float:
        """Return minus the logarithm of the error expected on the target, in the labels' deviations."""
        overlap = evidence.domain_shift.overlap
        assert overlap is not None
        held_out, values = (self.outputs.predict(x.outputs) for x in (evidence.source, evidence.target))
        risk = np.average(np.square(held_out - evidence.source_labels), weights=evidence.source_weights)
        if overlap.reference:
            risk += _risk_if_real(overlap.reference, held_out, values)
        else:
            risk += _risk_if_apparent(evidence, held_out, values)
        return -0.5 * float(np.log(risk + 1e-4))

    def agreement(self, ours: Array, theirs: Array) -> Array:
        return self.labels.stratify(ours) == self.labels.stratify(theirs)

    def consensus(self, predictions: Sequence[Array], neighbours: Array) -> Array:
        return consensus(self.labels.stratify(np.stack(predictions)), neighbours)

    def mixing(self, are_features: bool) -> Mixing:
        """Return rules that take neither outranked trials nor, without validation labels, baselines.

        A network is imprecise until its learning rate has fallen, and the first trials are baselines.
        """
        return Mixing(_SHARPNESS_ON_FEATURES if are_features else _SHARPNESS, takes_baselines=False)

    def verdict(self, contest: Contest, shift: DomainShift) -> tuple[Verdict, str]:
        pick, baseline = contest.pick, contest.baselines[0]
        change = root_mean_square(self._predictions(pick) - self._predictions(baseline))
        facts = f"Trial {pick.number} moves the baseline's target predictions"
        facts += f" by about {show_number(change * self.labels.scale.deviation, '.3g')}"
        if change < _SAME * _source_error(baseline):
            return "no_gain", f"{facts}, which is little beside their error."
        reference = shift.overlap and shift.overlap.reference
        # An ensemble is the safer bet, so it may trail the baseline: most on columns, where it hedges.
        allowance = _HEDGED_LOSS if reference else _CLEAR_LOSS
        if baseline.score - pick.score >= allowance * bool(pick.members):
            return "no_gain", f"{facts}, and its expected error is no smaller."
        if reference and reference.is_mended and pick.score - baseline.score >= _CLEAR_GAIN:
            cause = "conditions that the source held still, which restores the ties between the columns"
            return "helped", f"{facts}. It takes out the effect of {cause}."
        return "unsure", f"{facts}. Only labels can tell whether the labels have moved with the inputs."

    def grounds(self, winner: Candidate, contest: Contest, shift: DomainShift) -> dict[str, float]:
        """The winner's rivals are the ensemble's members, or else the reference."""
        if not (shift.overlap and shift.overlap.reference):
            return {}
        trials = {trial.number: trial for trial in contest.trials}
        rivals = [(self._predictions(trials[int(number)]), weight) for number, weight in contest.pick.members]
        rivals = rivals or [(shift.overlap.reference.target, 1)]
        return {"error": foreseen_error(_source_error(winner), self._predictions(winner), rivals)}

    def verdict_on_validation(self, contest: Contest, validation: Validation) -> tuple[Verdict, str]:
        unit = self.labels.scale.deviation
        # A score is 1 less the square of the error, in the labels' standard deviations.
        ours, theirs = (unit * math.sqrt(1 - x.score) for x in (contest.pick, contest.baselines[0]))
        facts = (
            f"On {validation.count} validation labels, trial {contest.pick.number} has an "
            f"{title_of(error_of(validation.metric)[0])} of {show_number(ours, '.3g')} and the baseline "
            f"{show_number(theirs, '.3g')}"
        )
        # The test is unpaired, and so wider than need be. That allows for the pick being the best of many.
        if ours * math.exp(2 / math.sqrt(validation.worth)) < theirs:
            return "helped", f"{facts}: more than chance allows."
        return (
            ("no_gain", f"{facts}.") if ours > theirs else ("unsure", f"{facts}: within what chance allows.")
        )


def _source_error(trial: Candidate) -> float:
    return math.sqrt(max(1 - trial.source_accuracy, 0))


def _risk_if_real(reference: Reference, held_out: Array, target: Array) -> float:
    """Return the error that the target adds: the model's distance from the reference.

    As far as the two differ on the source too, the source's labels have judged them already.
    """
    apart = np.square(target - reference.target).mean()
    usual = np.square(held_out - reference.held_out[: len(held_out)]).mean()
    return float(max(apart - usual, 0) * (_BACKED_WEIGHT if reference.is_backed else 1))


def _risk_if_apparent(evidence: Evidence, held_out: Array, target: Array) -> float:
    """Only the inputs' look has changed, so the predictions should resemble those on the source."""
    shift, labels = evidence.domain_shift, evidence.source_labels
    mismatch = (target.mean() - held_out.mean()) ** 2 + (target.std() - held_out.std()) ** 2
    roughness = np.square(target[shift.neighbours] - target[:, None]).mean()
    margin = np.ptp(labels) / 2
    wild = np.square(target - target.clip(labels.min() - margin, labels.max() + margin)).mean()
    risk = _MISMATCH_WEIGHT * mismatch + _ROUGHNESS_WEIGHT * shift.trust * roughness + wild
    return float(risk + _far_share(evidence.source.features, evidence.target.features))


def _far_share(source: Array, target: Array) -> float:
    """Return the share of the target that the model sees far from all that it learnt from."""
    centre = source.mean(axis=0, dtype=np.float64)
    ours, theirs = (np.sqrt(np.square(x - centre).sum(axis=1)) for x in (source, target))
    usual = np.quantile(ours, LEVEL) + 1e-9
    return float(np.interp(theirs / usual, (_FAR, _FARTHEST), (0, 1)).mean())
