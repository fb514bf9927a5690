"""Each install declares all that it imports, and `pip install ./models` brings nothing of the search."""

import sys
import tomllib
from importlib import metadata
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
WHOLE, HALF = (tomllib.loads((x / "pyproject.toml").read_text())["project"] for x in (ROOT, ROOT / "models"))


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


def test_it_brings_nothing_of_the_search():
    assert installed_with(HALF["dependencies"]).isdisjoint({"ray", "optuna", "mlflow", "mlflow-skinny"})


@pytest.mark.parametrize(("package", "project"), [("shiftune_models", HALF), ("shiftune", WHOLE)])
def test_every_import_is_a_declared_dependency(package, project):
    declared = {canonicalize_name(Requirement(each).name) for each in project["dependencies"]}
    owners = metadata.packages_distributions()
    provided = {module for module, names in owners.items() if declared & {*map(canonicalize_name, names)}}
    graph = grimp.build_graph(package, include_external_packages=True, cache_dir=None)
    imported = {module.partition(".")[0] for module in graph.modules} - sys.stdlib_module_names
    assert imported - provided == {package, "shiftune_models"}
