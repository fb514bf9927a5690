"""The commands as a user types them. They get a process of their own where that is part of the test."""

import csv
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from contextlib import suppress
from html.parser import HTMLParser

import numpy as np
import psutil
import pytest
import yaml
from mlflow import MlflowClient
from typer.testing import CliRunner

import toys
from homes import search_here
from shiftune import InputError, ShiftuneError
from shiftune.cli import app
from shiftune.commands.report import render
from shiftune.tracking.reader import StoredSearch

CLASSES = np.array(["<script>", "$x$", "猫"])


def write_spec(folder, spec):
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec))
    return folder / "spec.yaml"


def output(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).stdout


def output_of_process(*arguments):
    done = toys.shiftune(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    data = {}
    for seed, role in enumerate(("source", "target", "test")):
        x, y = toys.shapes(240, seed, shifted=seed > 0)
        data[role] = toys.save(folder / f"{role}.npz", x, CLASSES[y])
    search = {"trials": 6, "baselines": 2, "baseline_seeds": 2, "concurrency": 2}
    spec = write_spec(folder, toys.spec_for(data, search=search, train={"steps": 60, "batch_size": 16}))
    done = toys.shiftune("search", spec, env=os.environ | {"SHIFTUNE_HOME": str(folder / "home")})
    assert done.returncode == 0, done.stderr
    return folder, done


@pytest.fixture
def folder(finished, monkeypatch):
    monkeypatch.setenv("SHIFTUNE_HOME", str(finished[0] / "home"))
    return finished[0]


def test_a_search_ends_with_the_winner_the_baseline_and_the_next_command(finished):
    lines = finished[1].stdout.splitlines()
    assert [line.split(":")[0] for line in (*lines[:3], lines[-1])] == [
        "Winner",
        "Baseline",
        "Verdict",
        "Next",
    ]
    assert "Trial 0 dann" in finished[1].stderr
    assert "Warning" not in finished[1].stderr


def test_best_train_and_evaluate_repeat_the_accuracy_without_ray(folder, tmp_path, monkeypatch):
    (tmp_path / "ray.py").write_text("raise SystemExit('Ray was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    best = json.loads(output("best", "toy", "--json", "-o", tmp_path / "best.yaml"))
    assert best["config"]["train"]["precision"] in ("fp32", "bf16")  # the spec's `auto` is settled
    output_of_process("train", tmp_path / "best.yaml", "-o", tmp_path / "model", "--device", "cpu")
    evaluate = ("evaluate", tmp_path / "model", folder / "test.npz", "--json", "--device", "cpu")
    result = json.loads(output_of_process(*evaluate))
    assert (result["accuracy"], result["samples"]) == (best["trial"]["audit_accuracy"], 240)


@pytest.mark.parametrize("command", ["--help", "trials toy", "best toy", "best toy --json"])
def test_reading_results_imports_neither_torch_nor_ray(folder, command):
    done = toys.shiftune(*command.split(), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "shiftune.cli" in imported
    assert not imported & {"torch", "ray", "mlflow", *["numpy"] * (command == "--help")}


def test_mlflow_holds_a_parent_and_every_trial_with_its_curves_and_artifacts(folder):
    records = json.loads(output("trials", "toy", "--json"))["trials"]
    client = MlflowClient(f"sqlite:///{folder}/home/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("toy").experiment_id])
    runs = [run for run in runs if "shiftune.trial_run_id" not in run.data.tags]  # of `train`
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    assert len(runs) - 1 == len(records) == 9
    assert all(run.info.status != "RUNNING" for run in runs)

    def artifacts(run_id):
        return {artifact.path for artifact in client.list_artifacts(run_id)}

    assert {"spec.yaml", "versions.json", "winner.yaml", "report.html"} <= artifacts(parent.info.run_id)
    assert {"data.source.sha256", "winner", "verdict"} <= set(parent.data.tags)
    for record in records:
        assert {"config.yaml", "model", "target_predictions.csv", "losses.png"} <= artifacts(record["run_id"])
    for curve in ("label_loss", "domain_loss", "alpha", "lr", "domain_accuracy", "score"):
        assert len(client.get_metric_history(records[0]["run_id"], curve)) > 1


def test_suggested_labels_are_filled_in_and_pick_again(folder, tmp_path):
    form = tmp_path / "labels.csv"
    output("suggest-labels", "toy", "--count", 12, "-o", form)
    ids = [row["id"] for row in csv.DictReader(form.read_text().splitlines())]
    truth = np.load(folder / "target.npz")["y"]
    form.write_text("id,label\n" + "".join(f"{n},{truth[int(n)]}\n" for n in ids), encoding="utf-8")
    assert len(set(ids)) == 12
    assert "On your 12 labels" in json.loads(output("best", "toy", "--labels", form, "--json"))["evidence"]
    with pytest.raises(InputError, match="may hold your labels"):
        output("suggest-labels", "toy", "-o", form)


def test_the_report_requests_nothing_and_shows_class_names_as_text(folder, tmp_path):
    tags, links, texts = [], [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            links.extend(value for name, value in attributes if name in ("src", "href"))

        def handle_data(self, data):
            texts.append(data.strip())

    output("report", "toy", "-o", tmp_path / "report.html")
    Reader().feed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert tags.count("script") == 3  # its data, the charting library and our own
    assert len(links) > 5
    assert all(link.startswith(("data:", "#")) for link in links)
    data = json.loads(next(text for text in texts if text.startswith('{"')))
    assert {name for name, *_ in data["shares"]} == set(CLASSES) == set(data["confusion"]["strata"])


def test_the_report_of_a_long_search_lists_every_trial_and_draws_its_leaders(folder, monkeypatch):
    monkeypatch.setattr("shiftune.commands.report.MOST_CURVES", 2)
    stored = StoredSearch("toy")
    page, records = render(stored), stored.trials()
    listed = re.findall(r"<tr[^>]*><td>(\d+)</td>", page.split("<h3>Progress")[0])
    baselines = {record.number for record in records if record.is_baseline}
    assert sorted(map(int, listed)) == [record.number for record in records]
    assert f"Only the first {2 + len(baselines)} trials" in page


def test_the_ui_serves_a_copied_store_on_loopback(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("SHIFTUNE_HOME", str(copy := shutil.copytree(folder / "home", tmp_path / "copy")))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get-by-name?experiment_name=toy"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([sys.executable, "-m", "shiftune", "ui", "--port", str(port)]) as server:
        try:
            while server.poll() is None and not listening(server):
                time.sleep(0.3)
            assert listening(server) == {"127.0.0.1"}
            experiment = json.load(opener.open(address, timeout=120))["experiment"]
            assert experiment["artifact_location"] == (copy / "artifacts").as_uri()
        finally:
            server.terminate()


def listening(process):
    hosts = set()
    for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
        with suppress(psutil.Error):
            hosts |= {c.laddr.ip for c in member.net_connections() if c.status == psutil.CONN_LISTEN}
    return {host.removeprefix("::ffff:") for host in hosts}


def test_a_search_listens_on_loopback_only_and_resumes_after_ctrl_c(vectors, tmp_path):
    spec = write_spec(tmp_path, toys.spec_for(vectors, steps=1500, search={"trials": 2}))
    command = [sys.executable, "-m", "shiftune", "search", str(spec)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as search:
        next(line for line in search.stderr if "Trial 0 dann complete" in line)
        assert listening(search) == {"127.0.0.1"}
        search.send_signal(signal.SIGINT)
        assert "Run the same command" in search.stderr.read()
    assert search.returncode == 1
    assert json.loads(output("best", "toy", "--json"))["evidence"]
    search_here(spec)
    records = json.loads(output("trials", "toy", "--json"))["trials"]
    assert Counter(record["state"] for record in records) - Counter(interrupted=1) == Counter(complete=3)


def test_a_search_whose_trials_all_fail_shows_the_first_error_and_exits_1(vectors, tmp_path):
    (tmp_path / "broken.py").write_text(toys.BROKEN_METHODS)
    done = toys.shiftune(
        "search",
        write_spec(
            tmp_path, toys.spec_for(vectors, method="raises", code="broken.py", search={"baselines": 0})
        ),
    )
    assert done.returncode == 1
    with pytest.raises(ShiftuneError, match="no such luck") as raised:
        output("best", "toy")
    assert not isinstance(raised.value, InputError)
    assert "Trial 0 failed: ValueError: no such luck" in done.stderr.split("Error: The search")[1]
    assert output("trials", "toy").count("no such luck") == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "dan n"}, "Did you mean 'dann'"),
        ({"selection": {"validator": "infomx"}}, "Did you mean 'infomax'"),
        ({"search": {"space": {"lr": {"low": 1, "high": 0.1}}}}, "Swap them"),
    ],
)
def test_a_bad_spec_is_refused_in_one_line(vectors, change, message):
    with pytest.raises(InputError, match=message) as raised:
        search_here(toys.spec_for(vectors) | change)
    assert "\n" not in str(raised.value)


def test_bad_input_exits_2_with_one_message_before_any_trial(vectors, tmp_path):
    spec = toys.spec_for(vectors) | {"resources": {"cpus_per_trial": 4096}}
    done = toys.shiftune("search", write_spec(tmp_path, spec))
    assert done.returncode == 2
    assert re.fullmatch("Error: .*no node has more than.*\n", done.stderr)


PLUG_IN = """
def store(store_uri, artifact_uri):
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    folder = store_uri.removeprefix("arn:")
    return SqlAlchemyStore(f"sqlite:///{folder}/mlflow.db", f"{folder}/its_own")
"""


def test_a_search_is_tracked_by_a_plug_in_which_gets_no_sample(folder, images, tmp_path, monkeypatch):
    (described := tmp_path / "plug_in-1.dist-info").mkdir()
    (described / "METADATA").write_text("Metadata-Version: 2.1\nName: plug-in\nVersion: 1\n")
    (described / "entry_points.txt").write_text("[mlflow.tracking_store]\narn = plug_in:store\n")
    (tmp_path / "plug_in.py").write_text(PLUG_IN)
    shutil.copy(folder / "home/mlflow.db", tmp_path)  # quicker than a new one, and it has a search `toy`
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))
    monkeypatch.setenv("SHIFTUNE_HOME", str(tmp_path / "home"))
    tracking = {"uri": f"arn:{tmp_path}", "experiment": "new"}
    spec = toys.spec_for(images, steps=10, search={"trials": 1, "baselines": 0}, tracking=tracking)
    assert "Baseline: none" in output_of_process("search", write_spec(tmp_path, spec))
    stored = {file.name for file in (tmp_path / "its_own").rglob("*")}
    assert {"weights.safetensors", "report.html"} <= stored and "thumbnails.json" not in stored
