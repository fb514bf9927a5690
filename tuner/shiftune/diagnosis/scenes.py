"""The checks of masks and boxes. A few pictures have to do, since each is costly."""

import numpy as np

from shiftune.diagnosis.checks import FEWEST_HELD_OUT, NOT_FINITE, SHUFFLES, SIGNIFICANT, shift_by_probe
from shiftune.diagnosis.findings import Check
from shiftune.diagnosis.short_runs import ShortRuns, validate
from shiftune_models.inputs import find_descriptors
from shiftune_models.training.learner import Learner

_FEWEST_HELD_OUT = FEWEST_HELD_OUT // 2  # A picture tells more than a row does.


def check_scenes(short_runs: ShortRuns) -> list[Check]:
    found = [_check_learning(short_runs.learner("source_only"))]
    domains = short_runs.both_domains()
    if len(domains) == 2:
        found.append(shift_by_probe(*find_descriptors(short_runs.config.model, *domains)))
    return found


def _check_learning(learner: Learner) -> Check:
    """It has learnt if its predictions fit their own pictures' labels better than they fit the others'."""
    if not all(report.finite for report in learner.run()):
        return NOT_FINITE
    predictions, labels = validate(learner)
    rows = np.arange(len(labels))
    scores = np.array(
        [learner.task.metrics.sample_scores(predictions[[row] * len(rows)], labels) for row in rows]
    )
    random = np.random.default_rng(0)
    by_chance = np.array([scores[rows, random.permutation(rows)].mean() for _ in range(SHUFFLES)])
    own = scores.diagonal().mean()
    figures = (
        f"after {learner.steps_done} steps it scores {own:.0%} on {len(rows)} held-out pictures, and "
        f"{by_chance.mean():.0%} with their labels shuffled"
    )
    if (by_chance >= own - 1e-9).mean() < SIGNIFICANT:
        return Check("classifier", "ok", f"It learns alone: {figures}.")
    if len(rows) < _FEWEST_HELD_OUT or own > np.quantile(by_chance, 0.9):
        return Check("classifier", "warning", f"Too few pictures to tell whether it learns: {figures}.")
    cure = "The labels may belong to other pictures, or be turned. If they are right, try another backbone."
    return Check("classifier", "fault", f"It does not learn: {figures}. {cure}")
