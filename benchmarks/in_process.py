"""A whole search in this process, without Ray and MLflow, and what a benchmark keeps of it."""

from functools import partial

import numpy as np
import torch

from shiftune.engine import in_process
from shiftune.engine.messages import Outcome, Workload
from shiftune.engine.plan import Plan
from shiftune.engine.workload import prepare_workload
from shiftune.records import Selection, Trial
from shiftune.specs.spec import Spec
from shiftune.tracking.audit import Audit
from shiftune_models.data.store import ArrayStore
from shiftune_models.validation.survey import Survey

CPU = torch.device("cpu")


def planned(spec: Spec, store: ArrayStore) -> Plan:
    return in_process.plan_here(spec, store, CPU)[0]


def workload_here(plan: Plan, audit: Audit | None, store: ArrayStore) -> Workload:
    return prepare_workload(
        plan, audit and audit.inputs, store, partial(in_process.encoding_here, store, CPU)
    )


def arrays_of(outcomes: dict[int, Outcome]) -> dict[str, np.ndarray]:
    found = {f"{n}.probabilities": outcome.outputs.probabilities for n, outcome in outcomes.items()}
    return found | {f"{n}.audited": outcome.audit_predictions for n, outcome in outcomes.items()}


def search_here(
    plan: Plan, audit: Audit, store: ArrayStore
) -> tuple[list[Trial], Survey, Selection, dict[str, np.ndarray]]:
    workload = workload_here(plan, audit, store)
    done = in_process.search_here(plan, workload, store.open, CPU)
    return done.trials, workload.survey, done.selection, arrays_of(done.outcomes)
