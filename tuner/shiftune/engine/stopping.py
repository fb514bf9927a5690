"""When a trial should stop early, and why, in words."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from shiftune.records import State, Trial
from shiftune.selection.ranking import sort_key
from shiftune.specs.spec import StoppingSpec
from shiftune_models.configuration.config import Config
from shiftune_models.methods import warmup_of

Curves = Mapping[str, float]
_SHARE_TO_ADAPT = 0.1
_SETTLED_GAIN = 0.01
FITTED_ACCURACY = 0.9  # early on, a model can be right with a loss near chance
_WARMUPS_TO_DISCRIMINATE = 3  # a domain classifier learns later than the label head
_LEAST_TO_COLLAPSE = 0.25  # in entropy: past about 13 to 1, a sound model's predictions look like one class
_LEAST_FOUND = 0.02  # in the fullest target picture, as a share of what a usual source picture gives


@dataclass(frozen=True)
class Stop:
    state: State
    reason: str
    usable: bool = False


@dataclass
class EarlyStopper:
    """It follows one trial's reports. A loss that is flat because it converged is no stall."""

    rules: StoppingSpec
    steps: int
    chance_loss: float | None  # of a guess that ignores the input. It is unknown for a user's own loss.
    probe: Callable[[], float]  # gives how well a fresh classifier tells the domains apart
    sees_target: bool
    expected_entropy: float  # of the shares of the target's strata
    fitted_accuracy: float = FITTED_ACCURACY
    history: list[Curves] = field(default_factory=list)

    def check(self, step: int, curves: Curves) -> Stop | None:
        self.history.append(curves)
        for name, value in curves.items():
            if not math.isfinite(value):
                return Stop("diverged", f"The {name.replace('_', ' ')} was not finite by step {step}.")
        if not self.rules.enabled or not past_warmup(self.rules, step, self.steps):
            return None
        stop = None
        if len(self.history) >= self.rules.window:
            stop = self._label_stall() or self._collapse() or self._emptiness() or self._domain_stall(step)
        return stop or (self._out_of_patience() if step < self.steps else None)

    def _series(self, name: str) -> list[float]:
        return [curves[name] for curves in self.history if name in curves]

    def _label_stall(self) -> Stop | None:
        losses, window = self._series("label_loss"), self.rules.window
        chance = self.chance_loss
        if chance is None:  # The loss at the start stands in for it.
            chance = max(losses[:1], default=0)
        recent, earlier = min(losses[-window:], default=0), min(losses[:-window], default=chance)
        if (
            recent <= self.rules.unfitted_loss * chance
            or recent < (1 - self.rules.min_gain) * earlier
            or max(self._series("source_accuracy")[-1:], default=0) >= self.fitted_accuracy
        ):
            return None
        reason = f"The label loss stopped improving at {recent:.3g}, far from fitted"
        reference = "it began at" if self.chance_loss is None else "guessing gives"
        return Stop("stalled", f"{reason}: {reference} {chance:.3g}.")

    def _domain_stall(self, step: int) -> Stop | None:
        if step < _WARMUPS_TO_DISCRIMINATE * self.rules.warmup_steps:
            return None
        losses, chance = self._series("domain_loss"), self.history[-1].get("domain_chance")
        if not chance or len(losses) < self.rules.window or min(losses) < chance - self.rules.chance_margin:
            return None
        # At chance, either the features are aligned or the domain classifier is dead. A fresh one can tell.
        accuracy = self.probe()
        if accuracy <= self.rules.probe_accuracy:
            return None
        return Stop(
            "stalled",
            f"The domain loss never left chance (lowest {min(losses):.3f}), although a fresh probe tells the "
            f"domains apart {accuracy:.0%} of the time from the same features.",
        )

    def _collapse(self) -> Stop | None:
        if not self.sees_target or "effective_classes" not in self.history[-1]:
            return None
        if self.expected_entropy < _LEAST_TO_COLLAPSE:
            return None
        most = max(curves.get("effective_classes", 1) for curves in self.history[-self.rules.window :])
        if math.log(most) >= self.rules.collapse_entropy * self.expected_entropy:
            return None
        reason = f"Target predictions fell into about {most:.1f} classes, where the class shares make"
        return Stop("collapsed", f"{reason} {math.exp(self.expected_entropy):.1f}.")

    def _emptiness(self) -> Stop | None:
        found = self.history[-1].get("found", math.inf)
        if not self.sees_target or found >= _LEAST_FOUND:
            return None
        reason = f"It finds next to nothing in the target: its fullest picture has {found:.1%}"
        return Stop("collapsed", f"{reason} of what it finds in a usual one of the source.")

    def _out_of_patience(self) -> Stop | None:
        for name, patience in (("label", self.rules.label_patience), ("domain", self.rules.domain_patience)):
            losses = self._series(f"{name}_loss")
            if patience is None or len(losses) <= patience:
                continue
            if min(losses[-patience:]) >= (1 - self.rules.min_gain) * min(losses[:-patience]):
                reason = f"The {name} loss gained less than {self.rules.min_gain * 100:g}%"
                return Stop("stalled", f"{reason} in {patience} reports ({name}_patience).", usable=True)
        return None


def past_warmup(rules: StoppingSpec, step: int, steps: int) -> bool:
    return step >= max(rules.warmup * steps, rules.warmup_steps)


def with_rungs(
    rules: StoppingSpec, is_frozen: bool, is_flat: bool = False, kept: list[float] | None = None
) -> StoppingSpec:
    """Fill in the rungs: those that the search has `kept`, or else the usual ones.

    A network on whole images gains to its end. The others settle, and are mixed even if they are stopped.
    So on columns and series, where a fifth of a run has learnt too little to mix, the first rung is later.
    """
    rungs = [0.2] * is_frozen + [0.3, 0.4, 0.6, 0.8] if is_flat else [0.2, 0.4, 0.6]
    usual = {"rungs": rungs if kept is None else kept, "settled_from": 0.4 if is_flat else 1.0}
    return rules.model_copy(update={key: x for key, x in usual.items() if getattr(rules, key) is None})


def rungs_reached(rules: StoppingSpec, run: Trial | Config, step: int, steps: int) -> int:
    if not rules.enabled or not past_warmup(rules, step, steps):
        return 0
    # Until it has adapted for a while, its score says nothing about its settings.
    warmup = warmup_of(run.method, run.params)
    if warmup and step < (warmup + _SHARE_TO_ADAPT) * steps:
        return 0
    return sum(step >= round(rung * steps) for rung in rules.rungs or ())


def halve(rules: StoppingSpec, trial: Trial, trials: Sequence[Trial], steps: int) -> Stop | None:
    """If the trial has reached a new rung, note its score there, and say whether it stops."""
    rung = rungs_reached(rules, trial, trial.steps, steps)
    if trial.score is None or rung <= len(trial.rung_scores):
        return None
    # Peers can still win, or lost fairly: one that died later must not outrank the living.
    peers = [
        peer.rung_scores[rung - 1]
        for peer in trials
        if _league(peer) == _league(trial)
        and len(peer.rung_scores) >= rung
        and (peer.usable or peer.state in ("running", "outranked"))
    ]
    own = list(sort_key(trial.measures))
    gain = own[0] - trial.rung_scores[-1][0] if trial.rung_scores else None  # since the last rung
    trial.rung_scores += [own] * (rung - len(trial.rung_scores))
    ahead = sum(peer > own for peer in peers)
    kept = math.ceil(rules.keep * (len(peers) + 1))
    is_behind = len(peers) >= rules.min_peers and ahead >= kept
    step = trial.selected_step or trial.steps  # A trial is judged by its best step so far.
    score = f"score, {own[0]:.3f}" if step == trial.steps else f"best score, {own[0]:.3f} at step {step}"
    if is_behind and not (gain and _is_catching_up(trial, own[0] + gain, trials)):
        place = f"ranked {ahead + 1} of {len(peers) + 1}, outside the best {kept}"
        return Stop("outranked", f"At step {trial.steps} its {score}, {place}.")
    # A few labels give the same score for long stretches, and then a better one.
    is_level = gain is not None and gain <= _SETTLED_GAIN and "validation_accuracy" not in trial.measures
    if is_level and rules.settled_from is not None and trial.steps >= rules.settled_from * steps:
        return Stop("complete", f"Its {score}, had settled by step {trial.steps}.", usable=True)
    return None


def _is_catching_up(trial: Trial, next_score: float, trials: Sequence[Trial]) -> bool:
    """Return whether its next score would be level with the best trial that has finished."""
    raced = (x for x in trials if x.usable and x.rung_scores and _league(x) == _league(trial))
    return next_score >= max((x.measures["score"] for x in raced), default=math.inf)


def _league(trial: Trial) -> tuple[str, int] | None:
    """Return whom it races. Baselines race their own kind, so the best one's further seeds race nobody."""
    return (trial.method, trial.seed) if trial.is_baseline else None
