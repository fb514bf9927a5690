"""Each place where a command writes fails in turn, by a full disk and by a kill, as tests/faults.py says."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from shiftune.cli import app

# These write nothing but a cache, or write on a cluster what `search` writes here.
OTHERS = {"compare", "drift", "evaluate", "leave-one-out", "list", "logs", "status", "stop", "submit"}
OTHERS |= {"explain", "trials", "ui"}


@pytest.mark.timeout(1800)
def test_the_project_opens_whole_after_each_failed_write(tmp_path, record_property):
    script = Path(__file__).parents[1] / "faults.py"
    environment = os.environ | {"ONCE_A_PLACE": "1"}
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    found = {each["command"]: each for each in map(json.loads, done.stdout.splitlines())}
    writes = sum(each["failed"] for each in found.values())
    print(f"{writes} writes were failed, each by a full disk and by a kill.")
    record_property("failed_writes", writes)
    assert {name: each["failures"] for name, each in found.items() if each["failures"]} == {}
    assert set(typer.main.get_command(app).commands) - OTHERS <= found.keys()
    assert all(each["failed"] > 0 for each in found.values())
    assert found["search"]["writes"] > 50
