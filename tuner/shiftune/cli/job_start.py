"""A job's first file. It checks the cluster's Python and packages before it imports any of shiftune."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet


def problem(python: str, supported: str, requirements: list[str]) -> str | None:
    if python not in SpecifierSet(supported):
        return f"The cluster runs Python {python}, and shiftune needs {supported}. Use a newer image."
    unmet = []
    for needed in map(Requirement, requirements):
        if needed.marker and not needed.marker.evaluate({"extra": ""}):
            continue
        found = next((each.version for each in metadata.distributions(name=needed.name)), None)
        if found is None or not needed.specifier.contains(found, prereleases=True):
            unmet.append(f"{needed.name}{needed.specifier} (it has {found or 'none'})")
    if not unmet:
        return None
    return f"The cluster's Python lacks {', '.join(unmet)}. Install shiftune on every node."


@contextmanager
def own_copy(unpacked: Path) -> Iterator[Path]:
    """Work in a copy of the job's folder, and import from it.

    Each node that shares Ray's temporary folder deletes the original, and unpacks it again.
    """
    with tempfile.TemporaryDirectory(prefix="shiftune-", dir=unpacked.parent) as scratch:
        folder = shutil.copytree(unpacked, f"{scratch}/job")
        sys.path[:] = [folder if Path(entry).resolve() == unpacked else entry for entry in sys.path]
        os.chdir(folder)
        yield Path(folder)


if __name__ == "__main__":
    own = metadata.metadata("shiftune")
    running = ".".join(map(str, sys.version_info[:3]))
    message = problem(running, own["Requires-Python"], own.get_all("Requires-Dist") or [])
    if message:
        sys.exit(f"Error: {message}")
    with own_copy(Path(__file__).resolve().parent) as copied:
        from shiftune.cli.job_main import main

        main(copied)
