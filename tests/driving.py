"""A search's driver without Ray: a real study and storage, and the test in place of the workers."""

from contextlib import closing, contextmanager

from shiftune.locking import SearchLock, study_url
from shiftune.searching.coordinator import Coordinator
from shiftune.searching.plan import make_plan
from shiftune.searching.study import Study
from shiftune.selection.outputs import OutputShelf
from shiftune.spec import load_spec
from shiftune.storage import Storage
from shiftune_models.data.store import ArrayStore


class Silent:
    def started(self, *event):
        pass

    reported = ended = started


@contextmanager
def driver(spec, folder, leads=()):
    plan, _ = make_plan(load_spec(spec), ArrayStore(folder / "store"))
    lock = SearchLock(spec["name"], study_url(spec["name"], f"sqlite:///{folder}/study.db"))
    with closing(Study(lock, plan.space)) as study:
        yield Coordinator(plan, study, study.trials(), OutputShelf(Storage(str(folder))), Silent(), leads)
