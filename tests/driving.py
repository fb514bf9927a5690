"""A search's driver without Ray: a real study and storage, and the test in place of the workers."""

from contextlib import closing, contextmanager

from shiftune.engine.coordinator import Coordinator
from shiftune.engine.plan import make_plan
from shiftune.selection.outputs import OutputStore
from shiftune.specs.spec import load_spec
from shiftune.state.locking import SearchLock, study_url
from shiftune.state.storage import Storage
from shiftune.state.study import Study
from shiftune_models.data.store import ArrayStore


class Silent:
    def started(self, *event):
        pass

    reported = ended = started


@contextmanager
def driver(spec, folder, warm_starts=()):
    plan, _ = make_plan(load_spec(spec), ArrayStore(folder / "store"))
    lock = SearchLock(spec["name"], study_url(spec["name"], f"sqlite:///{folder}/study.db"))
    with closing(Study(lock, plan.space)) as study:
        yield Coordinator(
            plan,
            study,
            study.trials(),
            OutputStore(Storage(str(folder)), plan.prepared.domains.labelled.task),
            Silent(),
            warm_starts,
        )
