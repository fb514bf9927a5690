"""Choosing a checkpoint, the winner and the baseline. The only target labels here are given for that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shiftune.records import Trial, Verdict


@dataclass(frozen=True)
class Selection:
    winner: int | None
    baseline: int | None
    verdict: Verdict


def merit(measures: Mapping[str, float], is_baseline: bool) -> tuple[float, ...]:
    """Higher is better. A baseline is judged on the source alone, as by someone who had no target data."""
    if "validation_accuracy" in measures:  # a few labels tie often
        return measures["score"], -measures["validation_log_loss"]
    if is_baseline:
        return measures["source_accuracy"], -measures["source_log_loss"]
    return (measures["score"],)


def best_baseline(trials: Sequence[Trial]) -> Trial | None:
    """The first kind of baseline that ran is the one to beat. Further kinds and seeds only compare."""
    baselines = [trial for trial in trials if trial.is_baseline]
    rivals = [
        trial
        for trial in baselines
        if trial.usable and (trial.method, trial.seed) == (baselines[0].method, baselines[0].seed)
    ]
    return max(rivals, key=lambda trial: merit(trial.measures, True), default=None)


def select(trials: Sequence[Trial]) -> Selection:
    usable = [trial for trial in trials if trial.usable and not trial.is_baseline]
    winner = max(usable, key=lambda trial: merit(trial.measures, False), default=None)
    baseline = best_baseline(trials)
    return Selection(winner and winner.number, baseline and baseline.number, "unsure")
