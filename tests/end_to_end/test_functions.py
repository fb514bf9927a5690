"""Searching a user's own training function."""

import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import shiftune
import toys
from homes import search_here, searched_here
from shiftune import InputError
from shiftune.commands.search import EXECUTOR
from shiftune.engine.executor import InProcess
from shiftune.engine.plan import make_plan
from shiftune.specs.spec import load_spec
from shiftune_models import Run
from shiftune_models.data.store import ArrayStore

LOOP = """
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def build():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3))


def train(run):
    source, target = np.load("source.npz"), np.load("target.npz")
    x, y = torch.tensor(source["x"]), torch.tensor(source["y"])
    loader = DataLoader(TensorDataset(x[120:], y[120:]), batch_size=24, shuffle=True)
    epochs = run.params["epochs"]
    model = build().to(run.device)
    new_site = TensorDataset(torch.tensor(target["x"]))
    held_out = TensorDataset(x[:120], y[:120])
    adapter = run.adapt(model, layer="2", target=new_site, validation=held_out, steps=epochs * len(loader))
    optimizer = torch.optim.AdamW([*model.parameters(), *adapter.parameters()], lr=run.params["lr"])
    for _ in range(epochs):
        for inputs, labels in loader:
            loss = adapter(nn.functional.cross_entropy(model(inputs), labels))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    (run.folder / "note.txt").write_text("done")
    return model
"""
SPACE = {"lr": {"low": 0.01, "high": 0.1, "log": True}, "epochs": {"choices": [3, 4]}}
NUMBERS = {
    "16, 3": "16, 1",
    'torch.tensor(source["y"])': '1000 + 50 * torch.tensor(source["x"][:, :2]).sum(1)',
    "cross_entropy(model(inputs), labels)": "mse_loss(model(inputs)[:, 0], labels)",
    "model = build().to(run.device)": "model = build()\n    model[4].bias.data.fill_(1000)",
}


@pytest.fixture
def spec_of(tmp_path, monkeypatch):
    """Write the loop with some of its text replaced, and give its spec."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    toys.save("source.npz", *toys.blobs(600, 0))
    toys.save("target.npz", *toys.blobs(300, 1, shifted=True))

    def write(changes=None, space=None, search=None, **keys):
        code = LOOP
        for old, new in (changes or {}).items():
            assert old in code
            code = code.replace(old, new)
        (tmp_path / "my_loop.py").write_text(code)
        sys.modules.pop("my_loop", None)
        budget = {"trials": 2, "baselines": 1, "baseline_seeds": 1, "concurrency": 1} | (search or {})
        budget["space"] = SPACE | (space or {})
        return {
            "name": "own",
            "function": "my_loop:train",
            "search": budget,
            "resources": {"gpus_per_trial": 0},
        } | keys

    return write


def plan_of(spec, folder):
    return make_plan(load_spec(spec), ArrayStore(folder / "store"))[0]


@pytest.mark.parametrize("where", ["in process", "on Ray"])
def test_the_winner_is_one_run_that_production_repeats(where, spec_of, request, home):
    spec = spec_of(data={"audit": "target.npz"}, search={"trials": 4, "baselines": 2})
    if where == "on Ray":
        request.getfixturevalue("cluster")
    best, records = (toys.searched if where == "on Ray" else searched_here)(spec)
    assert [x.method for x in records if not x.is_baseline] == ["dann", "cdan", "mcc", "dann"]
    assert "failed" not in {x.state for x in records}
    first, *baselines = records[:3]
    assert [first.params[name] for name in ("alpha_max", "lambda_mcc", "lr", "epochs")] == [0.3, 1, 0.0316, 3]
    assert baselines[0].params == {"lr": 0.0316, "epochs": 3} != baselines[1].params
    assert best.trial.state == "complete" and best.trial.audit_accuracy > 0.8
    assert next(home.rglob("run/note.txt")).read_text() == "done"

    best.config.save("best.yaml")
    model = sys.modules["my_loop"].train(Run.load("best.yaml", device="cpu")).eval()
    pulled = safetensors.torch.load_file(shiftune.pull("own", "model") / "weights.safetensors")
    torch.testing.assert_close(pulled, dict(model.state_dict()), rtol=0, atol=0)
    with np.load("target.npz") as target:
        found = model(torch.tensor(target["x"])).argmax(1).numpy()
        assert (found == target["y"]).mean() == pytest.approx(best.trial.audit_accuracy)


def test_target_labels_steer_nothing_unless_they_are_given_for_that(spec_of, caplog):
    with_labels = {
        'TensorDataset(torch.tensor(target["x"]))': "TensorDataset(*map(torch.tensor, target.values()))"
    }
    x, y = toys.blobs(300, 1, shifted=True)
    found = []
    for name, labels in (("honest", y), ("wrong", (y + 1) % 3)):
        toys.save("target.npz", x, labels)
        found.append(searched_here(spec_of(with_labels, name=name, data={"audit": "target.npz"}))[1])
    assert [(x.params, x.score) for x in found[0]] == [(x.params, x.score) for x in found[1]]
    assert found[1][0].audit_accuracy < 0.2 and "dropped unread" in caplog.text
    best = search_here(spec_of(name="given", data={"target_validation": "target.npz"}))
    assert best.trial.score < 0.3 and best.estimate.labels == 300


def test_a_loss_in_the_users_own_units_stalls_only_if_nothing_is_learnt(spec_of):
    search = {"trials": 1, "baselines": 0, "stopping": {"warmup_steps": 10}}
    best = search_here(spec_of(NUMBERS, {"lr": 1.0, "epochs": 8}, search))
    assert (best.config.data.task, best.trial.state, best.trial.params["lambda_mcc"]) == (
        "regression",
        "complete",
        0,
    )
    with pytest.raises(shiftune.ShiftuneError):
        search_here(spec_of(NUMBERS, {"lr": 0.0, "epochs": 8}, search, name="stuck"))
    (stuck,) = shiftune.trials("stuck")
    assert stuck.state == "stalled" and "it began at" in stuck.reason and stuck.steps <= 80


def test_it_goes_on_after_an_interruption_but_not_with_other_code(spec_of):
    stop = 'if run.config.method == "cdan" and Path("stop").exists():\n        raise KeyboardInterrupt'
    stoppable = {
        "return model": f"{stop}\n    return model",
        "import torch\n": "import torch\nfrom pathlib import Path\n",
    }
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        search_here(spec_of(stoppable))
    Path("stop").unlink()
    search_here(spec_of(stoppable | {"def build():": "# A comment changes nothing.\ndef build():"}))
    *_, interrupted, again = records = shiftune.trials("own")
    assert [x.state for x in records] == ["complete", "complete", "interrupted", "complete"]
    assert (again.method, again.params) == (interrupted.method, interrupted.params)
    with pytest.raises(InputError, match="the content of the code has changed"):
        search_here(spec_of({"Dropout(0.1)": "Dropout(0.2)"}))


def test_an_error_that_only_trials_meet_ends_the_search_with_its_traceback(spec_of, monkeypatch):
    monkeypatch.setattr("shiftune_models.functions.inspection._FURTHER_SECONDS", 0)  # as for a long loop
    token = EXECUTOR.set(InProcess)  # The tests' own executor lets no trial fail.
    try:
        with pytest.raises(InputError, match=r"(?s)Every trial fails.*my_loop\.py.*KeyError: 'late'"):
            shiftune.search(
                spec_of({"return model": "return {}['late']"}, search={"trials": 9}), show_progress=False
            )
    finally:
        EXECUTOR.reset(token)
    assert [x.state for x in shiftune.trials("own")] == ["failed"] * 3
    with pytest.raises(InputError, match=r"more than steps=30 times.*shiftune delete short"):
        search_here(spec_of({"steps=epochs * len(loader)": "steps=30"}, name="short"))


def test_a_setting_may_share_its_name_with_one_of_a_method_that_is_not_searched(spec_of, tmp_path):
    spec = spec_of(
        {"epochs = run": 'run.params["warmup"]\n    epochs = run'}, {"warmup": {"low": 10, "high": 100}}
    )
    assert [x.params["warmup"] for x in plan_of(spec, tmp_path).space.baselines(30)][:3] == [55, 25, 85]


def test_every_trial_has_to_be_scored_on_the_same_samples(spec_of, tmp_path, caplog):
    held_out = "held_out = TensorDataset(x[:120], y[:120])"
    split = "held_out = torch.utils.data.random_split(TensorDataset(x, y), [120, 480])[0]"
    plan = plan_of(spec_of({held_out: split}, search={"baseline_seeds": 3}), tmp_path)
    assert plan.spec.search.baseline_seeds == 1 and "changes with the run's seed" in caplog.text
    with pytest.raises(InputError, match="differs from run to run"):  # as when a setting sizes the model
        plan_of(spec_of({held_out: f"torch.rand(epochs)\n    {split}"}), tmp_path)
    with pytest.raises(InputError, match="differs from run to run"):  # which the inspection cannot see
        search_here(spec_of({held_out: f"torch.rand(len(run.config.method))\n    {split}"}))
    scaled = {'torch.tensor(target["x"])': 'torch.tensor(target["x"]) * (1 + epochs / 100)'}
    assert not plan_of(spec_of(scaled), tmp_path).inspection.follows_seed


def test_a_loop_that_ends_before_its_steps_is_named_once(spec_of, caplog):
    best = search_here(spec_of({"steps=epochs * len(loader)": "steps=epochs * len(loader) + 9"}))
    assert best.trial.state == "complete" and caplog.text.count("A trial called the adapter 60 times") == 1


def test_only_what_the_loop_offers_is_searched(spec_of, tmp_path, caplog):
    plain = plan_of(spec_of({"nn.BatchNorm1d(16)": "nn.Identity()"}), tmp_path).space
    assert not {"batch_norm", "lambda_self_training"} & set(plain.searched())
    assert {"alpha_max", "alpha_schedule", "lambda_domain", "lambda_mcc", "lr", "epochs"} <= set(
        plain.searched()
    )
    offering = {'layer="2"': 'layer="2", augment=lambda x: x + 0.1, decoder=nn.Linear(16, 8)'}
    rich = plan_of(spec_of(offering), tmp_path).space
    assert {"batch_norm", "lambda_self_training"} <= set(rich.searched()) and "dsn" in rich.methods
    assert plan_of(spec_of(method=["dsn", "jan"]), tmp_path).space.methods == ("jan",)
    assert "dsn needs the loop's decoder, so it is not searched" in caplog.text


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        ({'layer="2"': 'layer="body"'}, {}, "body"),
        ({", *adapter.parameters()": ""}, {}, "in no optimiser"),
        ({"loss = adapter(": "loss = ("}, {}, "never passes through the adapter"),
        ({"steps=epochs * len(loader)": "steps=epochs"}, {}, "more than steps=3 times"),
        ({"validation=held_out, ": ""}, {}, "validation="),
        ({"16, 3": "16, 2", "x[120:], y[120:]": "x[120:], y[120:] % 2"}, {}, "labels 2, but the model's"),
        (
            {"epochs = run": "epochs = 1 // 0 or run"},
            {},
            r'(?s)my_loop\.py", line 16, in train.*ZeroDivisionError',
        ),
        ({"import torch\n": "import absent\n"}, {}, r"(?s)line 3.*No module named 'absent'"),
        ({"def train": "def fit"}, {}, "has no function train"),
        ({}, {"function": "absent:train"}, "There is no module absent"),
        ({}, {"space": {"momentum": 0.9}}, r"never reads run\.params\['momentum'\]"),
        ({}, {"space": {"alpha_mx": 1}}, "Did you mean 'alpha_max'"),
        ({}, {"space": {"epochs": {"choices": [1, "two"]}}}, "choices of one type"),
        ({}, {"space": {"epochs": [1, 2]}}, "bare list"),
        ({}, {"method": "trees"}, "cannot run in a training function"),
        ({}, {"method": "dsn"}, "needs the loop's decoder"),
        ({}, {"train": {"steps": 5}}, r"`train\.steps` does nothing"),
    ],
)
def test_a_mistake_is_named_before_any_trial(changes, keys, message, spec_of, tmp_path):
    with pytest.raises(InputError, match=message):
        plan_of(spec_of(changes, **keys), tmp_path)
