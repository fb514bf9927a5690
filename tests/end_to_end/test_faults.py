"""Trials that die, hang or run out of memory, and searches that go on from others."""

import pytest
from mlflow import MlflowClient

import shiftune
import toys
from homes import searched_here

pytestmark = pytest.mark.usefixtures("own_methods")

DIES_ONCE = """
import os
from pathlib import Path

from shiftune_models import register
from shiftune_models.methods.dann import Dann

@register
class DiesOnce(Dann):
    name = "dies_once"

    def losses(self, batch, outputs, progress):
        if progress > 0.7 and not (grave := Path(__file__).with_name("died")).exists():
            grave.touch()
            os._exit(1)
        return super().losses(batch, outputs, progress)
"""


def test_a_trial_goes_on_from_its_checkpoint_in_the_same_run(cluster, vectors, tmp_path, home):
    (tmp_path / "mortal.py").write_text(DIES_ONCE)
    search, code = {"trials": 1, "baselines": 0, "checkpoint_every": "0s"}, str(tmp_path / "mortal.py")
    (died,), (lived,) = (
        run(toys.spec_for(vectors, name, "dies_once", search=search, code=code))[1]
        for name, run in (("died", toys.searched), ("lived", searched_here))
    )
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    assert client.get_run(died.run_id).data.tags["resumed_from_step"] == "28"
    ours, theirs = (
        [(point.step, point.value) for point in client.get_metric_history(record.run_id, "label_loss")]
        for record in (died, lived)
    )
    assert (ours, died.score, died.state) == (theirs, lived.score, "complete")


def test_a_trial_that_runs_out_of_memory_or_hangs_fails_alone(cluster, vectors, tmp_path):
    (tmp_path / "broken.py").write_text(toys.BROKEN_METHODS)
    search = {"trials": 3, "baselines": 0, "report_timeout": "15s"}
    spec = toys.spec_for(vectors, method=["hoards", "dann", "hangs"], search=search)
    best, (hoards, _, hangs) = toys.searched(spec | {"code": str(tmp_path / "broken.py")})
    assert (hoards.state, best.trial.number, hangs.state) == ("failed", 1, "failed")
    assert hoards.reason.startswith("It ran out of memory.")
    assert hangs.reason.startswith("It timed out")


def test_a_time_budget_ends_a_search_early_and_another_starts_from_its_winner(vectors):
    search = {"trials": 1000, "baselines": 0, "time_budget": "0.001s", "space": {"lr": 0.0123}}
    first, records = searched_here(toys.spec_for(vectors, "first", search=search))
    assert [record.state for record in records] == ["complete"]
    search = {"trials": 1, "baselines": 0, "start_from": "first"}
    assert (
        searched_here(toys.spec_for(vectors, "second", search=search))[0].trial.params == first.trial.params
    )


def test_changed_data_or_a_changed_score_is_refused_by_name(vectors):
    spec = toys.spec_for(vectors, search={"trials": 1, "baselines": 0})
    _, records = searched_here(spec)
    for change, named in (
        ({"data": spec["data"] | {"target": vectors["test"]}}, "the content of the target has changed"),
        ({"selection": {"validator": "bnm"}}, "selection.validator has changed from default to bnm"),
    ):
        with pytest.raises(shiftune.InputError, match=named):
            searched_here(spec | change)
    assert shiftune.trials("toy") == records
