"""The end of a search: its winner, and whether adapting helped."""

import math

import numpy as np

from shiftune.records import Selection, Trial, Verdict
from shiftune.selection.pool import Pool
from shiftune.selection.validators import Validator
from shiftune_models.validators import domain_auc

_SHIFTED_AUC = 0.75
_CLEAR_GAIN = 0.02


def decide(pool: Pool, validator: Validator) -> Selection:
    baseline = pool.baselines[0].number if pool.baselines else None
    if not pool.trials:
        return Selection(None, baseline, "unsure", "No trial gave a usable model.")
    ranked = pool.trials if pool.validation_count else validator.rank(pool)
    if not pool.baselines:
        verdict: Verdict = "unsure"
        evidence = "No baseline finished, so there is nothing to compare with."
    elif pool.validation_count:
        verdict, evidence = _from_validation(ranked[0], pool)
    else:
        verdict, evidence = _without_labels(ranked[0], pool)
    finalists = [trial.number for trial in ranked[: pool.finalist_count]]
    return Selection(
        baseline if verdict == "no_gain" else finalists[0], baseline, verdict, evidence, finalists
    )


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


def _without_labels(pick: Trial, pool: Pool) -> tuple[Verdict, str]:
    before = pool.outputs(pool.baselines[0])
    auc = domain_auc(before.source_features, before.target_features)
    return "unsure", f"AUC {auc:.2f}."


def _seeds(pool: Pool) -> str:
    return "one seed" if len(pool.baselines) == 1 else f"the mean of {len(pool.baselines)} seeds"
