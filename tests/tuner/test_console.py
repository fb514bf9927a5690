"""No error reaches a user without saying what was being done."""

import errno
import subprocess
import sys

import pytest

import toys
from homes import search_with
from shiftune.system.console import _step_of

BROKEN = """
import shiftune.cli, shiftune.state.locations

def fail(*arguments):
    raise {error}

shiftune.state.locations.recall = fail
shiftune.cli.main()
"""


@pytest.mark.parametrize(
    ("error", "cause", "has_traceback"),
    [
        ("FileNotFoundError(2, 'No such file')", "[Errno 2] No such file", False),
        ("MemoryError()", "MemoryError", True),
    ],
)
def test_an_unexpected_error_names_the_command_and_where_it_was(error, cause, has_traceback):
    command = [sys.executable, "-c", BROKEN.format(error=error), "status", "pumps"]
    done = subprocess.run(command, capture_output=True, text=True)
    last = f"Error: `shiftune status` failed in shiftune.jobs.following.find_search: {cause}"
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, last)
    assert ("Traceback" in done.stderr) == has_traceback


def test_a_search_says_which_of_its_steps_failed(vectors):
    def fail():
        raise FileNotFoundError(errno.ENOENT, "No such file or directory")

    with pytest.raises(FileNotFoundError) as raised:
        search_with(fail, toys.spec_for(vectors))
    assert _step_of(raised.value) == "while running the trials"
