"""A sweep of alpha by decades, and the range that it suggests."""

from collections.abc import Sequence

from shiftune.diagnosis.findings import Course, SweepRun
from shiftune.diagnosis.short_runs import ShortRuns

DECADES = (0.001, 0.01, 0.1, 1.0, 10.0)
_LOWEST_ALPHA = 1e-5
_MOVED = 0.02  # of the domain loss
_KEPT_ACCURACY = 0.75  # of the classifier's own


def try_alpha(short_runs: ShortRuns, method: str, alpha: float, accuracy_alone: float) -> SweepRun:
    trainer = short_runs.trainer(method, alpha_max=alpha, alpha_schedule="sigmoid")
    losses = []
    for report in trainer.run():
        if not report.finite:
            return SweepRun(alpha, "breaks the classifier", None, None, None)
        losses += [report.curves["domain_loss"]] if "domain_loss" in report.curves else []
    predictions, labels = short_runs.validate(trainer)
    accuracy, ending = trainer.network.task.accuracy(predictions, labels), losses[-3:]
    lowest, last = min(losses), sum(ending) / len(ending)
    course: Course = "falls, then rises" if last > lowest + _MOVED else "falls"
    if lowest > report.curves["domain_chance"] - _MOVED:
        course = "stays at chance"
    if accuracy < _KEPT_ACCURACY * accuracy_alone:
        course = "breaks the classifier"
    return SweepRun(alpha, course, lowest, last, accuracy)


def suggest_range(runs: Sequence[SweepRun]) -> tuple[float, float]:
    """From the last alpha that the discriminator outruns, to the decade past the last that it can follow."""
    broken = min((run.alpha_max for run in runs if run.course == "breaks the classifier"), default=None)
    sound = [run for run in runs if broken is None or run.alpha_max < broken]
    if not sound:
        return _LOWEST_ALPHA, runs[0].alpha_max
    followed = [run.alpha_max for run in sound if run.course != "stays at chance"]
    outrun = [run.alpha_max for run in sound if run.course == "falls"]
    high = min(10 * max(followed, default=sound[0].alpha_max), sound[-1].alpha_max)
    low = min(max(outrun, default=sound[0].alpha_max / 10), high / 10)
    return float(f"{low:g}"), float(f"{high:g}")
