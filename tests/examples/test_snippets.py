"""Every command and snippet of the README and the tutorial, and every docstring's example."""

import doctest
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest
import torch

import shiftune
import shiftune_models
import toys
from servers import PATH, REPOSITORY
from shiftune.ray_backend.cluster import local_ray
from shiftune.selection.validators import VALIDATORS


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SHIFTUNE_HOME")


def follow(page):
    """As one terminal would. Its output is returned."""
    script = []
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (REPOSITORY / page).read_text()):
        assert language in ("sh", "python", "text")
        # `make test` has run by now, and test_installed.py runs the demo.
        lines = {"sh": re.sub(r"(?m)^make .*", "", code), "python": f"python - <<'END'\n{code}END"}
        script.append(lines.get(language, ""))
    environment = os.environ | {"PATH": PATH, "PIP_NO_INDEX": "1"}
    with Path("out.txt").open("w") as out, Path("errors.txt").open("w") as errors:
        done = subprocess.run(["bash", "-ec", "\n".join(script)], env=environment, stdout=out, stderr=errors)
    assert done.returncode == 0, Path("errors.txt").read_text()[-3000:]
    return Path("out.txt").read_text()


@pytest.mark.timeout(900)
def test_the_tutorial():
    printed = follow("docs/tutorial.md")
    assert '"label": "Gentoo"' in printed
    assert "No drift shows" in printed and "body_mass_g (lower" in printed
    assert shiftune.evaluate("model", "next_year.csv").accuracy > 0.85
    assert len(shiftune.list_searches()) == 2
    assert "have moved" not in str(shiftune.drift("new_model", "broken_scale.csv"))


@pytest.mark.timeout(900)
def test_the_readme():
    subprocess.run([sys.executable, REPOSITORY / "examples/table/make_data.py"], check=True)
    assert follow("README.md").count("on the target (90% interval") == 2
    assert len(pd.read_csv("predictions.csv")) == len(pd.read_csv("new_plant.csv"))


def write_pumps():
    for seed, name in enumerate(("old", "older", "new", "next_month", "labelled")):
        rows = toys.readings(200, seed, shifted=seed > 1).replace({"=bad": "faulty", "-1": "sound"})
        rows.drop(columns=["label"] * (seed in (2, 3))).to_csv(f"{name}.csv", index=False)


def test_the_docstrings(own_methods):
    write_pumps()
    members = {
        name: getattr(package, name) for package in (shiftune_models, shiftune) for name in package.__all__
    }
    given, runner = (
        members | {"pd": pd, "torch": torch, "dataclass": dataclass},
        doctest.DocTestRunner(optionflags=doctest.ELLIPSIS),
    )
    first = ["search", "best", "pull", "promote"]  # they make what the others read
    examples = [(name, members[name]) for name in [*first, *sorted(members.keys() - {*first})]]
    with local_ray(num_cpus=2):
        for name, member in [*examples, ("train", shiftune_models.train)]:
            runner.run(doctest.DocTestParser().get_doctest(member.__doc__, given, name, None, 0))
    del VALIDATORS["sure"]
    assert (runner.failures, runner.tries > 40) == (0, True)


def test_a_notebook(monkeypatch):
    write_pumps()
    monkeypatch.setenv("PATH", PATH)
    cells = [
        "import pandas as pd, shiftune\n"
        "old, new = map(pd.read_csv, ('old.csv', 'new.csv'))\ny = old.pop('label')",
        "model = shiftune.ShiftClassifier(4, steps=40, name='pumps').fit(old, y, X_target=new)\nmodel",
        "model.best_",
        "shiftune.trials('pumps')",
        "shiftune.evaluate(model.model_, 'labelled.csv')",
        "shiftune.drift(model.model_, old.eval('heat = heat + 9'))",
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    nbclient.NotebookClient(notebook).execute()
    shown = [cell.outputs[-1].data["text/html"] for cell in notebook.cells[1:]]
    assert "ShiftClassifier" in shown[0] and all("<table" in each for each in shown[1:])
