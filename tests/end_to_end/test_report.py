"""What the report and MLflow's pages say of a regression whose labels have moved far."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest

import shiftune
import toys
from homes import search_here
from shiftune.commands.report import render
from shiftune.records import Selection, Trial, TrialRecord
from shiftune.reporting import charts
from shiftune.tracking.reader import StoredSearch

# It runs page.js without a browser, and prints what it asks Plotly to draw and which rows it leaves.
PAGE = """
const {data, script, values, isTouched} = JSON.parse(require("fs").readFileSync(0, "utf8"));
const rows = data.trials.map((trial) => ({dataset: {trial: trial.number}})), drawn = {};
const element = (id) => ({value: values[id] || "", textContent: JSON.stringify(data), add() {},
  addEventListener() {}});
require("vm").runInNewContext(script, {
  document: {getElementById: (id) => (id === "curve" ? null : element(id)), querySelectorAll: () => rows},
  Plotly: {react: (id, traces, layout) => (drawn[id] = {traces, layout})},
  matchMedia: () => ({matches: isTouched}),
  Option: class {},
});
console.log(JSON.stringify([drawn.progress, rows.filter((x) => !x.hidden).map((x) => x.dataset.trial)]));
"""


def moved(count, seed, shifted=False):
    x, y = toys.amounts(count, seed, shifted)
    return x + 3 * shifted * np.eye(4, dtype=np.float32)[0], y + 50_000 * shifted


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moved")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIFTUNE_HOME", str(folder / "home"))
        space = {"lr": {"low": 1e-6, "high": 9e-5, "log": True}}
        search_here(toys.spec_for(toys.write_domains(folder, moved, 100), steps=4, search={"space": space}))
    return folder


@pytest.fixture
def search(folder, monkeypatch):
    monkeypatch.setenv("SHIFTUNE_HOME", str(folder / "home"))
    return StoredSearch("toy")


def test_the_top_box_warns_of_an_audit_that_no_advice_rests_on(search):
    best, page = shiftune.best("toy"), render(search)
    box = page.split('<div class="answer')[1].split("</div>")[0]
    assert f"its RMSE is {best.trial.audit_figure}, which is worse" in box
    assert "audit" not in best.advice and "same answer" not in best.advice
    assert "RMSE is the usual size of an error" in box


def test_a_verdict_is_in_words(search):
    search.selection = replace(search.selection, verdict="no_gain")
    assert "<b>Verdict: no gain</b>" in render(search)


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


def drawn(is_touched=False, **values):
    """Return the chart of progress and the table's trials, for a search that a baseline wins."""
    if not shutil.which("node"):
        pytest.skip("It needs Node.js.")
    trials = [
        Trial(0, True, "linear", {}, state="complete", measures={"score": -0.5}),
        Trial(1, True, "trees", {}, state="complete", measures={"score": 0.2}),
        Trial(2, False, "dann", {"lr": 3.1998e-05}, state="outranked", measures={"score": 0.4}),
        Trial(3, False, "dann", {"lr": 0.01}, state="complete", measures={"score": 0.1}),
        Trial(10001, False, "refit", {}, state="complete", measures={"score": 0.9}, labels=30),
    ]
    data = charts.trials([*map(TrialRecord.of, trials)], Selection(1, 1, finalists=[3]), {})
    script = (files("shiftune.reporting") / "page.js").read_text("utf-8")
    given = {"data": data | {"changes": [], "embeddings": []}, "script": script}
    given |= {"values": values, "isTouched": is_touched}
    ran = subprocess.run(["node", "-e", PAGE], input=json.dumps(given), capture_output=True, text=True)
    assert not ran.stderr
    return json.loads(ran.stdout)


def test_the_progress_line_is_the_best_of_the_dots_so_far():
    line = drawn()[0]["traces"][0]
    assert (line["x"], line["y"]) == ([0, 1, 2, 3], [-0.5, 0.2, 0.4, 0.4])


@pytest.mark.parametrize(
    ("values", "numbers"),
    [({"kind": "baseline"}, [0, 1]), ({"kind": "finalist"}, [3]), ({"words": "lr=3.2e-05"}, [2])],
)
def test_a_filter_goes_by_the_tables_words_and_leaves_the_same_trials_in_the_charts(values, numbers):
    chart, rows = drawn(**values)
    assert rows == numbers == sorted(x for trace in chart["traces"][1:] for x in trace["x"])


def test_a_finger_does_not_zoom():
    assert [drawn(is_touched)[0]["layout"]["dragmode"] for is_touched in (False, True)] == ["zoom", False]
