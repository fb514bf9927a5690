"""Choosing a classifier without labels: look-alike samples should get the same class."""

import math
from collections.abc import Sequence

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.estimate import Verdict
from shiftune_models.tasks.evidence import Candidate, DomainShift
from shiftune_models.tasks.selector import (
    FEWEST_CHANGED,
    SHARPNESS,
    SHIFTED_AUC,
    USELESS,
    Contest,
    Evidence,
    Mixing,
    Selector,
    ridge_guesses,
)
from shiftune_models.tasks.strata import balanced_mean, consensus, entropy, is_imbalanced, neighbour_agreement

_SOURCE_WEIGHT, _SPREAD_WEIGHT, _STATED_WEIGHT, _NAMES_WEIGHT = 0.5, 0.2, 0.5, 0.5
_CLEAR_GAIN = 0.03  # in neighbour agreement
_MOST_SOURCE_LOST = 0.1
_LEAST_TRUST = 0.5  # in the neighbours, for their agreement to show a gain
_CONSTANT = 0.995  # of the predictions, in one class
# These three judge a search that has an ensemble.
_CLEAR_CHANGE = 0.1  # of the baseline's predictions
_CLEAR_BACKING = 0.25  # the lead of the pick's answers over the baseline's, among the adapted trials
_MOST_AGREEMENT_LOST = 0.05


class ClassSelector(Selector):
    def score(self, evidence: Evidence) -> float:
        shift = evidence.domain_shift
        predictions = self.outputs.predict(evidence.target.outputs)
        found = self.labels.shares(predictions)
        # Merging two classes would please the neighbours, so the shares have to push back.
        if shift.stated_shares is None:  # Spreading wider than the source earns nothing.
            spread = min(float(entropy(found) / entropy(shift.source_shares)), 1.0)
            shares = shift.trust * _SPREAD_WEIGHT * spread
        else:  # This is 1 minus the total variation distance.
            shares = _STATED_WEIGHT * float(np.minimum(found, shift.stated_shares).sum())
        agreement = neighbour_agreement(predictions, shift.neighbours)
        score = shift.trust * agreement + _SOURCE_WEIGHT * evidence.source_accuracy + shares
        if shift.by_name is not None:  # The names owe nothing to the source, so they see a misnamed cluster.
            score += _NAMES_WEIGHT * float(shift.by_name[np.arange(len(predictions)), predictions].mean())
        return score

    def transferability(self, source: Array, labels: Array, target: Array) -> float:
        """Return the mean balanced accuracy of `ridge_guesses`."""
        one_hot = np.eye(len(self.labels.classes))
        guesses = ridge_guesses(source, one_hot[labels], target, lambda found: one_hot[found.argmax(axis=1)])
        return sum(balanced_mean(found.argmax(axis=1) == labels, labels) for found in guesses) / 2

    def consensus(self, predictions: Sequence[Array], neighbours: Array) -> Array:
        return consensus(np.stack(predictions), neighbours)

    def mixing(self, are_features: bool) -> Mixing:
        """Take outranked classifiers too: they often make other mistakes than the leaders, and no more."""
        # Any split of frozen features in two pleases their neighbours, but few wrong splits into many do.
        sharpness = SHARPNESS * math.log2(len(self.labels.classes) if are_features else 2)
        return Mixing(sharpness, takes_outranked=True, groups_methods=True)

    def verdict(self, contest: Contest, shift: DomainShift) -> tuple[Verdict, str]:
        predictions = [self._predictions(run) for run in (contest.pick, *contest.baselines)]
        ours, *theirs = (neighbour_agreement(found, shift.neighbours) for found in predictions)
        gain = ours - float(np.mean(theirs))
        changed = predictions[0] != predictions[1]
        name = f"Trial {contest.pick.number}"
        # Where one class dominates, a few changed predictions can be all of another.
        room = 1 - float(np.square(shift.source_shares).sum()) if is_imbalanced(shift.source_shares) else 1.0
        if changed.mean() < FEWEST_CHANGED * room:
            return (
                "no_gain",
                f"{name} changes only {changed.mean():.1%} of the baseline's target predictions.",
            )
        # Chance comes from the seed, and from which samples were scored.
        margin = max(
            _CLEAR_GAIN, 2 * float(np.std(theirs)), 2 * math.sqrt(changed.sum()) / len(changed) / room
        )
        is_clear = shift.trust >= _LEAST_TRUST and gain > margin and ours > max(theirs)
        lost = contest.baselines[0].source_accuracy - contest.pick.source_accuracy
        look_alike = shift.domain_auc <= SHIFTED_AUC
        auc = f"(AUC {shift.domain_auc:.2f})"

        # The first doubt that holds makes the verdict `unsure`.
        if any(trial.members for trial in contest.trials):
            # On tables, right and wrong models please the neighbours alike. Agreeing trials tell more.
            facts = f"{name} changes {changed.mean():.0%} of the baseline's target predictions"
            support = ", the adapted trials back that"
            is_backed = self._backing(contest, *predictions[:2]) >= _CLEAR_BACKING
            is_rougher = shift.trust * gain < -_MOST_AGREEMENT_LOST
            doubts = {
                "which is too few to tell": changed.mean() < _CLEAR_CHANGE and not is_clear,
                f"but the domains look alike {auc}": look_alike,
                "but the adapted trials are divided on those": not is_backed,
                "but it gives look-alike samples the same class less often": is_rougher,
            }
        else:
            facts = (
                f"{name} gives look-alike target samples the same class with an agreement of {ours:.2f}, "
                f"against {ours - gain:.2f} for the baseline ({contest.seeds})"
            )
            support = ""
            if gain <= 0 and ours <= theirs[0]:
                return "no_gain", f"{facts}."
            doubts = {
                f"but the domains look alike {auc}": look_alike,
                "but in the source, look-alike samples often differ in class": shift.trust < _LEAST_TRUST,
                "which is too close to tell": not is_clear,
            }
        doubts[f"but it loses {100 * lost:.0f} points on the source"] = lost > _MOST_SOURCE_LOST
        for doubt, holds in doubts.items():
            if holds:
                return "unsure", f"{facts}, {doubt}."
        return "helped", f"{facts}{support}, and the domains differ {auc}."

    def _backing(self, contest: Contest, ours: Array, theirs: Array) -> float:
        """Return how much oftener the single trials side with the pick, where it and the baseline differ."""
        changed = ours != theirs
        votes = np.array([self._predictions(x)[changed] for x in contest.trials if not x.members])
        return float((votes == ours[changed]).mean() - (votes == theirs[changed]).mean()) if len(votes) else 0

    def constant_warning(self, winner: Candidate, shift: DomainShift) -> str | None:
        found = self.labels.shares(self._predictions(winner))
        if found.max() >= _CONSTANT:
            facts = f"The winner answers {self.labels.classes[found.argmax()]!r} for {found.max():.1%}"
            return f"{facts} of the target, as a constant answer would."
        shares = shift.source_shares
        constant = 1 / len(shares) if is_imbalanced(shares) else shares.max()
        return USELESS if winner.source_accuracy <= constant else None
