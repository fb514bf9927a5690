"""data.weight_column: how much each labelled row counts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import toys
from shiftune_models import InputError, evaluate, train
from shiftune_models.configuration.config import DataConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.opening import open_domains
from shiftune_models.tasks.classification.rules import lower_bound
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.tasks.regression.task import Regression
from shiftune_models.training.preparation import prepare_data
from shiftune_models.training.sources import row_weights

KEYS = {"weight_column": "trust"}


def pumps(count, seed, gap=4.0):
    random = np.random.default_rng(seed)
    is_faulty = np.arange(count) % 2
    table = pd.DataFrame(
        {"heat": gap * is_faulty + random.normal(size=count), "load": random.normal(size=count)}
    )
    return table.assign(label=np.where(is_faulty, "faulty", "sound"))


def mostly_wrong(table):
    """Two thirds of the rows have the other label, and little weight."""
    is_wrong = np.arange(len(table)) % 3 > 0
    labels = table["label"].mask(is_wrong, table["label"].map({"faulty": "sound", "sound": "faulty"}))
    return table.assign(label=labels, trust=np.where(is_wrong, 0.01, 1))


def config_of(folder, source, method="linear", keys=KEYS, **params):
    places = {"source": folder / "old.csv", "target": folder / "new.csv"}
    source.to_csv(places["source"], index=False)
    pumps(200, 1).drop(columns="label").to_csv(places["target"], index=False)
    params = params if method == "source_only" else {"view": "plain"} | params
    return toys.drafted(method, places, 100, data_keys=keys, **params)


def domains_of(config, folder):
    store = ArrayStore(folder / "store")
    return prepare_data(open_domains(config.data), config.data, config.model, store)[0].domains, store.open


@pytest.mark.parametrize(
    "method", ["linear", "trees", "centroid", "propagation", "discriminant", "source_only"]
)
def test_each_learner_follows_the_weights_and_does_not_read_them(method, tmp_path):
    model = train(config_of(tmp_path, mostly_wrong(pumps(600, 0)), method), device="cpu")
    assert [column.name for column in model.config.model.columns] == ["heat", "load"]
    assert evaluate(model, pumps(300, 2)).accuracy > 0.9


def test_weights_move_the_classes_shares_as_in_scikit_learn(tmp_path):
    source, test = pumps(2000, 0, 1), pumps(500, 2, 1)
    source["trust"] = np.where(source["label"] == "faulty", 9, 1)
    config = config_of(tmp_path, source)
    labelled = domains_of(config, tmp_path)[0].source
    assert labelled.shares == pytest.approx([0.9, 0.1])
    assert not labelled.is_skewed  # Balancing would undo the weights.
    theirs = LogisticRegression().fit(source[["heat", "load"]], source["label"], source["trust"])
    ours = train(config).probabilities(test)
    assert np.abs(ours - theirs.predict_proba(test[["heat", "load"]])).mean() < 0.01


def test_a_weight_of_zero_drops_its_row_and_equal_weights_change_nothing(tmp_path):
    source = pumps(200, 0)
    plain = train(config_of(tmp_path, source, keys={})).model.weights()
    junk = pd.DataFrame({"heat": 1e5, "load": 0.0, "label": ["other"] * 5, "trust": 0})
    assert train(config_of(tmp_path, pd.concat([junk, source.assign(trust=7)]))).model.weights() == plain


def test_the_order_of_rows_and_the_unit_of_weights_do_not_matter(tmp_path):
    source = pd.concat([pumps(100, 0)] * 2).assign(trust=np.arange(200) % 7 + 1)
    first = train(config_of(tmp_path, source)).model.weights()
    assert (
        train(config_of(tmp_path, source[::-1].assign(trust=lambda x: 1024 * x["trust"]))).model.weights()
        == first
    )


@pytest.mark.parametrize("cell", ["-1", "", "heavy", "inf", "2x"])
def test_a_bad_weight_is_refused_by_its_row(cell, tmp_path):
    source = pumps(50, 0).assign(trust="1.5")
    source.loc[10, "trust"] = cell
    with pytest.raises(InputError, match=r"row 12, column 'trust'.*is no weight"):
        config_of(tmp_path, source)


def test_a_row_without_a_label_needs_no_weight_and_the_targets_are_not_read(tmp_path):
    source = mostly_wrong(pumps(300, 0))
    source.loc[5, ["label", "trust"]] = None
    config = config_of(tmp_path, source)
    first = train(config).model.weights()
    pd.read_csv(config.data.target).assign(trust="junk").to_csv(config.data.target, index=False)
    assert train(config).model.weights() == first


def test_weights_that_are_all_zero_or_nowhere_are_refused(tmp_path):
    with pytest.raises(InputError, match="has the weight 0"):
        config_of(tmp_path, pumps(50, 0).assign(trust=0))
    config = config_of(tmp_path, pumps(50, 0).assign(trust=1))
    pumps(50, 0).to_csv(config.data.source, index=False)
    with pytest.raises(InputError, match="no column 'trust'"):
        train(config)


def test_a_sources_weight_multiplies_those_of_its_rows(tmp_path):
    config = config_of(tmp_path, pumps(200, 0).assign(trust=2))
    pumps(200, 3).assign(trust=3).to_csv(tmp_path / "more.csv", index=False)
    data = replace(config.data, source=(config.data.source, str(tmp_path / "more.csv")))

    def share_of_first(sources, *weights):
        domains, open_array = domains_of(
            replace(config, data=replace(data, source_weights=weights)), tmp_path
        )
        return np.average(
            domains.source.origins == 0, weights=row_weights(config.model, domains, open_array, sources)
        )

    assert share_of_first("pooled") == pytest.approx(2 / 5)
    assert share_of_first("pooled", 3, 1) == pytest.approx(6 / 9)
    assert share_of_first("equal") == pytest.approx(1 / 2)
    pumps(200, 3).to_csv(tmp_path / "more.csv", index=False)
    with pytest.raises(InputError, match=r"more\.csv lacks data\.weight_column"):
        open_domains(data)


def test_tfidf_follows_the_weights(tmp_path):
    texts = pd.DataFrame({"text": [f"the pump {n % 25} {'runs' if n % 2 else 'leaks'}" for n in range(300)]})
    texts["label"] = np.where(np.arange(300) % 2, "sound", "faulty")
    mostly_wrong(texts).to_csv(tmp_path / "old.csv", index=False)
    texts[["text"]].to_csv(tmp_path / "new.csv", index=False)
    places = {"source": tmp_path / "old.csv", "target": tmp_path / "new.csv"}
    choices = {"backbone": "tfidf"}
    config = toys.drafted("tfidf", places, choices=choices, data_keys=KEYS | {"text_column": "text"})
    assert evaluate(train(config), texts).accuracy == 1


def test_a_manifest_of_images_has_weights(tmp_path):
    toys.save_folders(tmp_path / "images", *toys.shapes(12, 0))
    paths = sorted((tmp_path / "images").glob("*/*"))
    manifest = pd.DataFrame({"path": paths, "label": [x.parent.name for x in paths], "trust": range(12)})
    manifest.to_csv(tmp_path / "list.csv", index=False)
    samples = open_domains(DataConfig(str(tmp_path / "list.csv"), **KEYS))["source"]
    assert samples.ids == [*map(str, paths[1:])]
    assert samples.weights().tolist() == [*range(1, 12)]


@pytest.mark.parametrize("classes", [2, 4])
def test_weighted_metrics_of_classes_are_those_of_scikit_learn(classes):
    random = np.random.default_rng(0)
    labels, weights = random.integers(classes, size=300), random.exponential(size=300)
    votes = random.integers(1, 6, (300, classes)) + 2 * np.eye(classes)[labels]
    probabilities = votes / votes.sum(axis=1, keepdims=True)
    task = Classification(tuple("abcd"[:classes]))
    found = task.metrics.report(probabilities, labels, weights=weights)
    pair, weighted = (labels, probabilities.argmax(axis=1)), {"sample_weight": weights}
    areas = [metrics.roc_auc_score(labels == n, probabilities[:, n], **weighted) for n in range(classes)]
    expected = {
        "accuracy": metrics.accuracy_score(*pair, **weighted),
        "balanced_accuracy": metrics.balanced_accuracy_score(*pair, **weighted),
        "macro_f1": metrics.f1_score(*pair, average="macro", **weighted),
        "auroc": np.mean(areas),
    }
    for name, value in expected.items():
        assert found[name] == pytest.approx(value)
        assert task.metrics.score(name, probabilities, labels, weights) == pytest.approx(value)
    assert np.allclose(found["confusion"], metrics.confusion_matrix(*pair, **weighted))
    per_class = pd.DataFrame(found["per_class"]).loc[["precision", "recall", "f1", "support"]]
    assert np.allclose(per_class.astype(float), metrics.precision_recall_fscore_support(*pair, **weighted))


def test_weighted_metrics_of_a_regression_are_those_of_scikit_learn():
    random = np.random.default_rng(0)
    labels, weights = random.normal(size=300), random.exponential(size=300)
    values = labels + random.normal(0, 0.3 * weights)
    task = Regression(0.0, 1.0, (0.0,), -4.0, 4.0)
    found = task.metrics.report(np.column_stack([values, np.full(300, 0.3)]), labels, weights=weights)
    theirs = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    for name, measure in theirs.items():
        assert found[name] == pytest.approx(measure(labels, values, sample_weight=weights))
    assert task.metrics.primary(values, labels, weights=weights) == pytest.approx(found["r2"])
    assert found["coverage"] == pytest.approx(np.average(np.abs(values - labels) <= 0.3, weights=weights))


def test_evaluate_gives_intervals_on_the_effective_count(tmp_path):
    model, test = train(config_of(tmp_path, pumps(200, 0, 1).assign(trust=1))), pumps(400, 2, 1)
    found = evaluate(model, test.assign(trust=np.where(np.arange(400) < 40, 1, 1e-9)))
    right = int((model.predict(test[:40])["label"] == test["label"][:40]).sum())
    assert (found.samples, round(found.effective_samples)) == (400, 40)
    assert found.accuracy == pytest.approx(right / 40)
    wilson = stats.binomtest(right, 40).proportion_ci(0.9, "wilson")
    assert found.intervals["accuracy"] == pytest.approx([wilson.low, wilson.high])
    assert "400 weighted samples, worth 40" in str(found)
    assert evaluate(model, test).effective_samples is None


def test_a_threshold_catches_its_share_of_the_weight_nine_times_in_ten():
    random = np.random.default_rng(0)
    draws = random.normal(size=(300, 200))
    # Weights of exp(-x / 2) tilt a standard normal to one about -1/2.
    edges = np.array([lower_bound(x, 0.9, np.exp(-x / 2)) for x in draws])
    caught = stats.norm.sf(edges, -0.5)
    assert 0.83 < (caught >= 0.9).mean() < 0.99
