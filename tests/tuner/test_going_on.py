"""A search that ended under another portfolio and other weights stays as it is, until it is extended."""

from contextlib import ExitStack

import toys
from driving import Silent
from shiftune.engine.coordinator import Coordinator
from shiftune.engine.executor import InProcess
from shiftune.engine.kept import Kept
from shiftune.engine.plan import make_plan
from shiftune.engine.search import Search
from shiftune.migrations.searches import upgrade_manifest
from shiftune.specs.spec import load_spec
from shiftune.state.storage import Storage
from shiftune_models.data.store import ArrayStore


def test_an_ended_search_of_an_earlier_release_trains_only_what_it_is_extended_by(vectors, tmp_path):
    def searched(count, kept, earlier=()):
        spec = load_spec(toys.spec_for(vectors, method=None, steps=2, search={"trials": count}))
        store = ArrayStore(tmp_path / "store")
        plan, _ = make_plan(spec, store, kept)
        coordinator = Coordinator(plan, Storage(str(tmp_path)), Silent(), None, earlier)
        with ExitStack() as stack:
            search = Search(coordinator, InProcess(spec, store, stack))
            search.run_trials()
            search.finish()
        return coordinator.trials

    earlier = searched(7, Kept())
    forest = next(x for x in earlier if x.is_baseline and x.method == "forest")
    forest.params = forest.params | {"trees": 1}  # Today's forest is then untried.
    earlier[-1].members = earlier[-1].members[:2]
    identity = dict.fromkeys(("model.class_names", "data.label_floor", "data.weight_column"))
    kept = Kept(**upgrade_manifest({"version": 2, "identity": identity})["rules"])
    assert searched(7, kept, earlier) == earlier
    added = searched(8, kept, earlier)[len(earlier) :]
    assert [(x.is_baseline, bool(x.members)) for x in added] == [(False, False), (False, True)]
