import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import toys
from shiftune import ShiftClassifier, ShiftRegressor, drift

QUICK = {"trials": 1, "method": "linear", "spec": {"search": {"baselines": 0}}}


@parametrize_with_checks([ShiftClassifier(), ShiftRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def shifted(seed, offset):
    """In thousands, so that scaled and unscaled columns are far apart."""
    labels = np.arange(200) % 2
    return 1000 * (
        np.random.default_rng(seed).normal(size=(200, 3)) + 3 * labels[:, None] + 20 + offset
    ), labels


(X, Y), (TARGET, TRUTH) = shifted(0, 0), shifted(1, 4)


def test_the_default_search_adapts_and_leaves_nothing_behind(home):
    assert ShiftClassifier().fit(X, Y).score(TARGET, TRUTH) < 0.6
    model = ShiftClassifier(trials=6, steps=40).fit(X, Y, X_target=TARGET)
    assert model.score(TARGET, TRUTH) > 0.95
    assert model.trials_.loc[model.best_.trial.number, "method"] == model.best_.trial.method
    assert model.best_.verdict == "helped" and "helped" in model.best_._repr_html_()
    assert drift(model.model_, X).shifted
    assert np.array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(TARGET), model.predict_proba(TARGET)
    )
    assert not home.exists()


@pytest.mark.parametrize("is_scaled", [False, True])
def test_the_target_passes_a_pipelines_steps_once(is_scaled):
    target = StandardScaler().fit(X).transform(TARGET) if is_scaled else TARGET
    inner = make_pipeline(ShiftClassifier(**QUICK))
    model = make_pipeline(StandardScaler(), inner).fit(X, Y, pipeline__shiftclassifier__X_target=target)
    assert model.score(TARGET, TRUTH) > 0.95


def test_a_target_on_another_scale_passes_them_too():
    source, target = ((x - x.mean(0)) / x.std(0) for x in (X, TARGET))
    model = make_pipeline(StandardScaler(), ShiftClassifier(**QUICK))
    model.fit(2 * source + 2, Y, shiftclassifier__X_target=target)
    assert model.score(target, TRUTH) > 0.95


def test_a_step_that_wraps_the_estimator():
    model = make_pipeline(StandardScaler(), TransformedTargetRegressor(ShiftRegressor(**QUICK)))
    model.fit(X, Y, transformedtargetregressor__X_target=TARGET)
    assert model.score(TARGET, TRUTH) > 0.7


def test_with_metadata_routing():
    steps = [("scale", StandardScaler()), ("adapt", ShiftClassifier(**QUICK))]
    with sklearn.config_context(enable_metadata_routing=True):
        model = Pipeline(steps, transform_input=["X_target"]).fit(X, Y, X_target=TARGET)
    assert model.score(TARGET, TRUTH) > 0.95
    assert cross_val_score(ShiftClassifier(**QUICK), X, Y, cv=2, params={"X_target": X[:150]}).min() > 0.9


@pytest.mark.parametrize("names", [(10, 9), ("None", "Some"), ("a", "A"), (True, False), ("=x", "-1")])
def test_a_table_and_any_labels(names):
    old, new = toys.readings(200, 0), toys.readings(200, 1, shifted=True).set_axis(range(500, 300, -1))
    y, truth = (np.where(x.pop("label") == "=bad", *names) for x in (old, new))
    old, new = (x.rename(columns={"line": "Label"}) for x in (old, new))
    model = ShiftClassifier(**QUICK).fit(old, y, X_target=new)
    assert model.score(new, truth) > 0.9
    assert np.array_equal(model.classes_[model.predict_proba(new).argmax(1)], model.predict(new))


def test_a_row_of_gaps_gets_its_prediction():
    frame = pd.DataFrame(X, columns=[*"abc"]).mask(np.arange(200)[:, None] == [7, 7, 7])
    model = ShiftClassifier().fit(frame, Y)
    assert len(model.predict(frame)) == 200


def test_texts():
    old, new = toys.reviews(200, 0), toys.reviews(100, 1)
    text = next(name for name in old if old[name].str.len().mean() > 15)
    model = ShiftClassifier(spec={"model": {"backbone": "tfidf"}}).fit(old[text].tolist(), old["label"])
    assert model.score(new[text].tolist(), new["label"]) > 0.8


def test_a_regressors_intervals():
    (x, y), (target, truth) = toys.amounts(400, 0), toys.amounts(400, 1)
    model = ShiftRegressor(trials=4, steps=40, metric="mae").fit(x, y, X_target=target)
    low, high = model.predict_interval(target).T
    assert model.score(target, truth) > 0.7 and ((low <= truth) & (truth <= high)).mean() > 0.8
