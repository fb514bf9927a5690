import sys

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from shiftune import InputError, doctor, init
from shiftune.engine.identity import identity_of
from shiftune.engine.plan import check_settings, make_plan
from shiftune.specs.spec import load_spec
from shiftune_models.data.store import ArrayStore
from shiftune_models.methods.user_code import holds_factory
from toys import OWN_NETWORK, readings, save_folders, shapes, spec_for


def plan_of(text, folder):
    (folder / "spec.yaml").write_text(text)
    return make_plan(load_spec(folder / "spec.yaml"), ArrayStore(folder / "store"))[0]


def test_two_paths_are_enough_and_the_targets_folders_are_not_told(tmp_path):
    source = save_folders(tmp_path / "old: #1", *shapes(30, 0))
    text = init(source, save_folders(tmp_path / "no", *shapes(12, 1), names=("x-ray", "y-ray", "z-ray")))
    plan = plan_of(text, tmp_path)
    assert (plan.spec.name, plan.template.model.backbone) == ("old-1-to-no", "glyphs")
    assert "30 grey images" in text
    assert "x-ray" not in text


def test_a_tables_columns_are_told_apart(tmp_path):
    for seed, name in enumerate(("old", "new")):
        frame = readings(120, seed, share=0.1).rename(columns={"label": "Fault: kind"})
        frame["part_id"], frame["note"] = range(120), [f"note {n}" for n in range(120)]
        frame["day"] = pd.date_range("2024-01-01", periods=120)
        frame.drop(columns=["Fault: kind"] * seed).to_csv(tmp_path / f"{name}.csv", sep=";", decimal=",")
    plan = plan_of(init(tmp_path / "old.csv", tmp_path / "new.csv"), tmp_path)
    data = plan.template.data
    assert (data.label_column, data.id_column, data.time_column) == ("Fault: kind", "part_id", "day")
    assert [column.name for column in plan.template.model.columns] == ["heat", "line", "load", "Speed rpm"]
    assert "sampling" in plan.space.searched()


def test_a_label_column_that_cannot_be_told_is_asked_for(tmp_path):
    readings(30, 0).rename(columns={"label": "outcome"}).to_csv(table := tmp_path / "t.csv")
    with pytest.raises(InputError, match="--label-column"):
        init(table, table)
    assert "label_column: outcome" in init(table, table, label_column="Outcome")


def test_init_guesses_only_what_is_plain(tmp_path):
    def spec(source, target):
        source.to_csv(tmp_path / "old.csv", index=False)
        target.to_csv(tmp_path / "new.csv", index=False)
        return init(tmp_path / "old.csv", tmp_path / "new.csv")

    frame = readings(40, 0).rename(columns={"heat": "heat_index"}).assign(day="2024-03-01", PartID=range(40))
    data = plan_of(spec(frame, frame), tmp_path).template.data
    assert (data.id_column, data.time_column, data.ignore_columns) == ("PartID", None, ("day",))

    frame = frame.rename(columns={"label": "target"})
    with pytest.raises(InputError, match="--label-column"):
        spec(frame, frame.drop(columns="line"))


def test_a_written_spec_has_relative_paths_and_replaces_nothing(images, teacher, tmp_path):
    init(images["target"], teacher=teacher, output=tmp_path / "spec.yaml")
    spec = load_spec(tmp_path / "spec.yaml")
    assert (spec.data.target_train, spec.model.teachers) == (images["target"], [teacher])
    assert "target_train: ../" in (tmp_path / "spec.yaml").read_text()
    with pytest.raises(InputError, match="exists"):
        init(images["source"], images["target"], output=tmp_path / "spec.yaml")


def test_a_spec_in_python_takes_data_in_memory(tables, tmp_path):
    frames = {"source": readings(300, 0), "target": readings(300, 1, True)}
    plans = [
        make_plan(load_spec({"name": "n", "data": data}), ArrayStore(tmp_path))[0]
        for data in (frames, {role: tables[role] for role in frames})
    ]
    found, expected = (identity_of(plan, plan.template.data.hashes) for plan in plans)
    assert found == expected


def test_doctor_names_the_columns_that_tell_too_much():
    source, target = readings(300, 0).assign(site="old"), readings(300, 1).assign(site="new")
    for frame in (source, target):
        frame[["heat", "Speed rpm"]] = np.random.default_rng(0).normal(size=(300, 2))
        frame["load"] += np.random.default_rng(1).normal(size=300)
        frame["repair"] = frame["label"].map({"-1": "none", "=bad": "weld"})
    checks = doctor(spec_for({"source": source, "target": target, "test": None}, steps=20)).checks
    assert [check.message.split(",")[0] for check in checks if check.name == "columns"] == [
        "'repair' alone gives the label away",
        "'site' alone tells the domains apart",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: {source: a, label_column: [x, x]}", "a different column for each"),
        ("data: {source: []}", "empty list"),
        ("data: {source: {a: b}}", "a path, or a list"),
        ("data: {}\nmodel: {weights: w.pt}", "`factory`"),
        ("data: {}\nmodel: {factory: net.py}", "my_net:build"),
        ("data: " + "[" * 5000 + "]" * 5000, "nested deeper"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "aliases"),
    ],
    ids=lambda value: value[:24],
)
def test_a_spec_past_a_limit_or_with_a_wrong_key_is_refused(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        plan_of(f"name: n\n{text}", tmp_path)


@pytest.fixture
def own_net(tmp_path, monkeypatch, own_methods):
    """A file that holds a factory and a method."""
    method = (
        "from shiftune_models import Method, register\nregister(type('Own', (Method,), {'name': 'own'}))\n"
    )
    (tmp_path / "both.py").write_text(OWN_NETWORK + method)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield "both:build"
    sys.modules.pop("both", None)


def test_a_student_may_be_a_factorys_network(own_net, images, teacher, tmp_path):
    model = plan_of(init(images["few"], teacher=teacher, factory=own_net), tmp_path).template.model
    assert (model.factory, model.teachers) == (own_net, (teacher,))


def test_one_file_may_hold_a_factory_and_a_method(own_net, images, tmp_path):
    spec = load_spec(spec_for(images, method="own", model={"factory": own_net}))
    plan = make_plan(spec, ArrayStore(tmp_path / "store"))[0]
    assert (list(plan.space.methods), plan.template.model.factory) == (["own"], own_net)
    assert [place for place in spec.code if holds_factory(place, own_net)] == [str(tmp_path / "both.py")]


def test_a_factory_that_needs_the_clusters_packages_can_be_submitted(own_net, images, tmp_path, caplog):
    (tmp_path / "both.py").write_text("import only_on_the_cluster")
    check_settings(load_spec(spec_for(images, model={"factory": own_net})))
    assert "only_on_the_cluster" in caplog.text


@pytest.mark.parametrize(("gpu", "count"), [(None, 0), (torch.device("cuda"), 2), (torch.device("mps"), 1)])
def test_only_gpus_that_can_be_used_are_counted(gpu, count, images, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr("shiftune.commands.init.find_gpu", lambda: gpu)
    text = init(images["source"], images["target"], steps=2000)
    assert f"and {count} GPUs" in text
    assert ("trials: 40" in text) == bool(count)


def test_weights_and_groups_are_written_into_the_spec_or_offered(tmp_path):
    old, new = tmp_path / "old.csv", tmp_path / "new.csv"
    frame = readings(120, 0).assign(patient=np.arange(120) // 10, trust=np.arange(120) % 7 / 2 + 1)
    frame.to_csv(old, index=False)
    frame.assign(patient=frame["patient"] + 12).drop(columns=["label", "trust"]).to_csv(new, index=False)
    config = plan_of(init(old, new, weight_column="trust"), tmp_path).template
    assert (config.data.weight_column, config.data.group_column) == ("trust", "patient")
    assert [column.name for column in config.model.columns] == ["heat", "line", "load", "Speed rpm"]
    text = init(old, old)
    assert "add `group_column: patient`" in text and yaml.safe_load(text)["data"].get("group_column") is None


def test_a_spec_is_written_again_unless_it_was_edited(tmp_path):
    table = tmp_path / "old.csv"
    readings(60, 0).to_csv(table, index=False)
    spec = tmp_path / "spec.yaml"
    assert init(table, table, output=spec) == init(table, table, output=spec) == spec.read_text()
    spec.write_text("name: mine")
    with pytest.raises(InputError, match="may hold your edits"):
        init(table, table, output=spec)
    assert spec.read_text() == "name: mine"
