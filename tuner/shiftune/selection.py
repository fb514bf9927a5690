"""Choosing a checkpoint, the winner and the baseline, without target labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from shiftune.records import Trial, Verdict


@dataclass(frozen=True)
class Selection:
    winner: int | None
    baseline: int | None
    verdict: Verdict


def merit(measures: Mapping[str, float], is_baseline: bool) -> tuple[float, ...]:
    """Higher is better. A baseline is judged on the source alone, as by someone who had no target data."""
    if is_baseline:
        return measures["source_accuracy"], -measures["source_log_loss"]
    return (measures["score"],)


def select(trials: Iterable[Trial]) -> Selection:
    usable = [trial for trial in trials if trial.usable]

    def first(is_baseline: bool) -> int | None:
        group = [trial for trial in usable if trial.is_baseline == is_baseline]
        if not group:
            return None
        return max(group, key=lambda trial: (merit(trial.measures, is_baseline), -trial.number)).number

    # A higher score does not show that adapting helped: a search raises it even where nothing has shifted.
    return Selection(first(False), first(True), "unsure")
