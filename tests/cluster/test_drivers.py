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
def searching(spec, folder, after="] Trial "):
    """From a line of its output: by default, the end of the first trial that it runs."""
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec))
    command = [sys.executable, "-m", "shiftune", "search", folder / "spec.yaml"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as search:
        try:
            next(line for line in search.stderr if after in line)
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


def ended(spec, stores):
    return [row for row in study_rows(stores.study, spec["name"]) if row["optuna"] != "RUNNING"]


def finish(spec, stores, folder, earlier=()):
    before = [*earlier, *ended(spec, stores)]
    done = toys.shiftune("search", folder / "spec.yaml")
    assert done.returncode == 0, done.stderr
    assert problems(spec["name"], spec["search"]["trials"], stores.study, stores.mlflow.uri, before) == []


def test_the_same_command_continues_after_each_way_of_ending(spec, stores, tmp_path):
    """One search, since starting a driver takes longer than all of its trials."""
    spec["search"]["trials"], spec["train"]["steps"], rows = 100, 400, []
    for how in ("kill", "group", "stop"):
        with searching(spec, tmp_path) as search:
            assert shiftune.status(spec["name"]).state == "running", how
            if how == "stop":
                shiftune.stop(spec["name"])
            elif how == "group":
                os.killpg(search.pid, signal.SIGTERM)
            else:
                search.kill()
            assert ("Run the same command" in search.stderr.read()) == (how != "kill"), how
        assert shiftune.status(spec["name"]).state == "idle", how
        rows += ended(spec, stores)
    counted = [row for row in ended(spec, stores) if row["state"] != "interrupted" and not row["is_baseline"]]
    spec["search"]["trials"] = len(counted) + 1
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec))
    finish(spec, stores, tmp_path, rows)


def refuse_another_driver(spec):
    with pytest.raises(shiftune.ShiftuneError, match="is running in another process"):
        shiftune.search(spec)


def test_two_drivers_cannot_run_one_search_on_sqlite(spec, tmp_path):
    spec["study"], spec["search"]["trials"] = None, 100
    with searching(spec, tmp_path, after=" to run, up to ") as search:
        refuse_another_driver(spec)
        search.kill()
        search.wait()
        assert shiftune.status(spec["name"]).state == "idle"


def test_a_driver_holds_its_lock_and_takes_it_again_when_the_database_restarts(spec, stores, tmp_path):
    spec["search"]["trials"] = 100
    with searching(spec, tmp_path) as search:
        refuse_another_driver(spec)
        family = search.children(recursive=True)
        for worker in family:  # so that no trial's end takes the lock again
            with suppress(psutil.Error):
                if " ".join(worker.cmdline()).startswith((IDLE_WORKER, TRAINING_WORKER)):
                    worker.suspend()
        try:
            stores.database.kill()
            stores.database.start()
            assert wait_for(lambda: shiftune.status(spec["name"]).state == "running", 30)
        finally:
            for process in family:
                with suppress(psutil.Error):
                    process.resume()
        search.kill()
        search.wait()
        assert shiftune.status(spec["name"]).state == "idle"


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
