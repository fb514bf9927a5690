"""Weights in a whole search: its scores, calibration, ensemble, estimate and audit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

import shiftune
from homes import search_here


def pumps(count, seed):
    """Two thirds of the rows have the wrong label, and little weight."""
    random = np.random.default_rng(seed)
    is_faulty, is_wrong = random.random(count) < 0.5, random.random(count) < 2 / 3
    table = pd.DataFrame(
        {"heat": 5 * is_faulty + random.normal(size=count), "load": random.normal(size=count)}
    )
    labels = np.where(is_faulty ^ is_wrong, "faulty", "sound")
    return table.assign(label=labels, trust=np.where(is_wrong, 0.001, 1))


def searched(folder, **tables):
    for role, table in tables.items():
        table.to_csv(folder / f"{role}.csv", index=False)
    data = {role: str(folder / f"{role}.csv") for role in tables} | {"weight_column": "trust"}
    search = {"trials": 4, "baselines": 1, "baseline_seeds": 1}
    best = search_here({"name": "weighted", "data": data, "search": search, "train": {"steps": 60}})
    return best, shiftune.Predictor.load(shiftune.pull("weighted", folder / "model"))


def test_scores_calibration_the_estimate_and_the_audit_are_weighted(tmp_path):
    audit = pumps(300, 1)
    best, model = searched(tmp_path, source=pumps(900, 0), target=audit[["heat", "load"]], audit=audit)
    found = model.predict(audit[["heat", "load"]])
    expected = accuracy_score(audit["label"], found["label"], sample_weight=audit["trust"])
    assert expected > 0.95
    assert best.trial.audit_accuracy == pytest.approx(expected)
    assert found["confidence"].mean() > 0.85
    assert best.estimate.value > 0.85


def test_validation_labels_are_worth_their_effective_count(tmp_path):
    few = pumps(90, 1)
    best, model = searched(
        tmp_path, source=pumps(600, 0), target=few[["heat", "load"]], target_validation=few
    )
    measured = shiftune.evaluate(model, few)
    low, high = measured.intervals["accuracy"]
    assert best.trial.score == pytest.approx(measured.accuracy, abs=1e-3)
    assert best.estimate.low < low < best.estimate.value < measured.accuracy  # It was the best of many.
    assert best.estimate.high == pytest.approx(high, abs=1e-3)
    assert measured.effective_samples < 45
