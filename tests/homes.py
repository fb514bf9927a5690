"""Searches without Ray: the product's own driver and records, with each trial run in this process."""

from contextlib import contextmanager

import torch

import shiftune
from shiftune.commands.search import EXECUTOR
from shiftune.engine.executor import InProcess


@contextmanager
def without_ray(meanwhile=lambda: None):
    """Run every search in this process, on the CPU. `meanwhile` is called before each one's trials."""

    class Here(InProcess):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.device = torch.device("cpu")

        def run_trials(self, coordinator, workload):
            meanwhile()
            super().run_trials(coordinator, workload)

        def _updates(self, config, workload):
            """A trial's error fails the test, which could otherwise pass on the other trials."""
            for update in super()._updates(config, workload):
                assert not update.traceback, update.traceback
                yield update

    token = EXECUTOR.set(Here)
    try:
        yield
    finally:
        EXECUTOR.reset(token)


def search_with(meanwhile, spec, *, report=False, **options):
    """`meanwhile` is called once the search's records are open, before its trials."""
    with without_ray(meanwhile):
        return shiftune.search(spec, show_progress=False, report=report, **options)


def search_here(spec, **options):
    return search_with(lambda: None, spec, **options)


def searched_here(spec):
    """Return the winner and the trials."""
    return search_here(spec), shiftune.trials(spec["name"])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
