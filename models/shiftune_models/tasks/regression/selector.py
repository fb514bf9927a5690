"""Model selection for regression: by the error to expect on the target, or by the errors on its labels."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr

from shiftune_models.arrays import Array
from shiftune_models.estimate import Verdict, title_of
from shiftune_models.tasks.evidence import Candidate, DomainShift, Reference, TargetSample, Validation
from shiftune_models.tasks.regression.calibration import BLIND_SHARE, LEVEL
from shiftune_models.tasks.regression.estimates import expected_errors, root_mean_square
from shiftune_models.tasks.regression.labels import NumberLabels
from shiftune_models.tasks.regression.metrics import error_of
from shiftune_models.tasks.selector import SHIFTED_AUC, Contest, Evidence, Mixing, Selector
from shiftune_models.tasks.strata import consensus, or_ones

_FAR, _FARTHEST = 3, 6  # These are multiples of the source's usual distance from its features' centre.
_MISMATCH_WEIGHT, _ROUGHNESS_WEIGHT = 0.5, 0.1
_SHARPNESS = 6  # An error that is larger by an eighth gives half the weight.
_SAME = 0.1  # Predictions that move by less than this share of the baseline's error count as unchanged.
_CLEAR_GAIN, _CLEAR_LOSS = 0.2, 0.05
_LEADER_BONUS = 1.0  # The label-free winner has this head start in log-likelihood.


class ErrorSelector(Selector):
    labels: NumberLabels

    def score(self, evidence: Evidence) -> float:
        """Return minus the logarithm of the error expected on the target, in the labels' deviations."""
        shift, labels = evidence.domain_shift, evidence.source_labels
        overlap = shift.overlap
        assert overlap is not None and evidence.as_shipped is not None
        values = self.outputs.predict(evidence.target.outputs)
        weights = or_ones(evidence.source_weights, labels)
        if overlap.is_real:  # Under covariate shift, importance weights make the source stand for the target.
            on_source = self.outputs.predict(evidence.as_shipped.outputs)
            weights = weights * np.sqrt(overlap.weights[: len(labels)])
            risk = np.average(np.square(on_source - labels), weights=weights)
            if overlap.reference:
                return -0.5 * float(np.log(risk + _risk_beyond(overlap.reference, on_source, values) + 1e-4))
            risk += overlap.unseen * BLIND_SHARE**2
        else:  # Only the inputs' look has changed, so the predictions should resemble those on the source.
            on_source = self.outputs.predict(evidence.source.outputs)
            mismatch = (values.mean() - on_source.mean()) ** 2 + (values.std() - on_source.std()) ** 2
            roughness = np.square(values[shift.neighbours] - values[:, None]).mean()
            risk = np.average(np.square(on_source - labels), weights=weights)
            risk += _MISMATCH_WEIGHT * mismatch
            risk += _ROUGHNESS_WEIGHT * shift.trust * roughness
        margin = np.ptp(labels) / 2
        risk += np.square(values - values.clip(labels.min() - margin, labels.max() + margin)).mean()
        risk += _far_share(evidence.source.features, evidence.target.features)
        return -0.5 * float(np.log(risk + 1e-4))

    def agreement(self, ours: Array, theirs: Array) -> Array:
        return self.labels.stratify(ours) == self.labels.stratify(theirs)

    def consensus(self, predictions: Sequence[Array], neighbours: Array) -> Array:
        return consensus(self.labels.stratify(np.stack(predictions)), neighbours)

    def mixing(self, are_features: bool) -> Mixing:
        """Return rules that take neither outranked trials nor, without validation labels, baselines.

        A network is imprecise until its learning rate has fallen, and the first trials are baselines.
        """
        return Mixing(_SHARPNESS, takes_baselines=False)

    def verdict(self, contest: Contest, shift: DomainShift) -> tuple[Verdict, str]:
        pick, baseline = contest.pick, contest.baselines[0]
        change = root_mean_square(self._predictions(pick) - self._predictions(baseline))
        facts = f"Trial {pick.number} moves the baseline's target predictions"
        facts += f" by about {change * self.labels.scale.deviation:.3g}"
        # An ensemble has no features of its own, to show whether the target is strange to it.
        scores = {trial.number: trial.score for trial in contest.trials}
        score = sum(weight * scores[int(number)] for number, weight in pick.members or [[pick.number, 1]])
        gain = 1 - math.exp(baseline.score - score)
        auc = f"(AUC {shift.domain_auc:.2f})"
        if change < _SAME * root_mean_square(expected_errors(baseline.outputs())):
            return "no_gain", f"{facts}, which is little beside their error."
        # An ensemble is the safer bet, so it may trail the baseline by a little. A single trial may not.
        if baseline.score - pick.score >= _CLEAR_LOSS * bool(pick.members):
            return "no_gain", f"{facts}, and its expected error is no smaller."
        if shift.domain_auc <= SHIFTED_AUC:
            return "unsure", f"{facts}, but the domains look alike {auc}."
        if gain < _CLEAR_GAIN:
            return "unsure", f"{facts}, but their expected errors are too close to tell."
        return "helped", f"{facts}, its expected error is {gain:.0%} smaller, and the domains differ {auc}."

    def verdict_on_validation(self, contest: Contest, validation: Validation) -> tuple[Verdict, str]:
        unit = self.labels.scale.deviation
        # A score is 1 less the square of the error, in the labels' standard deviations.
        ours, theirs = (unit * math.sqrt(1 - x.score) for x in (contest.pick, contest.baselines[0]))
        facts = (
            f"On {validation.count} validation labels, trial {contest.pick.number} has an "
            f"{title_of(error_of(validation.metric)[0])} of {ours:.3g} and the baseline {theirs:.3g}"
        )
        # The test is unpaired, and so wider than need be. That allows for the pick being the best of many.
        if ours * math.exp(2 / math.sqrt(validation.worth)) < theirs:
            return "helped", f"{facts}: more than chance allows."
        return (
            ("no_gain", f"{facts}.") if ours > theirs else ("unsure", f"{facts}: within what chance allows.")
        )

    def disagreement(self, trials: Sequence[Candidate], sample: TargetSample) -> Array:
        return np.std([self._predictions(trial) for trial in trials], axis=0)

    def merits(self, trials: Sequence[Candidate], leader: Candidate, sample: TargetSample) -> list[float]:
        """Return each trial's log-likelihood on new and validation labels: Laplace for MAE, else normal."""
        validated = sample.validation.worth
        _, power = error_of(sample.validation.metric)

        def merit(trial: Candidate) -> float:
            total = self._losses(trial, sample).sum() + (
                validated and validated * (1 - trial.score) ** (power / 2)
            )
            likelihood = -(len(sample.labels) + validated) / power * math.log(total + 1e-12)
            return likelihood + _LEADER_BONUS * (trial is leader)

        return [merit(trial) for trial in trials]

    def compare(self, pick: Candidate, baseline: Candidate | None, sample: TargetSample) -> tuple[str, float]:
        name, power = error_of(sample.validation.metric)
        unit = self.labels.scale.deviation
        ours = self._losses(pick, sample)
        facts = f"On your {len(ours)} labels, trial {pick.number} has an {title_of(name)}"
        facts += f" of {unit * ours.mean() ** (1 / power):.3g}"
        if baseline is None:
            return facts, 1.0
        theirs = self._losses(baseline, sample)
        gains, freedom = theirs - ours, len(ours) - 1
        # This is a one-sided, paired t-test.
        p_value = stdtr(freedom, -gains.mean() * math.sqrt(freedom) / (gains.std() + 1e-12))
        return f"{facts}, and the best baseline {unit * theirs.mean() ** (1 / power):.3g}", p_value

    def _losses(self, trial: Candidate, sample: TargetSample) -> Array:
        _, power = error_of(sample.validation.metric)
        return np.abs(self._predictions(trial)[sample.rows] - sample.truth) ** power


def _risk_beyond(reference: Reference, held_out: Array, target: Array) -> float:
    """Return the error that the target adds: the reference's own, and the model's distance from it.

    As far as the two differ on the source too, the source's labels have judged them already.
    """
    apart = np.square(target - reference.target).mean()
    usual = np.square(held_out - reference.held_out[: len(held_out)]).mean()
    return float(max(apart - usual, 0) + np.square(reference.errors).mean() - reference.errors.min() ** 2)


def _far_share(source: Array, target: Array) -> float:
    """Return the share of the target that the model sees far from all that it learnt from."""
    centre = source.mean(axis=0, dtype=np.float64)
    ours, theirs = (np.sqrt(np.square(x - centre).sum(axis=1)) for x in (source, target))
    usual = np.quantile(ours, LEVEL) + 1e-9
    return float(np.interp(theirs / usual, (_FAR, _FARTHEST), (0, 1)).mean())
