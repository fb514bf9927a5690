import pickle
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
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


class Keeping(ShiftClassifier):
    """It searches nothing, and keeps the target that it would adapt to."""

    def fit(self, X, y, X_target=None):
        self.target_, self.classes_ = self._through_pipelines(X_target), np.unique(y)
        return self

    def score(self, X, y):
        return self.target_[0, 0]


class OwnPipeline(Pipeline):
    def fit(self, X, y, **params):
        return super().fit(X, y, **params)


def plus(amount):
    return FunctionTransformer(partial(np.add, amount))


def times(factor):
    return FunctionTransformer(partial(np.multiply, factor))


ONES = np.ones((7, 3))


@pytest.mark.parametrize("outer", [Pipeline, OwnPipeline])
def test_the_target_passes_nested_pipelines_once_and_in_order(outer):
    model = outer([("add", plus(1)), ("inner", make_pipeline(times(10), Keeping()))])
    assert (model.fit(X, Y, inner__keeping__X_target=ONES)[-1][-1].target_ == 20).all()


@pytest.mark.parametrize(("outer", "inner"), [(None, None), (["X_target"], None), (["X_target"],) * 2])
def test_routing_never_transforms_the_target_twice(outer, inner):
    last = Pipeline([("scale", times(10)), ("adapt", Keeping())], transform_input=inner)
    with sklearn.config_context(enable_metadata_routing=True):
        model = Pipeline([("add", plus(1)), ("inner", last)], transform_input=outer).fit(X, Y, X_target=ONES)
    assert (model[-1][-1].target_ == 20).all()


def test_steps_that_routing_would_take_in_the_wrong_order_are_refused():
    last = Pipeline([("scale", times(10)), ("adapt", Keeping())], transform_input=["X_target"])
    with sklearn.config_context(enable_metadata_routing=True), pytest.raises(ValueError, match="both"):
        make_pipeline(plus(1), last).fit(X, Y, X_target=ONES)


@pytest.mark.parametrize("transform_input", [None, ["new"]])
def test_a_grid_search_in_other_threads_gets_the_transformed_target(transform_input):
    with sklearn.config_context(enable_metadata_routing=True), joblib.parallel_config("threading"):
        grid = GridSearchCV(Keeping().set_fit_request(X_target="new"), {"trials": [1, 2]}, cv=2, n_jobs=2)
        Pipeline([("add", plus(1)), ("grid", grid)], transform_input=transform_input).fit(X, Y, new=ONES)
    assert grid.cv_results_["mean_test_score"].tolist() == [2, 2]
    assert (grid.best_estimator_.target_ == 2).all()
    assert (grid.best_estimator_.fit(X, Y, ONES).target_ == 1).all()


def test_a_raw_target_that_looks_scaled_passes_the_steps_too():
    target = StandardScaler().fit_transform(TARGET)
    model = make_pipeline(StandardScaler(), ShiftClassifier(**QUICK))
    model.fit(2 * StandardScaler().fit_transform(X) + 20, Y, shiftclassifier__X_target=target)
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


@pytest.mark.parametrize(
    ("names", "are_kept"), [(["None", "Crack"], True), (["NA", "1", "2"], False), (["Crack", "crack"], False)]
)
def test_a_decision_names_classes_as_y_does(names, are_kept):
    codes = np.arange(120) % len(names)
    x = np.random.default_rng(0).normal(size=(120, 2)) + codes[:, None]
    rule = {"decision": {"flag": names[0], "threshold": 0.1}}
    model = ShiftClassifier(trials=1, method="linear", spec=rule).fit(x, np.array(names)[codes], X_target=x)
    chance = model.predict_proba(x)[:, list(model.classes_).index(names[0])]
    assert np.array_equal(model.predict(x) == names[0], chance >= 0.1)
    assert (set(model.model_.classes) == set(names)) == are_kept
