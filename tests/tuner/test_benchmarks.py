"""The benchmarks' harness: its records, its reports, and the page that it writes."""

import json
import re

import figures
import labels
import shiftune
import toys
from harness import Bench, Job, Table, every_table, mean_table
from plain_models import plain_job
from searches import Search
from task_list import Pair

TABLES = every_table()
FIGURES = json.loads(figures.FIGURES.read_text())
PAGE = figures.PAGE.read_text()


def test_the_page_holds_the_committed_figures():
    assert figures.rewritten(PAGE, FIGURES) == PAGE
    assert figures.dumped(FIGURES) == figures.FIGURES.read_text()


def test_each_table_has_its_place_and_its_command_on_the_page():
    assert {*figures.MARKED.findall(PAGE)} == {*TABLES, "summary"} >= {*FIGURES}
    assert {*" ".join(re.findall(r"run\.py DATA ([\w ]+)", PAGE)).split()} == {*TABLES}
    assert all((figures.REPOSITORY / script).exists() for script in re.findall(r"python (\S+\.py)", PAGE))


def test_a_job_is_measured_once_and_a_table_waits_for_all_of_its_jobs(tmp_path):
    measured = []

    def measure(bench):
        measured.append(bench.data)
        return {"pick": 10 * len(measured)}

    jobs = [Job(name, measure, {"row": "Both"}) for name in ("first", "second")]
    table = mean_table("office", jobs, "Task", {"Baseline": "pick", "Pick": "pick"})
    for _ in range(2):
        jobs[0].record(Bench(tmp_path, tmp_path))
    assert len(measured) == 1 and figures.measured([table], tmp_path) == {}
    jobs[1].record(Bench(tmp_path, tmp_path))
    page = figures.rewritten(PAGE, FIGURES | figures.measured([table], tmp_path))
    assert "| Both | 15.0 | **15.0** |\n\n*Measured at commit" in page
    assert "default backbones and class names | 15.0 | **15.0** |" in page
    assert page.partition("<!-- table cells")[2] == PAGE.partition("<!-- table cells")[2]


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
    assert row.keys() == FIGURES["tables"]["rows"][0].keys()
    model = shiftune.pull(search.name, tmp_path / "model")
    truth = shiftune.evaluate(model, bench.data / "tables/pumps/new.csv")
    assert row["Pick"] == f"{100 * truth.accuracy:.1f} ({100 * truth.balanced_accuracy:.1f})"
    assert first_row("claims", search.job(kind="Pumps"), plain_job(search.pair))["Interval held"] == "1 of 1"
    labelled = first_row("labels", labels.labels_job(search))
    assert labelled.keys() == FIGURES["labels"]["rows"][0].keys()
    assert labelled["Labels"] == "30 suggested" and float(labelled["Accuracy"]) > 100 * truth.accuracy - 3
