"""The checks of a user's training function, whose plan has already shown that its loop is sound."""

import sys
import time
from contextlib import closing, nullcontext, redirect_stdout
from dataclasses import replace

from shiftune.diagnosis import checks
from shiftune.diagnosis.findings import Check
from shiftune.engine.plan import Plan
from shiftune_models.data.store import ArrayStore
from shiftune_models.functions.distributed import group_of_one
from shiftune_models.functions.running import showing_traceback
from shiftune_models.nets.devices import choose_device
from shiftune_models.validation.measures import PROBE_ROWS

_MOST_SECONDS = 60


def check_function(plan: Plan, store: ArrayStore) -> list[Check]:
    """Run the function without adapting, to its end or else for about a minute."""
    resources, domains = plan.spec.resources, plan.prepared.domains
    assert domains.target is not None
    params = plan.space.published(plan.space.methods[0]).params
    config = replace(plan.template, method="source_only", params=params)
    device = choose_device("cpu" if resources.gpus_per_trial == 0 else None)
    learner = plan.start_learner(config, plan.prepared, store.open, device)
    deadline = time.monotonic() + _MOST_SECONDS
    loop = Check("function", "ok", f"Its loop is sound. The search can try {', '.join(plan.space.methods)}.")
    with (
        redirect_stdout(sys.stderr),  # The diagnosis may be read by a program.
        showing_traceback(f"The function {config.function}"),
        group_of_one() if resources.workers_per_trial > 1 else nullcontext(),
        closing(learner.run()) as reports,
    ):
        for report in reports:
            if not report.finite:
                return [loop, checks.NOT_FINITE]
            if time.monotonic() > deadline:
                break
        learns = checks.check_learning(learner, "Check the labels of `validation`, and the learning rate.")
        if learns.result == "fault":
            is_early = learner.steps_done < learner.last_step
            return [loop, replace(learns, result="warning") if is_early else learns]
        source = store.open(domains.labelled.digest)[domains.labelled.validation_rows]
        target = store.open(domains.target.digest)
        return [loop, learns, checks.check_shift(learner, source[:PROBE_ROWS], target[:PROBE_ROWS])]
