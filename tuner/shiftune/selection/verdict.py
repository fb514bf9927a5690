"""The end of a search: its winner, and whether adapting helped."""

import math
from dataclasses import replace

import numpy as np

from shiftune.records import Selection, Trial, Verdict
from shiftune.selection import regression
from shiftune.selection.pool import Pool
from shiftune.selection.validators import Validator
from shiftune_models.tasks.strata import is_imbalanced
from shiftune_models.validation.survey import Survey

_SHIFTED_AUC = 0.75
_CLEAR_GAIN = 0.03  # in neighbour agreement
_FEWEST_CHANGED = 0.01  # of the predictions; the gain cannot be more than that
_MOST_SOURCE_LOST = 0.1
_LEAST_TRUST = 0.5  # in the neighbours, for their agreement to show a gain
_CONSTANT = 0.995  # of the predictions, in one stratum
_USELESS = "Even on the source, the winner does no better than a constant answer."
# For an ensemble: the share of the baseline's predictions that it changes, the lead of its answers over the
# baseline's among the adapted trials there, and the neighbour agreement that it may lose.
_CLEAR_CHANGE, _CLEAR_BACKING, _MOST_AGREEMENT_LOST = 0.1, 0.25, 0.05


def give_verdict(pool: Pool, validator: Validator) -> Selection:
    baseline = pool.baselines[0].number if pool.baselines else None
    known = Selection(
        None,
        baseline,
        "unsure",
        "No trial gave a usable model.",
        [],
        round(pool.survey.domain_auc, 3) if pool.survey else None,
        pool.validation_count,
        effective_count=pool.effective_count,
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
        verdict, evidence = (_from_validation if pool.has_classes else regression.verdict_from_validation)(
            ranked[0], pool
        )
    elif pool.has_classes:
        verdict, evidence = _without_labels(ranked[0], pool, pool.survey)
    else:
        verdict, evidence = regression.verdict_without_labels(ranked[0], pool, pool.survey.domain_auc)
    finalists = [trial.number for trial in ranked[: pool.finalist_count]]
    winner = baseline if verdict == "no_gain" else finalists[0]
    if pool.survey is not None and (
        constant := _no_better_than_constant(
            pool.baselines[0] if verdict == "no_gain" else ranked[0], pool, pool.survey
        )
    ):
        verdict, evidence = "unsure" if verdict == "helped" else verdict, f"{evidence} {constant}"
    return replace(known, winner=winner, verdict=verdict, evidence=evidence, finalists=finalists)


def _no_better_than_constant(winner: Trial, pool: Pool, survey: Survey) -> str | None:
    outputs, shares = pool.outputs(winner), survey.source_shares
    if not outputs.task.has_classes:
        return _USELESS if winner.measures["source_accuracy"] <= 0 else None
    if (found := outputs.task.shares(outputs.predictions)).max() >= _CONSTANT:
        name = outputs.task.strata[found.argmax()]
        return f"The winner answers {name!r} for {found.max():.1%} of the target, as a constant answer would."
    if winner.measures["source_accuracy"] <= (1 / len(shares) if is_imbalanced(shares) else shares.max()):
        return _USELESS
    return None


def _from_validation(pick: Trial, pool: Pool) -> tuple[Verdict, str]:
    ours, theirs = pick.measures["score"], float(np.mean([run.measures["score"] for run in pool.baselines]))
    # Unpaired, and so wider than need be: that allows for the pick being the best of many on these labels.
    count = pool.effective_count or pool.validation_count
    margin = 2 * math.sqrt(max(ours * (1 - ours) + theirs * (1 - theirs), 0.01) / count)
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
    lost = pool.baselines[0].measures["source_accuracy"] - pick.measures["source_accuracy"]
    # Chance comes from the seed, and from which samples were scored.
    margin = max(_CLEAR_GAIN, 2 * float(np.std(theirs)), 2 * math.sqrt(changed.sum()) / len(changed) / room)
    is_clear = survey.trust >= _LEAST_TRUST and gain > margin and ours > max(theirs)
    if any(trial.members for trial in pool.trials):
        doubt = _doubt_of_ensemble(pick, pool, survey, gain, lost, is_clear)
        facts = f"{name} changes {changed.mean():.0%} of the baseline's target predictions"
        if doubt:
            return "unsure", f"{facts}, {doubt}."
        return (
            "helped",
            f"{facts}, the adapted trials back that, and the domains differ (AUC {survey.domain_auc:.2f}).",
        )
    facts = (
        f"{name} gives look-alike target samples the same class with an agreement of {ours:.2f}, against "
        f"{ours - gain:.2f} for the baseline ({_seeds(pool)})"
    )
    if gain <= 0 and ours <= theirs[0]:
        return "no_gain", f"{facts}."
    if survey.domain_auc <= _SHIFTED_AUC:
        return "unsure", f"{facts}, but the domains look alike (AUC {survey.domain_auc:.2f})."
    if survey.trust < _LEAST_TRUST:
        return "unsure", f"{facts}, but in the source, look-alike samples often differ in class."
    if not is_clear:
        return "unsure", f"{facts}, which is too close to tell."
    if lost > _MOST_SOURCE_LOST:
        return "unsure", f"{facts}, but it loses {100 * lost:.0f} points on the source."
    return "helped", f"{facts}, and the domains differ (AUC {survey.domain_auc:.2f})."


def _doubt_of_ensemble(
    pick: Trial, pool: Pool, survey: Survey, gain: float, lost: float, gain_is_clear: bool
) -> str | None:
    """On tables, right and wrong models please the neighbours alike. Unlike models that agree tell more."""
    ours, theirs = pool.outputs(pick).strata, pool.outputs(pool.baselines[0]).strata
    if (changed := ours != theirs).mean() < _CLEAR_CHANGE and not gain_is_clear:
        return "which is too few to tell"
    if survey.domain_auc <= _SHIFTED_AUC:
        return f"but the domains look alike (AUC {survey.domain_auc:.2f})"
    votes = np.array([pool.outputs(trial).strata[changed] for trial in pool.trials if not trial.members])
    if not len(votes) or (votes == ours[changed]).mean() - (votes == theirs[changed]).mean() < _CLEAR_BACKING:
        return "but the adapted trials are divided on those"
    if survey.trust * gain < -_MOST_AGREEMENT_LOST:
        return "but it gives look-alike samples the same class less often"
    return f"but it loses {100 * lost:.0f} points on the source" if lost > _MOST_SOURCE_LOST else None


def _seeds(pool: Pool) -> str:
    return "one seed" if len(pool.baselines) == 1 else f"the mean of {len(pool.baselines)} seeds"
