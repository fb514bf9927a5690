"""Model selection: how a task chooses between checkpoints and between trials. Tasks subclass `Selector`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from shiftune_models.arrays import Array, unit_rows
from shiftune_models.estimate import Verdict
from shiftune_models.tasks.evidence import Candidate, DomainShift, Inference, Validation
from shiftune_models.tasks.parts import Labels, Metrics, OutputFormat

SHIFTED_AUC = 0.75  # Above this AUC of a domain classifier, the domains count as different.
FEWEST_CHANGED = 0.01  # A pick that changes a smaller share of the predictions can hardly have gained.
USELESS = "Even on the source, the winner does no better than a constant answer."
SHARPNESS = 15  # In an ensemble, a score that is lower by 0.05 gives half the weight.
_RIDGE_PENALTY = 0.3


@dataclass(frozen=True)
class Evidence:
    """All that a validator sees of one checkpoint. It holds no target label."""

    target: Inference  # on a fixed sample
    source: Inference  # on held-out samples
    source_labels: Array
    source_accuracy: float  # by the metric that the user named, or else balanced if the source is skewed
    domain_shift: DomainShift
    selector: "Selector"
    source_weights: Array | None = None  # None if all count alike


@dataclass(frozen=True)
class Contest:
    """The trial that a search ranks first (`pick`), and the trials that it is judged against."""

    pick: Candidate
    baselines: Sequence[Candidate]  # the baseline, and then its runs on further seeds
    trials: Sequence[Candidate]  # every adapted one
    metric: str = "accuracy"  # that the search serves

    @property
    def seeds(self) -> str:
        """Return the words that say how many runs the baseline's figure comes from."""
        return "one seed" if len(self.baselines) == 1 else f"the mean of {len(self.baselines)} seeds"


@dataclass(frozen=True)
class Mixing:
    """Which trials an ensemble takes, and how it weighs them."""

    sharpness: float = SHARPNESS  # A trial's weight is exp(sharpness x score).
    takes_outranked: bool = False  # An outranked trial was stopped early, for scoring below its peers.
    takes_baselines: bool = True  # With validation labels, baselines are taken whatever this says.
    # On columns, the leader weighs no more than the runner-up: a smooth mistake can outscore all the rest.
    levels_leader: bool = False
    student: float = 0  # On columns, this share goes to a model that the members teach, at full trust.
    student_on_pixels: float = 0  # There, it gets this share whatever the trust.
    # The baseline is a mix of all unadapted runs, and they may all be members of the ensemble too.
    mixes_baselines: bool = False
    most_networks: int = 6  # Each costs a whole training, and on columns more would each weigh too little.


@dataclass(frozen=True)
class Selector:
    """A selector scores checkpoints, ranks trials, and says whether adapting helped.

    This general one scores on the source's labels and ranks by agreement between trials. It says "helped"
    only on the evidence of target labels.
    """

    labels: Labels
    outputs: OutputFormat
    metrics: Metrics

    # The report says this of its scores.
    score_note = "A higher score is better, and it is no accuracy: it is made without the target's labels."

    def score(self, evidence: Evidence) -> float:
        """Return a checkpoint's score without target labels. Higher is better."""
        return evidence.source_accuracy

    def curves(self, source: Array, target: Array) -> dict[str, float]:
        """Return what the stop rules need to know of a checkpoint's outputs on both domains."""
        return {}

    def merits(self, trials: Sequence[Candidate]) -> Array:
        """Return what the finished trials are ranked and mixed by, without target labels."""
        return np.array([trial.score for trial in trials])

    def transferability(self, source: Array, labels: Array, target: Array) -> float:
        """Return how well a backbone's features suit the two domains, as the mean R² of `ridge_guesses`."""
        wanted = (labels - labels.mean(axis=0)).reshape(len(labels), -1)
        errors = [np.square(found - wanted).mean() for found in ridge_guesses(source, wanted, target)]
        return 1 - float(np.mean(errors) / max(wanted.var(), 1e-12))

    def agreement(self, ours: Array, theirs: Array) -> Array:
        """Return how far two models' predictions agree on each sample, from 0 to 1."""
        return self.metrics.sample_scores(ours, theirs).clip(0, 1)

    def consensus(self, predictions: Sequence[Array], neighbours: Array) -> Array:
        """Return how far each model agrees with all of them."""
        return np.array([np.mean([self.agreement(own, x) for x in predictions]) for own in predictions])

    def mixing(self, are_features: bool) -> Mixing:
        """Return the rules for an ensemble. `are_features` says that the trials read a frozen backbone."""
        return Mixing()

    def verdict(self, contest: Contest, shift: DomainShift) -> tuple[Verdict, str]:
        """Return whether the pick beats the baseline, and why, without target labels."""
        ours, theirs = self._predictions(contest.pick), self._predictions(contest.baselines[0])
        changed = 1 - self.agreement(ours, theirs).mean()
        facts = f"Trial {contest.pick.number} {self._change(changed)}"
        if changed < FEWEST_CHANGED:
            return "no_gain", f"{facts}."
        return "unsure", f"{facts}. Only labels can tell whether that is for the better."

    def verdict_on_validation(self, contest: Contest, validation: Validation) -> tuple[Verdict, str]:
        """Return whether the pick beats the baseline, and why, by the target's validation labels."""
        ours, first = contest.pick.score, contest.baselines[0].score
        theirs = float(np.mean([run.score for run in contest.baselines]))
        # The test is unpaired, and so wider than need be. That allows for the pick being the best of many.
        margin = 2 * math.sqrt(max(ours * (1 - ours) + theirs * (1 - theirs), 0.01) / validation.worth)
        facts = (
            f"On {validation.count} validation labels, trial {contest.pick.number} scores {ours:.1%} and the "
            f"baseline {theirs:.1%} ({contest.seeds})"
        )
        if ours - theirs > margin and ours > first:
            return "helped", f"{facts}: more than the {100 * margin:.1f} points that chance allows."
        if ours < min(first, theirs):
            return "no_gain", f"{facts}."
        return "unsure", f"{facts}: within the {100 * margin:.1f} points that chance allows."

    def grounds(self, winner: Candidate, contest: Contest, shift: DomainShift) -> dict[str, float]:
        """Return the figures that the winner's estimate rests on. They are stored with the selection."""
        return {}

    def constant_warning(self, winner: Candidate, shift: DomainShift) -> str | None:
        """Return a sentence if the winner is no better than a constant answer."""
        return USELESS if winner.source_accuracy <= 0 else None

    def _change(self, changed: float) -> str:
        return f"changes {changed:.1%} of the baseline's target predictions"

    def _predictions(self, trial: Candidate) -> Array:
        return self.outputs.predict(trial.outputs())


def ridge_guesses(
    source: Array, wanted: Array, target: Array, harden: Callable[[Array], Array] = np.asarray
) -> tuple[Array, Array]:
    """Return two ridge predictions of the source's labels, `wanted`: leave-one-out, and reverse validation.

    In reverse validation the source labels the target, and a model of those pseudo-labels predicts the
    source. `harden` turns the raw predictions into pseudo-labels.
    """
    source, target = (unit_rows(x - x.mean(axis=0, dtype=np.float64)) for x in (source, target))
    ours, theirs = (np.linalg.inv(x @ x.T + _RIDGE_PENALTY * np.eye(len(x))) for x in (source, target))
    duals = ours @ wanted
    guesses = harden(target @ source.T @ duals)
    return wanted - duals / ours.diagonal()[:, None], source @ target.T @ theirs @ guesses
