"""What the estimators take besides plain arrays and tables: long tables, gaps among texts, and weights."""

import pickle

import numpy as np
import pandas as pd
import pytest

import toys
from shiftune import ShiftClassifier, ShiftRegressor


def quick(kind=ShiftClassifier, **data):
    return kind(trials=1, method="linear", spec={"search": {"baselines": 0}, "data": data})


def shaft(rate, seed):
    """It turns at 3 or 9 Hz, and changes every 1.28 seconds."""
    time = np.arange(round(20.48 * rate)) / rate
    is_fast = (time + 1e-9) // 1.28 % 2 == 1
    noise = np.random.default_rng(seed).normal(0, 0.1, len(time))
    table = pd.DataFrame({"time": time, "shake": np.sin(2 * np.pi * np.where(is_fast, 9, 3) * time) + noise})
    return table, pd.Series(np.where(is_fast, "fast", "slow"))


def test_each_row_of_a_long_table_gets_its_windows_class_in_any_order_and_at_any_rate():
    (old, labels), (new, truth) = shaft(100, 0), shaft(50, 1)
    model = pickle.loads(pickle.dumps(quick(window=32).fit(old, labels, X_target=new)))
    assert model.score(new, truth) == model.score(old, labels) == 1
    shuffled, found = new.sample(frac=1, random_state=0), model.predict_proba(new)
    assert np.array_equal(model.predict_proba(shuffled), found[shuffled.index])
    assert np.allclose(found[15::16], model.model_.probabilities(new))
    with_a_stub = pd.concat([new[:64], new[200:212]])
    assert model.predict(with_a_stub).tolist() == truth[with_a_stub.index].tolist()


def test_a_long_table_may_have_moments_without_a_label_and_a_class_too_brief_for_a_window():
    (old, labels), (new, truth) = shaft(100, 0), shaft(100, 1)
    labels = labels.mask(labels.index % 100 < 10).mask(labels.index == 50, "bump")
    model = quick(window=32).fit(old, labels, X_target=new)
    assert model.classes_.tolist() == ["bump", "fast", "slow"] and model.score(new, truth) == 1
    assert np.allclose(model.predict_proba(new)[0], [0, 0, 1], atol=0.1)


@pytest.mark.parametrize("form", ["index", "array"])
def test_a_long_table_may_have_its_time_in_the_index_or_be_an_array(form):
    def given(table):
        if form == "array":
            return table[["shake"]].to_numpy()
        return table[["shake"]].set_axis(pd.to_datetime(table["time"].to_numpy(), unit="s"))

    (old, labels), (new, truth) = shaft(100, 0), shaft(100 if form == "array" else 200, 1)
    assert quick(window=32).fit(given(old), labels).score(given(new), truth) > 0.99


def test_a_rows_value_comes_from_the_window_that_ends_on_it():
    random = np.random.default_rng(0)
    old, new = (
        pd.DataFrame({"ms": 10 * np.arange(1600), "heat": random.normal(size=1600)}) for _ in range(2)
    )
    labels, truth = (x["heat"].rolling(8, min_periods=1).mean() for x in (old, new))
    model = quick(ShiftRegressor, window=8, stride=2).fit(old, labels, X_target=new)
    assert model.score(new, truth) > 0.8 and model.predict_interval(new).shape == (1600, 2)
    assert np.allclose(model.predict(new)[7::2], model.model_.predict(new)["value"], atol=1e-5)


@pytest.mark.parametrize("form", [list, pd.Series, lambda texts: np.array(texts, object)])
def test_a_gap_among_texts_is_an_empty_text(form):
    old, new = toys.reviews(200, 0), toys.reviews(100, 1)
    texts, others = [None, *old["review"][1:-1], np.nan], [np.nan, *new["review"][1:]]
    model = ShiftClassifier(spec={"model": {"backbone": "tfidf"}}).fit(form(texts), old["label"])
    assert model.score(form(others), new["label"]) > 0.9


@pytest.mark.parametrize("form", [np.asarray, lambda x: pd.DataFrame(x, columns=["a", "sample_weight"])])
def test_rows_count_by_their_weight(form):
    """Most labels are the wrong way round, but weigh little."""
    x = np.random.default_rng(0).normal(size=(400, 2))
    is_wrong = np.arange(400) % 4 > 0
    y = (x[:, 1] > 0) ^ is_wrong
    assert ShiftClassifier().fit(form(x), y).score(form(x), x[:, 1] > 0) < 0.3
    model = ShiftClassifier().fit(form(x), y, sample_weight=np.where(is_wrong, 0.02, 1))
    assert model.score(form(x), x[:, 1] > 0) > 0.9


def test_a_code_or_a_class_without_weight_is_no_class():
    x, y = toys.blobs(120, 0)
    y[:9] = -9999
    assert ShiftClassifier().fit(x, y).classes_.tolist() == [0, 1, 2]
    model = ShiftClassifier().fit(x, y, sample_weight=y != 2)
    assert model.classes_.tolist() == [0, 1] and model.predict_proba(x).shape == (120, 2)


def test_a_feature_that_counts_up_is_kept():
    X = pd.DataFrame({"f": np.arange(100), "id": np.arange(100), "g": np.arange(100) % 7})
    model = ShiftClassifier(trials=2).fit(X, X["f"] > 50)
    assert [column.name for column in model.model_.config.model.columns] == ["f", "g"]
