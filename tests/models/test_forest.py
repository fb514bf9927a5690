"""Extra trees as arrays give what scikit-learn's own trees give, in NumPy and in ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from shiftune_models.arrays import arrays_in
from shiftune_models.inference.simple_model import stored_head
from shiftune_models.io.onnx_nodes import Nodes
from shiftune_models.training.simple import heads
from shiftune_models.training.simple.heads import Rows, fit_forest


def rows_for(classes, count=300):
    """Return weighted rows. Of three or more classes, the second has no row."""
    random = np.random.default_rng(0)
    seen = random.normal(size=(count, 5)).round(1).astype(np.float32)
    values = seen[:, 0] + seen[:, 1] * seen[:, 2]
    labels = {1: values.round(), 2: (values > 0) * 1, 4: np.array([0, 2, 3])[np.digitize(values, [-1, 1])]}
    return Rows(seen, labels[classes], random.uniform(0.5, 2, count))


NEW = np.random.default_rng(1).normal(size=(1100, 5)).astype(np.float32)


@pytest.mark.parametrize("leaf", [1, 5])
def test_votes_are_those_of_scikit_learns_trees(leaf):
    rows, random = rows_for(4), np.random.RandomState(3)
    trees = [ExtraTreeClassifier(min_samples_leaf=leaf, random_state=random) for _ in range(7)]
    votes = np.mean([x.fit(rows.seen, rows.labels, rows.weights).predict_proba(NEW) for x in trees], axis=0)
    found = np.exp(fit_forest(rows, 4, seed=3, trees=7, leaf=leaf).logits(NEW)) - 1e-3
    assert found == pytest.approx(np.insert(votes, 1, 0, axis=1), abs=1e-6)


def test_values_are_those_of_scikit_learns_trees():
    rows, random = rows_for(1), np.random.RandomState(3)
    trees = [
        ExtraTreeRegressor(random_state=random).fit(rows.seen, rows.labels, rows.weights) for _ in range(7)
    ]
    found = fit_forest(rows, 1, seed=3, trees=7).logits(NEW)
    assert found[:, -1] == pytest.approx(np.mean([tree.predict(NEW) for tree in trees], axis=0), abs=1e-6)


@pytest.mark.parametrize("classes", [1, 4])
def test_a_rows_answer_is_the_same_alone_and_among_many_and_predicting_stores_nothing(classes):
    head = fit_forest(rows_for(classes), classes, seed=0, trees=21)
    stored, many = arrays_in({"head": head}).keys(), np.tile(NEW, (5, 1))
    alone = np.concatenate([head.logits(row[None]) for row in many[::100]])
    assert head.logits(many)[::100] == pytest.approx(alone, abs=1e-12)
    assert arrays_in({"head": head}).keys() == stored


@pytest.mark.parametrize("classes", [1, 2, 4])
@pytest.mark.parametrize("count", [1, 300])
def test_onnx_agrees_with_the_stored_arrays(classes, count):
    head = stored_head(**vars(fit_forest(rows_for(classes, count), classes, seed=0, trees=5, leaf=2)))
    nodes = Nodes("forest")
    nodes.add("Identity", head.to_onnx(nodes, "x"), output="probabilities")
    session = onnxruntime.InferenceSession(nodes.as_model("x", 5).SerializeToString())
    on_thresholds = np.repeat(head.thresholds[:200, None], 5, axis=1)
    samples = np.concatenate([NEW, on_thresholds])
    assert session.run(None, {"x": samples})[0] == pytest.approx(head.logits(samples), abs=1e-4)


def test_many_rows_give_trees_of_bounded_size_that_heed_the_weights(monkeypatch):
    monkeypatch.setattr(heads, "_MOST_ROWS_A_TREE", 100)
    labels = np.arange(2000) % 2
    noise = np.random.default_rng(0).normal(size=(2000, 5))
    head = fit_forest(Rows(noise, labels, np.where(labels, 9.0, 1.0)), 2, seed=0, trees=40)
    assert len(head.columns) < 40 * 200
    assert np.exp(head.logits(NEW))[:, 1].mean() == pytest.approx(0.9, abs=0.03)
