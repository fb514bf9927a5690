"""A process group for a local Ray, which ends when the driver does and not before.

In the driver's own group, a SIGTERM to all, as `timeout` sends, would end Ray before the search is recorded.
And after a SIGKILL, Ray's agents would live on for a minute.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ray._private import services

_KILL_GROUP_AFTER_INPUT = ["/bin/sh", "-c", "read _; kill -s KILL 0"]


@contextmanager
def own_process_group() -> Iterator[None]:
    """Ray has no setting for this. Other systems than Linux keep Ray's own arrangement."""
    if sys.platform != "linux":
        yield
        return
    module: Any = services
    start = module.ConsolePopen
    with subprocess.Popen(_KILL_GROUP_AFTER_INPUT, stdin=subprocess.PIPE, process_group=0) as leader:
        module.ConsolePopen = partial(start, process_group=leader.pid)
        try:
            yield
        finally:
            module.ConsolePopen = start
            leader.communicate(b"\n")  # closing would not do: a forked child may hold the pipe open
