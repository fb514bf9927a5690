"""`decide` leaves out the samples that a model was trained on, in whatever form they come."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import toys
from shiftune_models import Predictor, decide, train
from shiftune_models.errors import InputError

RULE = {"flag": "=bad", "catch": 0.9}


@pytest.fixture(scope="module", params=["with hashes", "with only the files' names"])
def model(request, table_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learnt") / "model"
    (table_model if request.param == "with hashes" else replace(table_model, learnt=None)).save(folder)
    return Predictor.load(folder)


def test_the_training_table_is_refused_in_any_form(model, tables, tmp_path):
    source = pd.read_csv(tables["source"])
    source.to_parquet(tmp_path / "other.parquet")
    source.to_csv(tmp_path / "other.tsv", sep="\t", index=False)
    shuffled = source.sample(frac=0.3, random_state=0)[source.columns[::-1]]
    pair = source.drop(columns="label"), source["label"]
    for data in (source, shuffled, pair, tmp_path / "other.parquet", tmp_path / "other.tsv"):
        with pytest.raises(InputError, match="was trained on"):
            decide(model, data, **RULE)


def test_among_fresh_rows_only_those_count(model, tables, tmp_path):
    source, fresh = pd.read_csv(tables["source"]), pd.read_csv(tables["test"])
    mixed = pd.concat([source[:200], fresh]).sample(frac=1, random_state=0, ignore_index=True)
    right, found = decide(model, fresh, **RULE), decide(model, mixed, **RULE)
    mixed["label"][::-1].rename_axis("id").to_csv(tmp_path / "labels.csv")
    by_id = decide(model, mixed.drop(columns="label"), labels=tmp_path / "labels.csv", **RULE)
    for each in (found, by_id):
        assert each.config.decision.labels == 150
        assert each.config.decision.threshold == pytest.approx(right.config.decision.threshold, rel=1e-4)
        assert each.expected.estimate == right.expected.estimate


@pytest.mark.parametrize("has_hashes", [True, False])
def test_target_rows_that_it_was_trained_on_are_left_out(has_hashes, table_model, tables, tmp_path):
    target = pd.read_csv(tables["target"])
    target["label"][:100].rename_axis("id").to_csv(tmp_path / "labels.csv")
    model = train(table_model.config, labels=tmp_path / "labels.csv", steps=5, device="cpu")
    if not has_hashes:  # Such a model names its label file.
        data = replace(model.config.data, target_labels=str(tmp_path / "labels.csv"))
        model = replace(model, config=replace(model.config, data=data), learnt=None)
    decided = decide(model, target, **RULE)
    assert decided.config.decision.labels == (target["label"][100:] == "=bad").sum()


@pytest.mark.parametrize("kind", ["vectors", "images", "series", "text"])
def test_every_kind_of_input_is_known_after_its_files_are_gone(kind, request, tmp_path):
    given = request.getfixturevalue(kind)
    places = {role: shutil.copy(given[role], tmp_path) for role in ("source", "target")}
    model = train(toys.drafted("source_only", places, steps=2), device="cpu")
    (tmp_path / places["source"]).unlink()
    if kind == "text":
        some = pd.read_csv(given["source"])[::-2]
    else:
        some = tuple(np.load(given["source"])[key][::-2] for key in "xy")
    rule = {"flag": model.classes[0], "catch": 0.5}
    with pytest.raises(InputError, match="was trained on"):
        decide(model, some, **rule)
    assert decide(model, given["test"], **rule).config.decision.labels == (150 if kind == "text" else 30)


def test_a_recording_is_known_when_it_is_cut_at_other_places(tmp_path):
    def recording(seed):
        heat = np.random.default_rng(seed).normal(size=1600) + np.arange(1600) // 400 % 2
        return pd.DataFrame({"heat": heat, "label": np.array(["a", "b"])[np.arange(1600) // 400 % 2]})

    places = {role: tmp_path / f"{role}.csv" for role in ("source", "target")}
    for seed, place in enumerate(places.values()):
        recording(seed).to_csv(place, index=False)
    model = train(toys.drafted("source_only", places, 2, data_keys={"window": 20}), device="cpu")
    with pytest.raises(InputError, match="was trained on"):
        decide(model, recording(0)[7:], flag="b", catch=0.5)
    assert decide(model, recording(2), flag="b", catch=0.5).config.decision.labels >= 40


@pytest.mark.parametrize("levels", [3, 12])
def test_fresh_rows_that_equal_learnt_ones_by_chance_all_count(levels, tmp_path):
    def answers(seed):
        cells = np.random.default_rng(seed).integers(0, levels, (600, 3))
        table = pd.DataFrame(np.char.add("x", cells.astype(str)), columns=["shift", "line", "tool"])
        return table.assign(label=np.where(np.arange(600) % 2, "=bad", "good"))

    places = {role: tmp_path / f"{role}.csv" for role in ("source", "target")}
    for seed, place in enumerate(places.values()):
        answers(seed).to_csv(place, index=False)
    model = train(toys.drafted("source_only", places, steps=2), device="cpu")
    for seed in range(2, 7):
        assert decide(model, answers(seed), **RULE).config.decision.labels == 300
    with pytest.raises(InputError, match="was trained on"):
        decide(model, answers(0), **RULE)
