"""A time budget without a number of trials. The clock is one that each trial moves on by a second."""

from types import SimpleNamespace

import pytest

import shiftune
import toys
from homes import without_ray
from shiftune.engine import trial_queue
from shiftune.engine.coordinator import Coordinator
from shiftune.engine.kept import Kept
from shiftune.engine.plan import make_plan
from shiftune.migrations.searches import upgrade_manifest
from shiftune.specs.spec import load_spec
from shiftune.tracking.reader import StoredSearch
from shiftune_models.data.store import ArrayStore


def timed(vectors, **search):
    spec = toys.spec_for(vectors, steps=1, data_keys={"audit": None})
    return spec | {"search": {"baselines": 0, "sampler": "random", **search}}


def test_a_time_alone_is_used_in_full(vectors, monkeypatch, capsys):
    started, start = [], Coordinator.start
    monkeypatch.setattr(Coordinator, "start", lambda self, trial: started.append(trial) or start(self, trial))
    monkeypatch.setattr(trial_queue, "time", SimpleNamespace(monotonic=lambda: len(started)))
    with without_ray():
        shiftune.search(timed(vectors, time_budget="25.5s"), report=False)
    assert len(shiftune.trials("toy")) == 26
    said = capsys.readouterr().err
    assert "25.5s of trials" in said and "[26 done, " in said and "Run again for another 25.5s." in said
    assert shiftune.list_searches()[0].trials is None
    assert load_spec(StoredSearch("toy").spec()).search.is_open_ended  # `adapt` starts from this.


@pytest.mark.parametrize(
    ("search", "given", "version", "trials"),
    [
        ({}, None, 3, 24),
        ({"time_budget": "1h", "trials": 24}, None, 3, 24),
        ({"time_budget": "1h"}, 5, 3, 5),
        ({"time_budget": "1h"}, None, 2, 24),
    ],
)
def test_a_number_of_trials_holds_if_it_is_given_or_a_release_began_with_it(
    search, given, version, trials, vectors, tmp_path
):
    identity = dict.fromkeys(("model.class_names", "data.label_floor", "data.weight_column"))
    kept = Kept(**upgrade_manifest({"version": version, "identity": identity, "rules": {}})["rules"])
    plan, _ = make_plan(load_spec(timed(vectors, **search), given), ArrayStore(tmp_path), kept)
    assert plan.spec.search.trials == trials
