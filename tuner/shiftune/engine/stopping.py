"""When a trial should stop early, and why, in words."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from shiftune.records import State, Trial
from shiftune.selection.ranking import sort_key
from shiftune.specs.spec import StoppingSpec
from shiftune_models.configuration.config import Config
from shiftune_models.methods import METHODS

Curves = Mapping[str, float]
_SHARE_TO_ADAPT, _SETTLED_GAIN = 0.1, 0.01
_FITTED_ACCURACY = 0.9  # early on, a model can be right with a loss near chance
_WARMUPS_TO_DISCRIMINATE = 3  # a domain classifier learns later than the label head
_LEAST_TO_COLLAPSE = 0.25  # in entropy: past about 13 to 1, a sound model's predictions look like one class


@dataclass(frozen=True)
class Stop:
    state: State
    reason: str
    usable: bool = False


class EarlyStopper:
    """Follows one trial's reports. A loss that is flat because it converged is no stall."""

    def __init__(
        self,
        rules: StoppingSpec,
        steps: int,
        chance_loss: float,  # the label loss of a guess that ignores the input
        probe: Callable[[], float],
        sees_target: bool,
        expected_entropy: float,  # of the shares of the target's strata
    ) -> None:
        self._rules, self._steps, self._probe, self._sees_target = rules, steps, probe, sees_target
        self._chance, self._expected_entropy = chance_loss, expected_entropy
        self.history: list[Curves] = []

    def check(self, step: int, curves: Curves) -> Stop | None:
        self.history.append(curves)
        if broken := [name for name, value in curves.items() if not math.isfinite(value)]:
            return Stop("diverged", f"The {broken[0].replace('_', ' ')} was not finite by step {step}.")
        if not self._rules.enabled or not past_warmup(self._rules, step, self._steps):
            return None
        if len(self.history) >= self._rules.window and (
            dead := self._label_stall() or self._collapse() or self._domain_stall(step)
        ):
            return dead
        return self._out_of_patience() if step < self._steps else None

    def _series(self, name: str) -> list[float]:
        return [curves[name] for curves in self.history if name in curves]

    def _label_stall(self) -> Stop | None:
        losses, window = self._series("label_loss"), self._rules.window
        recent, earlier = min(losses[-window:], default=0), min(losses[:-window], default=self._chance)
        if (
            recent <= self._rules.unfitted_loss * self._chance
            or recent < (1 - self._rules.min_gain) * earlier
            or max(self._series("source_accuracy")[-1:], default=0) >= _FITTED_ACCURACY
        ):
            return None
        reason = f"The label loss stopped improving at {recent:.3g}, far from fitted"
        return Stop("stalled", f"{reason}: guessing gives {self._chance:.3g}.")

    def _domain_stall(self, step: int) -> Stop | None:
        if step < _WARMUPS_TO_DISCRIMINATE * self._rules.warmup_steps:
            return None
        losses, chance = self._series("domain_loss"), self.history[-1].get("domain_chance")
        if not chance or len(losses) < self._rules.window or min(losses) < chance - self._rules.chance_margin:
            return None
        # At chance, either the features are aligned or the domain classifier is dead. A fresh one can tell.
        if (accuracy := self._probe()) <= self._rules.probe_accuracy:
            return None
        return Stop(
            "stalled",
            f"The domain loss never left chance (lowest {min(losses):.3f}), although a fresh probe tells the "
            f"domains apart {accuracy:.0%} of the time from the same features.",
        )

    def _collapse(self) -> Stop | None:
        if not self._sees_target or "effective_classes" not in self.history[-1]:
            return None
        if self._expected_entropy < _LEAST_TO_COLLAPSE:
            return None
        most = max(curves.get("effective_classes", 1) for curves in self.history[-self._rules.window :])
        if math.log(most) >= self._rules.collapse_entropy * self._expected_entropy:
            return None
        reason = f"Target predictions fell into about {most:.1f} classes, where the class shares make"
        return Stop("collapsed", f"{reason} {math.exp(self._expected_entropy):.1f}.")

    def _out_of_patience(self) -> Stop | None:
        for name, patience in (
            ("label", self._rules.label_patience),
            ("domain", self._rules.domain_patience),
        ):
            losses = self._series(f"{name}_loss")
            if patience is None or len(losses) <= patience:
                continue
            if min(losses[-patience:]) >= (1 - self._rules.min_gain) * min(losses[:-patience]):
                reason = (
                    f"The {name} loss gained less than {self._rules.min_gain * 100:g}% in {patience} reports"
                )
                return Stop("stalled", f"{reason} ({name}_patience).", usable=True)
        return None


def past_warmup(rules: StoppingSpec, step: int, steps: int) -> bool:
    return step >= max(rules.warmup * steps, rules.warmup_steps)


def with_rungs(rules: StoppingSpec, is_frozen: bool, is_flat: bool = False) -> StoppingSpec:
    """A network on whole images gains to its end. The others settle, and are mixed even if they are stopped.

    So on columns and series, where a fifth of a run has learnt too little to mix, the first rung is later.
    """
    rungs = [0.2] * is_frozen + [0.3, 0.4, 0.6, 0.8] if is_flat else [0.2, 0.4, 0.6]
    usual = {"rungs": rungs, "settled_from": 0.4 if is_flat else 1.0}
    return rules.model_copy(update={key: x for key, x in usual.items() if getattr(rules, key) is None})


def rungs_reached(rules: StoppingSpec, run: Trial | Config, step: int, steps: int) -> int:
    if not rules.enabled or not past_warmup(rules, step, steps):
        return 0
    # Until it has adapted for a while, its score says nothing about its settings.
    warmup = max((float(run.params[name]) for name in METHODS.find(run.method).warmups), default=0)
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
    ahead, field = sum(peer > own for peer in peers), len(peers) + 1
    is_behind = len(peers) >= rules.min_peers and ahead >= (kept := math.ceil(rules.keep * field))
    if is_behind and not (gain and _is_catching_up(trial, own[0] + gain, trials)):
        place = f"ranked {ahead + 1} of {field}, outside the best {kept}"
        return Stop("outranked", f"At step {trial.steps} its score, {own[0]:.3f}, {place}.")
    # A few labels give the same score for long stretches, and then a better one.
    is_level = gain is not None and gain <= _SETTLED_GAIN and "validation_accuracy" not in trial.measures
    if is_level and rules.settled_from is not None and trial.steps >= rules.settled_from * steps:
        return Stop("complete", f"Its score had settled at {own[0]:.3f} by step {trial.steps}.", usable=True)
    return None


def _is_catching_up(trial: Trial, next_score: float, trials: Sequence[Trial]) -> bool:
    """If it gains as much again, it is level with the best that has finished."""
    raced = (x for x in trials if x.usable and x.rung_scores and _league(x) == _league(trial))
    return next_score >= max((x.measures["score"] for x in raced), default=math.inf)


def _league(trial: Trial) -> tuple[str, int] | None:
    """Baselines race their own kind, so the best one's further seeds race nobody."""
    return (trial.method, trial.seed) if trial.is_baseline else None
