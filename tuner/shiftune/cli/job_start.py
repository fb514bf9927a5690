"""A job's first file. It checks the cluster's Python and packages before it imports any of shiftune."""

from __future__ import annotations

import sys
from importlib import metadata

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


if __name__ == "__main__":
    own = metadata.metadata("shiftune")
    running = ".".join(map(str, sys.version_info[:3]))
    if message := problem(running, own["Requires-Python"], own.get_all("Requires-Dist") or []):
        sys.exit(f"Error: {message}")
    from shiftune.cli.job_main import main

    main()
