"""What the report and MLflow's pages say of a regression whose labels have moved far."""

import re

import numpy as np
import pytest

import shiftune
from homes import search_here
from report_toys import regression
from shiftune.commands.report import render
from shiftune.reporting import charts
from shiftune.tracking.reader import StoredSearch


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moved")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIFTUNE_HOME", str(folder / "home"))
        search_here(regression(folder))
    return folder


@pytest.fixture
def search(folder, monkeypatch):
    monkeypatch.setenv("SHIFTUNE_HOME", str(folder / "home"))
    return StoredSearch("toy")


def test_no_advice_outside_the_page_rests_on_the_audit(search):
    advice = shiftune.best("toy").advice
    assert "audit" not in advice and "same answer" not in advice


def test_only_networks_are_said_to_take_steps(tables):
    data = {role: tables[role] for role in ("source", "target")}
    search_here({"name": "mixed", "data": data, "train": {"steps": 20}}, trials=4)
    search = StoredSearch("mixed")
    cells = re.findall(r'<tr data-trial="(\d+)".*?"number">(\d*)</td><td class="note', render(search))
    methods = {str(x.number): x.method for x in search.trials()}
    with_steps, without = ({methods[n] for n, steps in cells if bool(steps) == own} for own in (True, False))
    assert with_steps and with_steps <= {"dann", "coral", "source_only"}
    assert without and without <= {"trees", "forest", "linear", "ensemble"}


def test_the_outer_ranges_are_open(search):
    task = search.data.task
    shares = charts.answers(task, np.array([[99.0, 1], [-99.0, 1]]), search.data.source_shares)["shares"]
    assert [name.rpartition(" ")[0] for name, _, share in shares if share] == ["up to", "above"]


def test_mlflow_is_linked_in_its_mode_for_training_and_shows_no_exponent(search):
    links = re.findall(r"\]\((#.*?)\)", search.parent.data.tags["mlflow.note.content"])
    assert len(links) == 4 and all(link.endswith("workflowType=machine_learning") for link in links)
    trial = next(x for x in search.trials() if not x.is_baseline)
    shown = search.run_of(trial.number).data.params["lr"]
    assert shown.startswith("0.0000") and float(shown) == trial.params["lr"]
