import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.inspection import permutation_importance
from typer.testing import CliRunner

import label_toys
import toys
from shiftune import cli
from shiftune_models import InputError, Predictor, drift, explain, train
from shiftune_models.inputs.images import folders
from shiftune_models.tasks.segmentation.task import Segmentation


def planted(count, seed, shifted=False, share=0.5):
    """`heat` and `load` tell a little. `batch code` gives the source's labels away, and no others."""
    random = np.random.default_rng(seed)
    is_bad = random.random(count) < share
    frame = pd.DataFrame({"heat": is_bad + random.normal(size=count), "noise": random.normal(size=count)})
    frame["load"] = 0.5 * is_bad + random.normal(size=count)
    frame["line"] = random.choice(["North", "south", "猫"], count)
    frame["batch code"] = random.normal(0.5, 0.3, count) if shifted else is_bad + random.normal(0, 0.1, count)
    return frame.round(3).assign(label=np.where(is_bad, "bad", "good"))


def fitted(method, places, **options):
    return train(toys.drafted(method, places, **options), device="cpu")


def without_source(model):
    return replace(model, config=replace(model.config, data=replace(model.config.data, source="/gone")))


def by_name(result, key="importance"):
    return {column["name"]: column[key] for column in result.columns}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return toys.write_tables(tmp_path_factory.mktemp("planted"), 500, make=planted)


@pytest.fixture(scope="module")
def model(files):
    return fitted("source_only", files, steps=150)


def test_the_command_names_a_planted_column_first(model, files, tmp_path, monkeypatch):
    monkeypatch.setattr(cli.production, "keep_freed_memory", lambda: None)  # It cannot be undone.
    model.save(tmp_path / "model")
    command = ["explain", str(tmp_path / "model"), files["test"]]
    printed = CliRunner().invoke(cli.app, command).stdout
    assert printed.startswith("The model relies on what has moved: batch code.")
    found = json.loads(CliRunner().invoke(cli.app, [*command, "--json"]).stdout)
    assert (found["moved"], found["reference"], found["count"]) == (["batch code"], files["source"], 500)
    first, *others = found["columns"]
    assert first["name"] == "batch code" and first["shift"] > 0.2 and first["drift"] == 0
    assert {x["name"]: x["shift"] for x in others} == dict.fromkeys(["heat", "noise", "load", "line"], 0)


def test_importances_are_scikit_learns_on_the_users_own_columns(model, files):
    rows = pd.read_csv(files["test"]).drop(columns="label")
    before = model.probabilities(rows)

    class Fitted(BaseEstimator):
        def fit(self): ...

    def nearness(_, shuffled, labels):
        return -np.abs(model.probabilities(shuffled) - before).max(axis=1).mean()

    theirs = permutation_importance(Fitted(), rows, None, scoring=nearness, n_repeats=3, random_state=0)
    expected = dict(zip(rows, theirs.importances_mean, strict=True))
    # Both sides are means over random draws.
    assert by_name(explain(without_source(model), rows)) == pytest.approx(expected, rel=0.1, abs=0.005)


def test_both_shifts_are_those_of_drift(model, files):
    rows = planted(300, 5, shifted=True).eval("noise = noise + 2")
    result = explain(model, rows)
    for key, reference in (("drift", None), ("shift", files["source"])):
        changes = drift(model, rows, reference=reference).changes
        assert {x: y for x, y in by_name(result, key).items() if y} == {x.name: x.size for x in changes}
    assert by_name(result, "drift")["noise"] > 0.5


@pytest.mark.parametrize("value", [0.5, np.nan])
def test_a_stuck_column_is_not_said_to_be_unimportant(value, model):
    rows = planted(200, 5, shifted=True).assign(**{"batch code": value})
    assert explain(model, rows).moved[0] == "batch code"
    alone = explain(without_source(model), rows)
    assert by_name(alone)["batch code"] is None and by_name(alone, "shift")["heat"] is None
    assert alone.reference is None and "--reference" in str(alone)


def test_the_model_reads_a_bounded_sample_of_large_data(model, monkeypatch):
    counts, infer = [], Predictor.infer
    monkeypatch.setattr(Predictor, "infer", lambda self, rows: counts.append(len(rows)) or infer(self, rows))
    assert explain(model, planted(20_000, 5, shifted=True)).count == 20_000
    assert counts == [1000] * 6


def test_a_linear_regressions_importances_follow_from_its_slopes(amounts):
    model = fitted("linear", amounts)
    x, y = (np.load(amounts["source"])[key] for key in "xy")
    slopes = np.linalg.lstsq(np.c_[x, np.ones(len(x))], model.predict(x)["value"], rcond=None)[0][:4]
    # Two draws of a normal variable differ by 2 / sqrt(pi) deviations on average.
    expected = np.abs(slopes) * x.std(axis=0) * 2 / np.pi**0.5 / y.std()
    found = by_name(explain(model, x))
    assert [found[str(n)] for n in range(4)] == pytest.approx(expected, rel=0.08, abs=0.002)


def test_several_labels_rely_on_their_own_sensors(tmp_path):
    places = label_toys.write_faults(tmp_path)
    for place in places.values():
        pd.read_csv(place).assign(noise=np.random.default_rng(9).normal(size=300)).to_csv(place, index=False)
    model = fitted("linear", places, data_keys={"task": "multilabel"})
    *sensors, last = explain(model, places["target"]).columns
    assert last["name"] == "noise" and all(x["importance"] > 2 * last["importance"] for x in sensors)


def test_the_channel_that_holds_the_class_comes_first(series):
    first, second, _ = explain(fitted("linear", series), series["test"]).columns
    assert first["name"] == "channel 0" and first["importance"] > 5 * second["importance"]
    assert first["shift"] > 0.5


@pytest.mark.parametrize("has_columns", [False, True])
def test_the_words_behind_each_class_are_praise_and_blame(has_columns, tmp_path):
    def make(count, seed, *more):
        noise = {"price": np.random.default_rng(seed + 9).normal(size=count)} if has_columns else {}
        return toys.reviews(count, seed, *more).assign(**noise)

    places = toys.write_tables(tmp_path, 200, make=make)
    result = explain(fitted("tfidf", places, choices={"backbone": "tfidf"}), places["test"])
    expected = dict.fromkeys(toys.PRAISE, "good") | dict.fromkeys(toys.BLAME, "bad")
    assert {x.word: x.answer for x in result.words[:8]} == expected
    first = result.words[0]
    held = [pd.read_csv(places[x])["review"].str.contains(first.word).mean() for x in ("test", "source")]
    assert [first.share, first.reference_share] == pytest.approx(held)
    assert list(by_name(result)) == ["the words used", "price"] * has_columns
    assert "Moved: the words used" in str(result)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_photos_are_shown_the_nearest_of_the_source(is_frozen, photos, tiny_resnet, monkeypatch):
    choices = {"backbone": tiny_resnet, "frozen": True} if is_frozen else {}
    model = fitted("source_only", photos, choices=choices)
    pairs = explain(model, photos["test"]).to_frame()
    assert len(pairs) == 3 * 30 and (pairs["id"].str.split("/").str[0] == pairs["label"]).all()
    with pytest.raises(InputError, match="--reference"):
        explain(without_source(model), photos["test"])

    decoded, read = [], folders.read_pixels
    monkeypatch.setattr(folders, "read_pixels", lambda *given: decoded.append(given) or read(*given))
    monkeypatch.setattr("shiftune_models.inference.explaining._PICTURES", 4)
    own = explain(without_source(model), photos["test"], reference=photos["test"]).to_frame()
    assert len(decoded) == 4 + 30
    assert not is_frozen or (own["id"] == own["near"])[::3].all()


def test_masks_a_functions_model_and_a_few_rows_are_refused(model):
    own = replace(model.config, model=replace(model.config.model, kind="tensors"))
    with pytest.raises(InputError, match="does not know the parts"):
        explain(replace(model, config=own), planted(20, 0))
    with pytest.raises(InputError, match="no measure for segmentation"):
        explain(replace(model, task=Segmentation(("background", "crack"))), planted(20, 0))
    with pytest.raises(InputError, match="The input has 3 samples"):
        explain(model, planted(3, 0))
