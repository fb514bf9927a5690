"""The corpus: each search is recorded once, and rules are fitted and judged by replaying it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

import task_list as tasks
from harness import Bench
from searches import Search
from shiftune.engine.plan import Plan
from shiftune.engine.workload import Workload
from shiftune.records import Trial
from shiftune.state.locking import SearchLock, study_url
from shiftune.state.study import Study
from shiftune.tracking.reader import StoredSearch
from shiftune_models.data.store import ArrayStore
from shiftune_models.validation.scoring import scored_rows

PAIRS = [*tasks.TABLES, *tasks.REGRESSION]


@dataclass(frozen=True)
class Recording:
    stored: StoredSearch
    plan: Plan
    workload: Workload  # Its `prepared.domains` name the arrays that learners see, in the `store`.
    store: ArrayStore
    trials: list[Trial]  # as selection saw them
    truth: np.ndarray  # for each stored row of the target, and only to judge by
    scored: np.ndarray  # the rows that trials' outputs are for

    def outputs(self, number: int) -> np.ndarray:
        """Return a trial's calibrated outputs on the scoring sample."""
        return self.stored.outputs(self.stored.trial(number)).calibrated

    def mixed(self, sharpness: float) -> np.ndarray:
        """Return the ensemble's outputs, had its weights had this sharpness."""
        mixer = self.plan.mixer
        factor = sharpness / self.plan.task.selector.mixing(mixer.are_features).sharpness
        usable = filter(mixer.takes, self.trials)
        scaled = [replace(x, measures={"score": x.measures["score"] * factor}) for x in usable]
        return sum(weight * self.outputs(number) for number, weight in mixer.weights(scaled).items())

    def figure(self, outputs: np.ndarray, metric: str | None = None) -> float:
        """Return the true figure of outputs on the scoring sample, by default in the search's metric."""
        metrics, sizes = self.plan.task.metrics, self.stored.data.sizes
        return metrics.score(metric or self.plan.metric, outputs, self.truth[self.scored], sizes)


def recording(search: Search, bench: Bench) -> Recording:
    """Return the finished search with its data. It is run if it has not been."""
    os.environ["SHIFTUNE_HOME"] = str(bench.home)
    search.job().record(bench)
    if not search.job().path(bench.home).exists():
        search.run(bench)  # This waits for the other process that is at it.
    plan, workload, truth, store = search.prepared(bench)
    lock = SearchLock(search.name, study_url(search.name, None))
    with closing(Study(lock)) as study:
        trials = study.trials()
    scored = scored_rows(plan.template, workload.prepared.domains, store.open)
    return Recording(StoredSearch(search.name), plan, workload, store, trials, truth, scored)


def leaving_out(searches: Sequence[Search]) -> Iterator[tuple[list[Search], list[Search]]]:
    """Yield, for each data set, the searches of all the others and then its own."""
    for group in dict.fromkeys(search.pair.group for search in searches):
        own = [search for search in searches if search.pair.group == group]
        yield [search for search in searches if search.pair.group != group], own
