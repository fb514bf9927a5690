"""A default search of a small table runs in the driver's own process, unless there is a Ray already."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
import yaml

import shiftune
import toys
from shiftune.engine.executor import InDriver
from shiftune.ray_backend.cluster import local_ray
from shiftune.tracking.reader import StoredSearch


@pytest.fixture
def spec(tables, tmp_path):
    data = {role: tables[role] for role in ("source", "target")}
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump({"name": "toy", "data": data}))
    return tmp_path / "spec.yaml"


def tried(name):
    return [(x.method, x.params, x.state, x.score) for x in shiftune.trials(name)]


def test_it_needs_no_ray_and_finds_what_a_ray_that_is_there_finds(spec, tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "ray.py").write_text("raise SystemExit('Ray was imported')")
    paths = os.pathsep.join([str(tmp_path / "broken"), *sys.path])
    folders = {"PYTHONPATH": paths, "RAY_TMPDIR": str(tmp_path / "ray")}
    done = toys.shiftune("search", spec, "--trials", 6, env=os.environ | folders)
    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "ray").exists()

    again = yaml.safe_load(spec.read_text()) | {"name": "again", "search": {"concurrency": 1}}
    with local_ray(num_cpus=1):
        shiftune.search(again, trials=6, show_progress=False, report=False)
    assert "node" in StoredSearch("again").run_of(0).data.tags
    assert tried("toy") == tried("again")


def test_a_head_that_started_before_the_data_was_seen_to_be_small_ends_before_the_trials(
    vectors, monkeypatch
):
    def run_trials(*arguments):
        commands.extend(" ".join(x.cmdline()) for x in psutil.Process().children(recursive=True))
        original(*arguments)

    commands, original = [], InDriver.run_trials
    monkeypatch.setattr(InDriver, "run_trials", run_trials)
    data = {role: vectors[role] for role in ("source", "target")}
    best = shiftune.search({"name": "toy", "data": data}, trials=2, show_progress=False, report=False)
    assert "node" not in StoredSearch("toy").run_of(best.trial.number).data.tags
    assert not any("--head" in command for command in commands)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_in_good_order_and_it_goes_on(number, spec):
    command = [sys.executable, "-m", "shiftune", "search", str(spec)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as search:
        next(line for line in search.stderr if "complete" in line)
        search.send_signal(number)
        assert "Run the same command" in search.stderr.read()
    assert search.returncode == 1
    before = shiftune.trials("toy")
    assert 0 < len(before) < 24 and all(x.state not in ("running", "interrupted") for x in before)

    shiftune.search(spec, show_progress=False, report=False)
    after = {x.number: x for x in shiftune.trials("toy")}
    assert after[max(after)].method == "ensemble"
    assert all(after[x.number].score == x.score for x in before)
    assert sum(not x.is_baseline for x in after.values()) == 24
