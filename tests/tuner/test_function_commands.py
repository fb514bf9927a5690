"""The commands on a search of a user's own training function. No Ray runs here."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file
from typer.testing import CliRunner

import shiftune
import toys
from homes import search_here, without_ray
from shiftune.cli import app
from shiftune.tracking.reader import StoredSearch

LOOP = """
import numpy as np, torch
from torch import nn

def build(width=8):
    return nn.Sequential(nn.LazyLinear(width), nn.ReLU(), nn.Linear(width, 3))

def train(run, steps=40, scramble=False, target=None):
    print("a line of the user's")
    x, y = (torch.as_tensor(part) for part in np.load("SOURCE").values())
    x, y = x.float(), y[torch.randperm(len(y))] if scramble else y
    model = build(run.params["width"])
    model(x[:2])
    adapter = run.adapt(model, "1", target, validation=(x[:100], y[:100]), steps=steps)
    optimizer = torch.optim.Adam([*model.parameters(), *adapter.parameters()], 0.05)
    for _ in range(40):
        rows = torch.randint(100, len(x), (32,))
        loss = adapter(nn.functional.cross_entropy(model(x[rows]), y[rows]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model

def with_own_target(run):
    return train(run, target="TARGET")

def with_wrong_labels(run):
    return train(run, scramble=True)

def with_wrong_steps(run):
    return train(run, steps=400)
"""


def spec(folder, vectors, function="train", **changes):
    search = {"trials": 2, "baselines": 1, "baseline_seeds": 1, "space": {"width": {"choices": [8, 16]}}}
    return {
        "name": function,
        "function": f"commands_loop:{function}",
        "code": [str(folder / "commands_loop.py")],
        "data": {"target": vectors["target"]},
        "model": {"factory": "commands_loop:build"},
        "search": search,
    } | changes


@pytest.fixture(scope="module")
def project(vectors, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    code = LOOP.replace("SOURCE", vectors["source"]).replace("TARGET", vectors["target"])
    (folder / "commands_loop.py").write_text(code)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIFTUNE_HOME", str(folder / "home"))
        patch.setattr(sys, "path", sys.path[:])
        search_here(spec(folder, vectors)).config.save(folder / "best.yaml")
        shiftune.pull("train", folder / "pulled")
        yield folder
    sys.modules.pop("commands_loop", None)


@pytest.fixture(autouse=True)
def home(project, monkeypatch):
    monkeypatch.setenv("SHIFTUNE_HOME", str(project / "home"))


def test_train_runs_the_function_beside_its_config_and_gives_the_trials_model(project, vectors, tmp_path):
    reports = []
    trained = shiftune.train(
        project / "best.yaml", tmp_path / "model", device="cpu", on_report=reports.append
    )
    weights = [
        (folder / "weights.safetensors").read_bytes() for folder in (tmp_path / "model", project / "pulled")
    ]
    assert weights[0] == weights[1]
    assert (len(reports), reports[-1].step) == (20, 40)
    pulled = shiftune.Predictor.load(project / "pulled", "cpu", allow_factory="commands_loop:build")
    assert trained.predict(vectors["test"]).equals(pulled.predict(vectors["test"]))


def test_a_function_that_lies_elsewhere_runs_only_if_it_is_named(project, tmp_path):
    config = shutil.copy(project / "best.yaml", tmp_path)
    with pytest.raises(shiftune.InputError, match="Give its file as --code FILE"):
        shiftune.train(config, tmp_path / "model")
    trained = shiftune.train(config, code=[project / "commands_loop.py"], device="cpu", track=False)
    assert trained.classes == ("0", "1", "2")


@pytest.mark.parametrize("option", [{"steps": 80}, {"target": "other.npz"}, {"labels": "labels.csv"}])
def test_train_cannot_change_what_the_function_owns(project, option):
    with pytest.raises(shiftune.InputError, match=f"so --{next(iter(option))} cannot change them"):
        shiftune.train(project / "best.yaml", **option)


def test_doctor_checks_a_function_and_keeps_its_prints_out_of_the_json(project, vectors, tmp_path):
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec(project, vectors)))
    done = CliRunner().invoke(app, ["doctor", str(tmp_path / "spec.yaml"), "--json"], catch_exceptions=False)
    found = json.loads(done.stdout)
    results = {check["name"]: check["result"] for check in found["checks"] if check["name"] != "data"}
    assert results == dict.fromkeys(("function", "classifier", "shift"), "ok")
    assert sum(found["class_counts"].values()) == 100


def test_doctor_names_what_is_wrong_with_a_function(project, vectors, caplog, monkeypatch):
    monkeypatch.setattr("shiftune_models.functions.inspection._FURTHER_SECONDS", 0)  # as for a long function
    (fault,) = shiftune.doctor(spec(project, vectors, "with_wrong_labels")).faults
    assert "It does not learn" in fault.message
    found = shiftune.doctor(spec(project, vectors, "with_wrong_steps"))
    assert "called 40 times, and not steps=400" in caplog.text
    assert any("not steps=400" in check.message for check in found.checks if check.result == "warning")


def test_an_audit_of_the_target_itself_is_that_of_the_final_weights(project, vectors, tmp_path):
    x, y = toys.blobs(700, 5, shifted=True)  # The scoring sample is a part of these.
    np.savez(tmp_path / "target.npz", x=x)
    np.savez(tmp_path / "audit.npz", x=x, y=y)
    data = {role: str(tmp_path / f"{role}.npz") for role in ("target", "audit")}
    best = search_here(spec(project, vectors, name="audited", data=data))
    folder = shiftune.pull("audited", tmp_path / "model")
    model = sys.modules["commands_loop"].build(best.config.params["width"])
    model.load_state_dict(load_file(folder / "weights.safetensors"))
    expected = (model(torch.tensor(x).float()).argmax(1).numpy() == y).mean()
    assert best.trial.audit_accuracy == pytest.approx(expected)
    search = StoredSearch("audited")
    assert [row["step"] for row in search.curves(search.trial(0)) if "score" in row] == [40]
    assert search.trial(0).params["discriminator_width"] == 64


def test_the_report_shows_the_users_settings_and_how_to_train_again(project, tmp_path):
    page = shiftune.report("train", tmp_path / "report.html").read_text()
    assert "width=" in page
    assert "<code>shiftune best train@" in page and "(t-SNE)" in page


def test_adapt_replaces_the_specs_target_but_not_a_functions_own(project, vectors):
    with without_ray():
        best = shiftune.adapt("train", vectors["test"], trials=1, show_progress=False)
    assert (best.config.function, best.config.data.target) == ("commands_loop:train", vectors["test"])
    search_here(spec(project, vectors, "with_own_target", data={}), trials=1)
    with pytest.raises(shiftune.InputError, match="reads its own target"):
        shiftune.adapt("with_own_target", vectors["test"])


def test_no_source_can_be_left_out_of_a_function(project, vectors):
    with pytest.raises(shiftune.InputError, match="reads its own"):
        shiftune.leave_one_out(spec(project, vectors))
