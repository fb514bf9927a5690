"""`shiftune search` on this machine, while its driver, its disk or its servers fail."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
import yaml

import shiftune
import toys
from bookkeeping import problems, study_rows
from nodes import IDLE_WORKER, TRAINING_WORKER
from servers import wait_for


@pytest.fixture
def spec(spec_on, tmp_path):
    return spec_on(tmp_path, steps=800, stopping={"enabled": False}, concurrency=1)


@contextmanager
def searching(spec, folder):
    """From the end of its first trial."""
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec))
    command = [sys.executable, "-m", "shiftune", "search", folder / "spec.yaml"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as search:
        try:
            next(line for line in search.stderr if "] Trial 0" in line)
            family = search.children(recursive=True)
            yield search
            search.wait(120)
            wait_for(lambda: not any(map(is_alive, family)), 60)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(search.pid, signal.SIGKILL)


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def finish(spec, stores, folder):
    before = [row for row in study_rows(stores.study, spec["name"]) if row["optuna"] != "RUNNING"]
    done = toys.shiftune("search", folder / "spec.yaml")
    assert done.returncode == 0, done.stderr
    assert problems(spec["name"], 3, stores.study, stores.mlflow.uri, before) == []


@pytest.mark.parametrize("how", ["stop", "group", "kill"])
def test_the_same_command_continues_after(spec, stores, tmp_path, how):
    with searching(spec, tmp_path) as search:
        assert shiftune.status(spec["name"]).state == "running"
        if how == "stop":
            shiftune.stop(spec["name"])
        elif how == "group":
            os.killpg(search.pid, signal.SIGTERM)
        else:
            search.kill()
        assert ("Run the same command" in search.stderr.read()) == (how != "kill")
    assert shiftune.status(spec["name"]).state == "idle"
    finish(spec, stores, tmp_path)


@pytest.mark.parametrize("study", ["postgres", "sqlite"])
def test_two_drivers_cannot_run_one_search(spec, tmp_path, study):
    spec |= {"study": None} if study == "sqlite" else {}
    spec["search"]["trials"] = 100
    with searching(spec, tmp_path) as search:
        with pytest.raises(shiftune.ShiftuneError, match="is running in another process"):
            shiftune.search(spec)
        search.kill()
        search.wait()
        assert shiftune.status(spec["name"]).state == "idle"


def test_a_driver_takes_its_lock_again_when_the_database_restarts(spec, stores, tmp_path):
    spec["search"]["trials"] = 100
    with searching(spec, tmp_path) as search:
        for worker in search.children(recursive=True):  # so that no trial's end takes the lock again
            with suppress(psutil.Error):
                if " ".join(worker.cmdline()).startswith((IDLE_WORKER, TRAINING_WORKER)):
                    worker.suspend()
        stores.database.kill()
        stores.database.start()
        assert wait_for(lambda: shiftune.status(spec["name"]).state == "running", 30)
        for process in [*search.children(recursive=True), search]:
            with suppress(psutil.Error):
                process.kill()


def test_an_mlflow_outage_stalls_nothing(spec, stores, tmp_path):
    with searching(spec, tmp_path) as search:
        stores.mlflow.send(signal.SIGSTOP)  # worse than down: requests hang
        try:
            wait_for(
                lambda: [row["state"] for row in study_rows(stores.study, spec["name"])] == ["complete"] * 4
            )
            search.kill()
        finally:
            stores.mlflow.kill()
            stores.mlflow.start()
    assert [record.state for record in shiftune.trials(spec["name"])] == ["complete"] * 4
    finish(spec, stores, tmp_path)


def test_a_full_disk_is_named_and_the_search_goes_on_later(spec, stores, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=True)
    try:
        with searching(spec | {"storage": str(disk)}, tmp_path) as search:
            with (disk / "filler").open("wb", buffering=0) as filler:
                while search.poll() is None:  # the journal frees room as it is sent
                    with suppress(OSError):
                        filler.write(bytes(2**20))
                    with suppress(psutil.TimeoutExpired):
                        search.wait(0.01)
            said = search.stderr.read()
            assert "Error: A disk is full." in said
            assert "Traceback" not in said
        (disk / "filler").unlink()
        finish(spec, stores, tmp_path)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
