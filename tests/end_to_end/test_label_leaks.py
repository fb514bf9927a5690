"""Labels in the target and the audit steer nothing, for any kind of input, task or learner."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shiftune
import toys
from homes import search_here
from shiftune_models.inputs import KINDS
from shiftune_models.methods import METHODS
from shiftune_models.tasks import TASKS
from shiftune_models.training.resolution import LEARNERS

ROWS = 120


def table_of_amounts(count, seed, shifted=False):
    x, y = toys.amounts(count, seed, shifted)
    return pd.DataFrame(x + 3 * shifted * np.eye(4)[0], columns=[*"abcd"]).assign(label=y)


def long_table(count, seed, shifted=False):
    x, y = toys.waves(count // 4, seed, shifted)
    rows = pd.DataFrame(x.transpose(0, 2, 1).reshape(-1, 3), columns=[*"xyz"])
    return rows.assign(ms=10 * rows.index, label=np.repeat(y, x.shape[2]))


# Each has its data, the keys of its spec, and its kind, task and learners.
CASES = {
    "images": (toys.shapes, {}, "images classification gradient ensemble"),
    "vectors": (toys.blobs, {}, "vectors classification gradient simple ensemble"),
    "table": (toys.readings, {}, "tables classification gradient simple ensemble"),
    "amounts": (table_of_amounts, {}, "tables regression gradient simple ensemble"),
    "windows": (toys.waves, {}, "series classification gradient simple ensemble"),
    "long_table": (long_table, {"data": {"window": 24}}, "series classification gradient simple ensemble"),
    "text": (toys.reviews, {"model": {"backbone": "tfidf"}}, "text classification terms ensemble"),
}


def save(name, data, is_scrambled=False):
    """Scrambled labels are in another order, and so say nothing of their samples."""
    order = np.random.default_rng(0).permutation if is_scrambled else np.asarray
    if isinstance(data, pd.DataFrame):
        labels = data["label"].to_numpy()
        data.assign(label=order(labels.reshape(-1, 24)).ravel()).to_csv(f"{name}.csv", index=False)
        return f"{name}.csv"
    return toys.save(f"{name}.npz", data[0], order(data[1]))


def test_the_cases_cover_every_kind_task_and_learner():
    # A function's data is not prepared by us. tests/models/test_feeds.py shows that it holds no label.
    wanted = {*KINDS, *TASKS, *LEARNERS} - {"tensors", "function"}
    assert {word for *_, words in CASES.values() for word in words.split()} == wanted


@pytest.mark.parametrize("case", CASES)
def test_scrambled_labels_give_the_same_trials_and_the_same_model(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make, keys, covered = CASES[case]
    source, target = save("source", make(ROWS, 0)), make(ROWS, 1, shifted=True)

    def searched(name):
        place = save(name, target, name == "scrambled")
        places = {"source": source, "target": place, "test": place}
        search = {"trials": 8, "baselines": 1}
        spec = toys.spec_for(places, name, None, 20, keys.get("data"), search, model=keys.get("model"))
        best, records = search_here(spec), shiftune.trials(name)
        audits = [(record.audit_accuracy, record.audit_r2) for record in records]
        blind = [replace(x, audit_accuracy=None, audit_r2=None, seconds=0, run_id=None) for x in records]
        weights = Path(shiftune.pull(name, f"{name}_model"), "weights.safetensors").read_bytes()
        return (blind, best.trial.number, best.verdict, best.estimate, weights), audits

    (honest, audits), (scrambled, other_audits) = searched("honest"), searched("scrambled")
    assert honest == scrambled
    assert audits != other_audits
    assert {METHODS[record.method].learner for record in honest[0]} >= {*covered.split()[2:]}
