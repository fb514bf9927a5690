"""`pip install ./models` brings all that the learning half imports, and nothing of the search."""

import sys
import tomllib
from importlib import metadata
from pathlib import Path

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
WHOLE, HALF = (tomllib.loads((x / "pyproject.toml").read_text())["project"] for x in (ROOT, ROOT / "models"))
THE_USERS_OWN = {"lightning", "pytorch_lightning", "accelerate"}


def installed_with(requirements):
    found, waiting = set(), list(requirements)
    while waiting:
        requirement = Requirement(waiting.pop())
        name = canonicalize_name(requirement.name)
        if name not in found and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            found.add(name)
            waiting += metadata.requires(name) or []
    return found


def test_it_asks_for_the_same_versions_as_the_whole():
    assert {*HALF["dependencies"]} < {*WHOLE["dependencies"]}
    assert [HALF[key] for key in ("version", "requires-python")] == [
        WHOLE["version"],
        WHOLE["requires-python"],
    ]


def test_it_brings_every_import_and_nothing_of_the_search():
    installed = installed_with(HALF["dependencies"])
    assert installed.isdisjoint({"ray", "optuna", "mlflow", "mlflow-skinny"})
    owners = metadata.packages_distributions()
    provided = {module for module, names in owners.items() if installed & {*map(canonicalize_name, names)}}
    graph = grimp.build_graph("shiftune_models", include_external_packages=True, cache_dir=None)
    imported = {module.partition(".")[0] for module in graph.modules} - sys.stdlib_module_names
    assert imported - provided - THE_USERS_OWN == {"shiftune_models"}
