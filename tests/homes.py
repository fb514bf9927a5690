"""Searches without Ray: the product's own driver and records, with each trial run in this process."""

import sys
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch

import shiftune
from shiftune.engine.in_process import encoding_here
from shiftune.engine.trial_run import TrialRun

CPU = torch.device("cpu")


def _run_trials(coordinator, workload, arrays, *unused):
    while trial := coordinator.start_next():
        config = coordinator.plan.config(trial)
        run = TrialRun(config, workload, arrays.open, CPU)
        while coordinator.report(trial, run.advance()):
            pass


@contextmanager
def without_ray(run_trials=_run_trials):
    slots = SimpleNamespace(count=1, gpus=0, lack=lambda nodes: None)
    command = sys.modules[shiftune.search.__module__]
    no_cluster = SimpleNamespace(
        address_to_join=lambda: None,
        connected=nullcontext,
        slots_for=lambda spec: slots,
        live_nodes=list,
        send_by_value=lambda packages: None,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(command, "cluster", no_cluster)
        patch.setattr(command, "head_in_advance", nullcontext)
        patch.setattr(command, "encoding_on_ray", lambda store, *unused: partial(encoding_here, store, CPU))
        patch.setattr(command, "run_trials", run_trials)
        yield


def search_here(spec, *, run_trials=_run_trials, report=False, **options):
    with without_ray(run_trials):
        return shiftune.search(spec, show_progress=False, report=report, **options)


def search_with(meanwhile, spec, **options):
    """`meanwhile` is called once the search's records are open, before its trials."""

    def run_trials(*arguments):
        meanwhile()
        _run_trials(*arguments)

    return search_here(spec, run_trials=run_trials, **options)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
