import numpy as np
import pandas as pd
import pytest

from shiftune import InputError, doctor, init
from shiftune.engine.identity import identity_of
from shiftune.engine.plan import make_plan
from shiftune.specs.spec import load_spec
from shiftune_models.data.store import ArrayStore
from toys import readings, save_folders, shapes, spec_for


def plan_of(text, folder):
    (folder / "spec.yaml").write_text(text)
    return make_plan(load_spec(folder / "spec.yaml"), ArrayStore(folder / "store"))[0]


def test_two_paths_are_enough_and_the_targets_folders_are_not_told(tmp_path):
    source = save_folders(tmp_path / "old: #1", *shapes(30, 0))
    text = init(source, save_folders(tmp_path / "no", *shapes(12, 1), names=("x-ray", "y-ray", "z-ray")))
    plan = plan_of(text, tmp_path)
    assert (plan.spec.name, plan.template.model.backbone) == ("old-1-to-no", "digits")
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
    found, expected = (
        identity_of(make_plan(load_spec({"name": "n", "data": data}), ArrayStore(tmp_path))[0])
        for data in (frames, {role: tables[role] for role in frames})
    )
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
        ("data: {source: a, label_column: [x, y]}", "multiple labels"),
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
