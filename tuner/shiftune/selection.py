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
        return measures["validation_accuracy"], -measures["validation_log_loss"]
    if is_baseline:
        return measures["source_accuracy"], -measures["source_log_loss"]
    return (measures["score"],)


def select(trials: Sequence[Trial]) -> Selection:
    """The first kind of baseline that ran is the one to beat. Any further kind is only for comparison."""
    to_beat = next((trial.method for trial in trials if trial.is_baseline), None)
    usable = [
        trial for trial in trials if trial.usable and (not trial.is_baseline or trial.method == to_beat)
    ]

    def first(is_baseline: bool) -> int | None:
        group = [trial for trial in usable if trial.is_baseline == is_baseline]
        if not group:
            return None
        return max(group, key=lambda trial: (merit(trial.measures, is_baseline), -trial.number)).number

    # A higher score does not show that adapting helped: a search raises it even where nothing has shifted.
    return Selection(first(False), first(True), "unsure")
