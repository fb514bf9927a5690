"""The order of checkpoints and of trials by their own measures, and the baseline to beat."""

from collections.abc import Mapping, Sequence

from shiftune.records import Selection, Trial


def sort_key(measures: Mapping[str, float]) -> tuple[float, ...]:
    """Return the key to rank by, where higher is better.

    A baseline is judged like any trial, so that it gets the augmentation that helps.
    """
    if "validation_accuracy" in measures:  # a few labels tie often
        return measures["score"], -measures["validation_log_loss"]
    return (measures["score"],)


def best_baseline(trials: Sequence[Trial]) -> Trial | None:
    """Return their latest mix, or the best that learns from the source, or the first method's best."""
    baselines = [trial for trial in trials if trial.is_baseline]
    mixes = [x for x in baselines if x.usable and x.members]
    if mixes:
        return mixes[-1]
    first_seeds = {(x.method, *x.params.items()): x.seed for x in reversed(baselines)}  # of each setting
    rivals = [x for x in baselines if x.usable and x.seed == first_seeds[x.method, *x.params.items()]]
    rivals = [x for x in rivals if "source_accuracy" in x.measures or x.method == baselines[0].method]
    return max(rivals, key=lambda trial: sort_key(trial.measures), default=None)


def baseline_runs(trials: Sequence[Trial]) -> list[Trial]:
    """Return the baseline, and then the same setting on further seeds."""
    best = best_baseline(trials)
    if best is None:
        return []
    seeds = [run for run in trials if run.is_baseline and run.usable and run.seed != best.seed]
    return [best, *(run for run in seeds if (run.method, run.params) == (best.method, best.params))]


def by_score(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials that may win, the best first."""
    usable = [trial for trial in trials if trial.usable and not trial.is_baseline]
    return sorted(usable, key=lambda trial: sort_key(trial.measures), reverse=True)


def provisional_selection(trials: Sequence[Trial]) -> Selection:
    """Return the best so far, while the search runs."""
    leaders, baseline = by_score(trials), best_baseline(trials)
    return Selection(leaders[0].number if leaders else None, baseline.number if baseline else None)
