"""MLflow's pages, as `shiftune ui` serves them to a browser that has never seen them."""

import math
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from types import SimpleNamespace

import pandas as pd
import pytest
from playwright.sync_api import expect

import shiftune
import toys
from homes import search_here
from shiftune.tracking.reader import StoredSearch

SPACE = {"lr": 3.19982e-05, "alpha_max": {"low": 0.01, "high": 10, "log": True}}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
expect.set_options(timeout=60_000)  # MLflow's pages take long to start on a busy machine.


@pytest.fixture(scope="module")
def served(tmp_path_factory, tables):
    """A search whose winner has changed since it ended, because it was given labels."""
    folder = tmp_path_factory.mktemp("served")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIFTUNE_HOME", str(folder / "home"))
        own = search_here(toys.spec_for(tables, steps=5, search={"trials": 4, "space": SPACE}))
        pd.read_csv(tables["target"])["label"].rename_axis("id")[:40].to_csv(folder / "labels.csv")
        best = shiftune.best("toy", labels=folder / "labels.csv")
        assert best.trial.number != own.trial.number
        found = SimpleNamespace(own=own, best=best, search=StoredSearch("toy"), trials=shiftune.trials("toy"))
        command = [sys.executable, "-m", "shiftune", "ui", "--port", str(port)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=folder) as server:
            try:
                found.address = f"http://127.0.0.1:{port}/"
                found.link = next(line for line in server.stdout if "toy:" in line).split()[-1]
                while not is_up(found.address):
                    assert server.poll() is None
                    time.sleep(0.3)
                yield found
            finally:
                server.terminate()


def is_up(address):
    try:
        return DIRECT.open(address).status == 200
    except OSError:
        return False


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1700, "height": 1400})
    page.set_default_timeout(60_000)
    yield page
    page.close()


def run_page(served, run_id):
    return f"{served.address}#/experiments/{served.search.experiment_id}/runs/{run_id}"


def column(page, name):
    return page.get_by_role("columnheader").filter(has_text=name).first


def test_the_table_outlasts_a_visit_to_the_winner_and_a_reload(page, served):
    page.goto(served.link)
    expect(page.get_by_role("gridcell").filter(has_text="0.0000319982").first).to_be_visible()
    page.get_by_text("★").click()
    expect(page.get_by_text(f"The winner. Expect {served.best.estimate}.")).to_be_visible()
    expect(page.get_by_role("link", name="Runs", exact=True).first).to_be_visible()
    expect(page.get_by_text("Evaluation runs")).to_have_count(0)  # The GenAI mode has it.
    page.go_back()
    expect(column(page, "alpha_max")).to_be_visible()
    page.reload()
    expect(column(page, "alpha_max")).to_be_visible()


def test_alpha_is_charted_by_its_logarithm_even_after_a_reload(page, served):
    alphas = [x.params["alpha_max"] for x in served.trials if "alpha_max" in x.params]
    page.goto(served.link)
    page.goto(served.address + page.get_by_role("link", name="Score against alpha").get_attribute("href"))
    for _ in range(2):
        chart = page.locator(".js-plotly-plot").filter(has_text="log10_alpha_max").first
        expect(chart.locator(".point")).to_have_count(len(alphas))
        axis, drawn = chart.evaluate(
            "x => [x._fullLayout.xaxis.type, x.calcdata.flat().map(point => point.x)]"
        )
        assert axis == "linear" and sorted(drawn) == pytest.approx(sorted(map(math.log10, alphas)), abs=1e-3)
        page.reload()


def test_the_parent_and_the_earlier_winner_follow_the_labels(page, served):
    page.goto(run_page(served, served.search.parent.info.run_id))
    expect(page.get_by_role("link", name=f"trial {served.best.trial.number}, refit")).to_be_visible()
    for role, trial in (("winner", served.best.trial), ("baseline", served.best.baseline)):
        expect(page.get_by_role("row").filter(has_text=f"{role}_score")).to_contain_text(str(trial.score))
    page.goto(run_page(served, served.own.trial.run_id))
    expect(page.get_by_text(served.own.trial.run_id)).to_be_visible()
    expect(page.get_by_text("The winner.")).to_have_count(0)


def test_what_the_user_chose_stays_and_another_homes_view_goes(page, served):
    kept = f'MLflowLocalStorage-1.1-ExperimentPage-["{served.search.experiment_id}"]-ReactComponentState'
    mine = {"mlflow.workflowType_v1": '"genai"', kept: "{}"}
    page.goto(served.address)
    page.evaluate("mine => { Object.assign(localStorage, mine) }", mine)
    page.reload()
    assert page.evaluate("keys => keys.map(key => localStorage[key])", [*mine]) == [*mine.values()]
    page.evaluate(f"localStorage['shiftune.experiment.{served.search.experiment_id}'] = 'another'")
    page.reload()
    assert "alpha_max" in page.evaluate("key => localStorage[key]", kept)


def test_the_server_still_refuses_another_hosts_name(served):
    with pytest.raises(urllib.error.HTTPError, match="403"):
        DIRECT.open(urllib.request.Request(served.address, headers={"Host": "other.example"}))
