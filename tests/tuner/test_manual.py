"""The manual is in step with the code."""

import dataclasses
import inspect
import re
from functools import reduce
from pathlib import Path

import pytest
import yaml

import shiftune
import shiftune_models
from shiftune.specs.spec import load_spec, spec_keys
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.inputs import KINDS
from shiftune_models.methods import METHODS
from shiftune_models.training.resolution import settings_for

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def section(page, heading):
    text = (ROOT / "docs" / page).read_text()
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def rows(text):
    """Of the tables whose first column is code."""
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"(?m)^\| `.*", text)]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def documented_keys():
    """Each key of the spec, with what the manual gives as its default."""
    found = {}
    tables = {"": section("spec.md", "Keys"), "search.stopping.": section("stopping.md", "Settings")}
    for prefix, table in tables.items():
        for names, defaults, _ in rows(table):
            keys, each = quoted(names), defaults.split(", ")
            for index, key in enumerate(keys):
                found[prefix + key] = each[index] if len(each) == len(keys) else defaults
    return found


def test_the_reference_lists_every_key_of_the_spec_and_no_other():
    keys = spec_keys()
    sections = {key.rpartition(".")[0] for key in keys}
    assert set(documented_keys()) - sections == set(keys) - sections


def test_the_reference_gives_each_fixed_default():
    spec, documented = load_spec({"name": "x", "data": {}}), documented_keys()
    defaults = {key: reduce(getattr, key.split("."), spec) for key in documented if key != "name"}
    fixed = {key: value for key, value in defaults.items() if isinstance(value, int | float | str)}
    assert fixed and {key: yaml.safe_load(documented[key].strip("`")) for key in fixed} == fixed


def test_every_method_setting_and_backbone_is_named():
    settings = {name for method in METHODS for name in settings_for(method, ModelConfig("mlp", (1,)))}
    assert settings | set(METHODS) <= set(re.findall(r"\w+", (ROOT / "docs/methods.md").read_text()))
    table = rows((ROOT / "docs/backbones.md").read_text())
    assert {row[0].strip("`"): (int(row[3].replace(",", "")), int(row[4])) for row in table} == {
        name: (backbone.steps, backbone.batch_size)
        for name, backbone in (pair for kind in KINDS.values() for pair in kind.backbones.items())
    }


def written(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(default=each.empty, annotation=each.empty) for each in parameters]
    return function.__name__ + str(inspect.Signature(bare))


def has(kind, attribute):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    is_set = re.search(rf"self\.{attribute}\b[^=\n]* = ", inspect.getsource(kind))
    declared = [name for base in kind.__mro__ for name in getattr(base, "__annotations__", ())]
    return hasattr(kind, attribute) or attribute in [*fields, *declared] or is_set


@pytest.mark.parametrize("package", [shiftune, shiftune_models], ids=lambda package: package.__name__)
def test_the_public_api_is_what_the_manual_lists(package):
    text = section("python.md", f"`{package.__name__}`")
    listed = [
        name for line in re.findall(r"as well as `shiftune_models`:(.*)", text) for name in quoted(line)
    ]
    for first, second in rows(text):
        listed.append(name := first.strip("`").partition("(")[0])
        if inspect.isclass(member := getattr(package, name)):
            assert [each for each in quoted(second) if not has(member, each)] == [], name
        else:
            assert first == f"`{written(member)}`"
    assert sorted(listed) == sorted(package.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for place, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / place if place else page
        assert target.exists(), place
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()
