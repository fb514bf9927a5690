"""Choosing a classifier without labels: look-alike samples should get the same class."""

from collections.abc import Sequence

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.estimate import Verdict
from shiftune_models.tasks.classification.matching import Witnesses, weighed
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
CLEAR_LEAD, _CLEAR_LOSS = 0.03, 0.06  # in the served metric, as the witnesses see it
_IN_PLACE = 0.6  # With this margin and no alignment, other class shares alone explain the target.
_CONSTANT = 0.995  # of the predictions, in one class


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
        sharpness = SHARPNESS * (2 if are_features else 1)  # Neighbours tell more among frozen features.
        return Mixing(sharpness, takes_outranked=True, levels_leader=True, student=0.4)

    def verdict(self, contest: Contest, shift: DomainShift) -> tuple[Verdict, str]:
        ours, theirs = (self._predictions(x) for x in (contest.pick, contest.baselines[0]))
        differ, auc = ours != theirs, f"(AUC {shift.domain_auc:.2f})"
        facts = (
            f"Trial {contest.pick.number} changes {differ.mean():.1%} of the baseline's target predictions"
        )
        # In a balanced metric, a few changed predictions can be all of a class.
        strata = (ours, theirs) if contest.metric in self.metrics.balanced else (0 * ours,)
        if max(balanced_mean(differ, x) for x in strata) < FEWEST_CHANGED:
            return "no_gain", f"{facts}."
        lead, by_vote, does_harm = self.checks(contest, shift)
        if does_harm:
            return "no_gain", f"{facts}, but independent checks favour the baseline's."
        if shift.domain_auc <= SHIFTED_AUC:
            return "unsure", f"{facts}, but the domains look alike {auc}."
        if lead <= CLEAR_LEAD or by_vote <= 0:
            return "unsure", f"{facts}, but independent checks cannot tell which are right."
        return "helped", f"{facts}, independent checks back that, and the domains differ {auc}."

    def checks(self, contest: Contest, shift: DomainShift) -> tuple[float, float, bool]:
        """Return the pick's lead on the best seed, by the matchings and by the vote, and if it does harm."""
        witnesses = Witnesses(shift, self.metrics, contest.metric)
        outputs = [x.outputs() for x in (contest.pick, *contest.baselines)]
        matchings, voted = witnesses.matchings(outputs[:2]), witnesses.voted()
        ours, *theirs = (
            weighed(matchings, [witnesses.figure(x, m.beliefs) for m in matchings]) for x in outputs
        )
        our_votes, *their_votes = (witnesses.figure(x, voted) for x in outputs)
        is_in_place = np.mean([x.margin for x in matchings if not x.has_drifted]) > _IN_PLACE
        does_harm = bool(is_in_place and ours < theirs[0] - _CLEAR_LOSS)
        return ours - max(theirs), our_votes - max(their_votes), does_harm

    def grounds(self, winner: Candidate, contest: Contest, shift: DomainShift) -> dict[str, float]:
        witnesses = Witnesses(shift, self.metrics, contest.metric)
        matchings = witnesses.matchings([x.outputs() for x in (contest.pick, *contest.baselines[:1])])
        figures = [witnesses.figure(winner.outputs(), x.beliefs) for x in matchings]
        margin = weighed(matchings, [x.margin for x in matchings])
        found = {"witnessed": weighed(matchings, figures), "at_best": max(figures), "margin": margin}
        return {name: round(value, 4) for name, value in found.items()}

    def constant_warning(self, winner: Candidate, shift: DomainShift) -> str | None:
        found = self.labels.shares(self._predictions(winner))
        if found.max() >= _CONSTANT:
            facts = f"The winner answers {self.labels.classes[found.argmax()]!r} for {found.max():.1%}"
            return f"{facts} of the target, as a constant answer would."
        shares = shift.source_shares
        constant = 1 / len(shares) if is_imbalanced(shares) else shares.max()
        return USELESS if winner.source_accuracy <= constant else None
