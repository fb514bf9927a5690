"""A search's driver without Ray: a real study and storage, and the test in place of the workers."""

from contextlib import ExitStack, closing, contextmanager

from shiftune.engine.coordinator import Coordinator, Observer
from shiftune.engine.executor import InProcess
from shiftune.engine.plan import make_plan
from shiftune.engine.workload import prepare_workload
from shiftune.specs.spec import load_spec
from shiftune.state.locking import SearchLock, study_url
from shiftune.state.storage import Storage
from shiftune.state.study import Study
from shiftune_models.data.store import ArrayStore


class Silent(Observer):
    pass


@contextmanager
def driver(spec, folder, warm_starts=(), storage=None):
    plan, _ = make_plan(load_spec(spec), ArrayStore(folder / "store"))
    lock = SearchLock(spec["name"], study_url(spec["name"], f"sqlite:///{folder}/study.db"))
    with closing(Study(lock)) as study:
        yield Coordinator(plan, Storage(storage or str(folder)), Silent(), study, study.trials(), warm_starts)


def workload_of(plan, store):
    return prepare_workload(plan, store, InProcess(plan.spec, store, ExitStack()).encode)
