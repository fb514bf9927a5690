"""The only user of Ray Tune: workers, capacity, and moving data."""

import os
from contextlib import suppress
from pathlib import Path

from shiftune.system.environment import IN_JOB, import_environment


def _work_beside(job: Path) -> None:
    """Work among links to the job's files, since any node that unpacks them again deletes their folder."""
    links = job.with_name(f"{job.name}-links")
    links.mkdir(exist_ok=True)
    for entry in job.iterdir():
        with suppress(FileExistsError):
            (links / entry.name).symlink_to(entry)
    os.chdir(links)


os.environ.update(import_environment(os.environ))  # before any module here imports Ray
if IN_JOB in os.environ:
    _work_beside(Path(__file__).parents[2])
