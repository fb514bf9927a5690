"""The benchmarks' harness: its records, its reports, and the page that it writes."""

import json
import re
from functools import partial

import pytest

import figures
import labels
import shiftune
import timing
import toys
from harness import Bench, Job, Table, every_table, mean_table
from plain_models import plain_job
from searches import Search
from task_list import Pair

TABLES = every_table()
FIGURES = json.loads(figures.FIGURES.read_text())
PAGE = figures.PAGE.read_text()


def test_the_pages_hold_the_committed_figures():
    for page in (PAGE, figures.README.read_text()):
        assert figures.rewritten(page, FIGURES) == page
    assert figures.dumped(FIGURES) == figures.FIGURES.read_text()


def test_each_table_has_its_command_on_the_page_and_all_but_the_further_ones_a_place():
    def named(text):
        return {*" ".join(re.findall(r"run\.py DATA ([\w ]+)", text)).split()}

    shown = named(PAGE.partition("## Further benchmarks")[0])
    assert named(PAGE) == {*TABLES}
    assert {*figures.MARKED.findall(PAGE)} == {*shown, "summary"} >= {*FIGURES}
    assert all((figures.REPOSITORY / script).exists() for script in re.findall(r"benchmarks/\w+\.py", PAGE))


def test_the_summary_gives_the_worst_case_and_leaves_out_what_is_not_measured():
    changes = {"Gains": ("0.9", "0.5"), "Loses": ("0.9", "1.1"), "All": ("0.9", "0.8")}
    rows = [{"Data set": name, "Baseline": old, "Pick": f"**{new}**"} for name, (old, new) in changes.items()]
    page = figures.rewritten(PAGE, {name: {"note": "", "rows": rows} for name in ("tables", "regression")})
    assert "| 46 pairs of tables | No | 0.9 | **0.8** | 0.9 to 0.5 |" in page
    assert "boosted trees' | No | 0.9 | **0.8** | 0.9 to 1.1 |\n\n<!-- end -->" in page
    assert "<!-- table whole_search -->\n\n*This has not been measured.*" in page


def test_a_job_is_measured_once_and_a_table_waits_for_all_of_its_jobs(tmp_path):
    measured = []

    def measure(bench):
        measured.append(bench.data)
        return {"pick": 10 * len(measured)}

    jobs = [Job(name, measure, {"row": "Both"}) for name in ("first", "second")]
    table = mean_table("hard_photos", jobs, "Task", {"Baseline": "pick", "Pick": "pick"})
    for _ in range(2):
        jobs[0].record(Bench(tmp_path, tmp_path))
    assert len(measured) == 1 and figures.measured([table], tmp_path) == {}
    jobs[1].record(Bench(tmp_path, tmp_path))
    page = figures.rewritten(PAGE, FIGURES | figures.measured([table], tmp_path))
    assert "| Both | 15.0 | **15.0** |\n\n*At commit" in page
    assert page.partition("## Text and series")[2] == PAGE.partition("## Text and series")[2]


def test_works_take_turns_and_a_failed_command_is_not_timed():
    order = []
    turns = timing.in_turns({name: partial(order.append, name) for name in "ab"}, lambda own: len(own) == 3)
    assert "".join(order) == "ababab" and len(turns["a"]) == len(turns["b"]) == 3
    with pytest.raises(RuntimeError, match="no_such_module"):
        timing.importing("no_such_module")()


def test_a_search_is_recorded_and_reported(tmp_path):
    bench = Bench(tmp_path / "data", tmp_path / "home")
    (bench.data / "tables/pumps").mkdir(parents=True)
    for seed, name in enumerate(("old", "new")):
        toys.readings(200, seed).to_csv(bench.data / f"tables/pumps/{name}.csv", index=False)
    short = {"search": {"trials": 4, "baselines": 1, "baseline_seeds": 1}, "train": {"steps": 5}}
    search = Search(Pair("tables/pumps", "old", "new"), "short", short)

    def first_row(name, *jobs):
        for job in jobs:
            job.record(bench)
        return TABLES[name].report(Table(name, jobs, TABLES[name].report).records(bench.home))[0]

    row = first_row("tables", search.job(group="pumps"), plain_job(search.pair))
    model = shiftune.pull(search.name, tmp_path / "model")
    truth = shiftune.evaluate(model, bench.data / "tables/pumps/new.csv")
    assert row["Pick"] == f"**{100 * truth.accuracy:.1f}**"
    assert first_row("claims", search.job(kind="Pumps"), plain_job(search.pair))["Interval held"] == "1 of 1"
    labelled = first_row("labels", labels.labels_job(search))
    assert labelled["Labels"] == "30 suggested" and float(labelled["Accuracy"]) > 100 * truth.accuracy - 3
