"""The manual is in step with the code."""

import dataclasses
import inspect
import re
import shutil
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest
import yaml

import make_reference
import shiftune
import shiftune_models
from shiftune.specs.spec import load_spec, spec_keys
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.inputs import KINDS
from shiftune_models.methods import METHODS
from shiftune_models.training.resolution import settings_for

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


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
        for name, backbone in (pair for kind in KINDS.values() for pair in kind.networks.backbones.items())
    }


def has(kind, attribute):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    source = "".join(inspect.getsource(x) for x in kind.__mro__ if x.__module__.startswith("shiftune"))
    is_set = re.search(rf"self\.{attribute}\b[^=\n]* = ", source)
    declared = [name for base in kind.__mro__ for name in getattr(base, "__annotations__", ())]
    return hasattr(kind, attribute) or attribute in [*fields, *declared] or is_set


def test_the_reference_is_what_the_code_gives():
    for path, text in make_reference.pages().items():
        assert path.read_text() == text, "Run: make docs"


@pytest.mark.parametrize("package", [shiftune, shiftune_models], ids=lambda package: package.__name__)
def test_public_functions_have_an_example_and_classes_their_attributes(package):
    for name in package.__all__:
        if not inspect.isclass(member := getattr(package, name)):
            assert ">>> " in member.__doc__, name
            continue
        assert not member.__doc__.startswith(f"{name}(")
        assert [x for x in make_reference.ATTRIBUTES.get(name, "").split() if not has(member, x)] == [], name


def build_site(folder, added=""):
    shutil.copytree(ROOT / "docs", folder / "docs")
    shutil.copy(ROOT / "zensical.toml", folder)
    with (folder / "docs/index.md").open("a") as page:
        page.write(added)
    command = [sys.executable, "-m", "zensical", "build"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_the_site_has_every_page_and_opens_from_its_folder(tmp_path):
    done, site = build_site(tmp_path), tmp_path / "site"
    assert done.returncode == 0, done.stderr
    assert "ShiftClassifier" in (site / "reference/python.html").read_text()
    assert not list(site.rglob("*.py*"))
    navigation = (ROOT / "zensical.toml").read_text()
    for source in ROOT.glob("docs/**/*.md"):
        name = source.relative_to(ROOT / "docs")
        assert f'"{name}"' in navigation
        page = site / name.with_suffix(".html")
        loaded = re.findall(r'<(?:link|script|img)\b[^>]*\b(?:href|src)="([^"]*)"', page.read_text())
        assert loaded and [place for place in loaded if not (page.parent / place).is_file()] == []


@pytest.mark.parametrize("link", ["nowhere.md", "data.md#nowhere"])
def test_a_broken_link_fails_the_build(link, tmp_path):
    done = build_site(tmp_path, f"\n[Broken]({link})\n")
    assert done.returncode != 0 and "does not exist" in done.stderr


def test_the_manual_stays_short():
    assert sum(page.stat().st_size for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]) <= 190_000


def test_the_pages_that_the_code_names_exist():
    files = [*ROOT.glob("*.yaml"), *(x for name in ("models", "tuner") for x in (ROOT / name).rglob("*.py"))]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for place, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / place if place else page
        assert target.exists(), place
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
    assert page.name == "README.md" or f"({page.relative_to(ROOT)}" in PAGES[0].read_text()
