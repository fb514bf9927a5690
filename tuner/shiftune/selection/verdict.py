"""The end of a search: its winner, and whether adapting helped."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from shiftune.records import Selection, Trial
from shiftune.selection.outputs import TrialOutputs
from shiftune.selection.pool import Pool
from shiftune.selection.validators import Validator
from shiftune_models.tasks.evidence import Candidate, Validation
from shiftune_models.tasks.selector import Contest, Selector

_LUCK = 3  # On n validation labels, a trial has to spare the share _LUCK / n of the ensemble's errors.


def _candidate(outputs: Callable[[Trial], TrialOutputs], trial: Trial) -> Candidate:
    score, on_source = trial.measures["score"], trial.measures.get("source_accuracy", math.nan)
    return Candidate(trial.number, score, lambda: outputs(trial).calibrated, on_source, trial.members)


def with_merits(
    trials: Sequence[Trial], selector: Selector, outputs: Callable[[Trial], TrialOutputs]
) -> list[Trial]:
    """Return the trials with their merits in place of their scores. A merit may depend on the others."""
    singles = [trial for trial in trials if trial.usable and not trial.members]
    found = selector.merits([_candidate(outputs, trial) for trial in singles]).tolist() if singles else []
    merits = {trial.number: {"score": merit} for trial, merit in zip(singles, found, strict=True)}
    return [replace(trial, measures=trial.measures | merits.get(trial.number, {})) for trial in trials]


def give_verdict(pool: Pool, validator: Validator) -> Selection:
    shift = pool.domain_shift
    baseline = pool.baselines[0].number if pool.baselines else None
    known = Selection(
        baseline=baseline,
        evidence="No trial gave a usable model.",
        domain_auc=round(shift.domain_auc, 3) if shift else None,
        validation_count=pool.validation_count,
        effective_count=pool.effective_count,
    )
    if not pool.trials and baseline is None:
        return known
    if not pool.trials:
        evidence = "No adapted trial gave a usable model, so the baseline wins. `shiftune trials` says why."
        return replace(known, winner=baseline, verdict="no_gain", evidence=evidence)

    candidate = partial(_candidate, pool.outputs)
    selector = pool.task.selector
    ranked = validator.rank(pool) if shift else _by_labels(pool)
    baselines, trials = ([*map(candidate, own)] for own in (pool.baselines, pool.trials))
    contest = Contest(candidate(ranked[0]), baselines, trials, pool.metric)
    if not pool.baselines:
        verdict, evidence = known.verdict, "No baseline finished, so there is nothing to compare with."
    elif shift:
        verdict, evidence = selector.verdict(contest, shift)
    else:
        validation = Validation(pool.metric, pool.validation_count, pool.effective_count)
        verdict, evidence = selector.verdict_on_validation(contest, validation)
    winner = contest.baselines[0] if verdict == "no_gain" else contest.pick
    finalists = [trial.number for trial in ranked[: pool.finalist_count]]
    chosen = replace(known, winner=winner.number, verdict=verdict, evidence=evidence, finalists=finalists)
    if not shift:
        return chosen
    chosen = replace(chosen, grounds=selector.grounds(winner, contest, shift))
    return with_warning(chosen, selector.constant_warning(winner, shift))


def _by_labels(pool: Pool) -> list[Trial]:
    """Return the trials by their scores, but the ensemble first unless one leads it by more than luck."""
    mixed = max((trial for trial in pool.trials if trial.members), key=lambda x: x.number, default=None)
    if mixed is None:
        return pool.trials
    score, count = mixed.measures["score"], pool.effective_count or pool.validation_count
    is_beaten = (pool.trials[0].measures["score"] - score) * count > _LUCK * (1 - score) + 1e-9
    return pool.trials if is_beaten else [mixed, *(trial for trial in pool.trials if trial is not mixed)]


def with_warning(selection: Selection, warning: str | None) -> Selection:
    """Return the selection with the warning in its evidence. A warning withdraws `helped`."""
    if not warning:
        return selection
    verdict = "unsure" if selection.verdict == "helped" else selection.verdict
    return replace(selection, verdict=verdict, evidence=f"{selection.evidence} {warning}")
