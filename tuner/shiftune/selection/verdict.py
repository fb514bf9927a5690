"""The end of a search: its winner, and whether adapting helped."""

import math
from dataclasses import replace

import numpy as np

from shiftune.records import Selection, Trial, Verdict
from shiftune.selection.pool import Pool
from shiftune.selection.validators import Validator
from shiftune_models.tasks.strata import is_imbalanced
from shiftune_models.validation.survey import Survey

_SHIFTED_AUC = 0.75
_CLEAR_GAIN = 0.03  # in neighbour agreement
_FEWEST_CHANGED = 0.01  # of the predictions; the gain cannot be more than that
_MOST_SOURCE_LOST = 0.1


def give_verdict(pool: Pool, validator: Validator) -> Selection:
    baseline = pool.baselines[0].number if pool.baselines else None
    known = Selection(
        None,
        baseline,
        "unsure",
        "No trial gave a usable model.",
        [],
        pool.survey and round(pool.survey.domain_auc, 3),
        pool.validation_count,
    )
    if not pool.trials and baseline is None:
        return known
    if not pool.trials:
        evidence = "No adapted trial gave a usable model, so the baseline wins. `shiftune trials` says why."
        return replace(known, winner=baseline, verdict="no_gain", evidence=evidence)
    ranked = pool.trials if pool.survey is None else validator.rank(pool)
    if not pool.baselines:
        verdict: Verdict = "unsure"
        evidence = "No baseline finished, so there is nothing to compare with."
    elif pool.survey is None:
        verdict, evidence = _from_validation(ranked[0], pool)
    else:
        verdict, evidence = _without_labels(ranked[0], pool, pool.survey)
    finalists = [trial.number for trial in ranked[: pool.finalist_count]]
    winner = baseline if verdict == "no_gain" else finalists[0]
    return replace(known, winner=winner, verdict=verdict, evidence=evidence, finalists=finalists)


def _from_validation(pick: Trial, pool: Pool) -> tuple[Verdict, str]:
    ours, theirs = pick.measures["score"], float(np.mean([run.measures["score"] for run in pool.baselines]))
    # Unpaired, and so wider than need be: that allows for the pick being the best of many on these labels.
    margin = 2 * math.sqrt(max(ours * (1 - ours) + theirs * (1 - theirs), 0.01) / pool.validation_count)
    facts = (
        f"On {pool.validation_count} validation labels, trial {pick.number} scores {ours:.1%} and the "
        f"baseline {theirs:.1%} ({_seeds(pool)})"
    )
    if ours - theirs > margin and ours > pool.baselines[0].measures["score"]:
        return "helped", f"{facts}: more than the {100 * margin:.1f} points that chance allows."
    if ours < pool.baselines[0].measures["score"] and ours < theirs:
        return "no_gain", f"{facts}."
    return "unsure", f"{facts}: within the {100 * margin:.1f} points that chance allows."


def _without_labels(pick: Trial, pool: Pool, survey: Survey) -> tuple[Verdict, str]:
    outputs = [pool.outputs(run) for run in (pick, *pool.baselines)]
    ours, *theirs = (each.task.agreement(each.predictions, survey.neighbours) for each in outputs)
    changed = outputs[0].strata != outputs[1].strata
    gain, name = ours - float(np.mean(theirs)), f"Trial {pick.number}"
    # Where one stratum dominates, a few changed predictions can be all of another.
    shares = survey.source_shares
    room = 1 - float(np.square(shares).sum()) if is_imbalanced(shares) else 1.0
    if changed.mean() < _FEWEST_CHANGED * room:
        return "no_gain", f"{name} changes only {changed.mean():.1%} of the baseline's target predictions."
    facts = (
        f"{name} gives look-alike target samples the same class with an agreement of {ours:.2f}, against "
        f"{ours - gain:.2f} for the baseline ({_seeds(pool)})"
    )
    if gain <= 0 and ours <= theirs[0]:
        return "no_gain", f"{facts}."
    if survey.domain_auc <= _SHIFTED_AUC:
        return "unsure", f"{facts}, but the domains look alike (AUC {survey.domain_auc:.2f})."
    # Chance comes from the seed, and from which samples were scored.
    margin = max(_CLEAR_GAIN, 2 * float(np.std(theirs)), 2 * math.sqrt(changed.sum()) / len(changed) / room)
    if gain <= margin or ours <= max(theirs):
        return "unsure", f"{facts}, which is too close to tell."
    lost = pool.baselines[0].measures["source_accuracy"] - pick.measures["source_accuracy"]
    if lost > _MOST_SOURCE_LOST:
        return "unsure", f"{facts}, but it loses {100 * lost:.0f} points on the source."
    return "helped", f"{facts}, and the domains differ (AUC {survey.domain_auc:.2f})."


def _seeds(pool: Pool) -> str:
    return "one seed" if len(pool.baselines) == 1 else f"the mean of {len(pool.baselines)} seeds"
