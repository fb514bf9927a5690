"""A multi-label search, from its spec to a model that has learnt a few of the target's labels."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score, f1_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import shiftune
from homes import search_here
from label_toys import NAMES, cells, faults, write_faults
from shiftune import ShiftClassifier
from shiftune_models.serving import Served
from toys import spec_for

TARGET, TRUTH = faults(300, 1, shifted=True)


def test_its_whole_life(tmp_path):
    places = write_faults(tmp_path)
    best = search_here(spec_for(places, method=None, search={"trials": 5}), report=True)
    assert (best.trial.method, best.baseline.method) == ("ensemble", "ensemble")
    assert (best.verdict, best.estimate) == ("unsure", None)
    assert best.trial.audit["macro_f1"] > best.baseline.audit["macro_f1"] + 0.1

    ids = shiftune.suggest_labels("toy", count=40)
    labels = [text or "none" for text in cells(TRUTH[[*map(int, ids)]])]
    pd.DataFrame({"id": ids, "label": labels}).to_csv(tmp_path / "labels.csv", index=False)
    best = shiftune.best("toy", labels=tmp_path / "labels.csv")
    assert (best.trial.method, best.estimate.metric, best.estimate.labels) == ("refit", "macro_ap", 40)
    assert best.estimate.low < best.trial.audit["macro_ap"] < best.estimate.high

    shiftune.pull("toy", output=tmp_path / "model")
    for _ in range(2):  # It knows its own file.
        shiftune.predict(tmp_path / "model", places["target"], tmp_path / "answers.csv", probabilities=True)
    table = pd.read_csv(tmp_path / "answers.csv", keep_default_na=False)
    assert list(table) == ["id", "label", "confidence", *NAMES]
    found, answers = table[list(NAMES)].to_numpy(), table["label"].str.get_dummies(";")[list(NAMES)]
    figures = shiftune.evaluate(tmp_path / "model", places["test"]).to_dict()
    assert figures["macro_ap"] == pytest.approx(average_precision_score(TRUTH, found), abs=1e-4)
    assert figures["macro_f1"] == pytest.approx(f1_score(TRUTH, answers, average="macro"))

    session = onnxruntime.InferenceSession(shiftune.export(tmp_path / "model", tmp_path / "model.onnx"))
    probabilities, flags = session.run(["probabilities", "labels"], {x: TARGET[x].to_numpy() for x in TARGET})
    assert probabilities == pytest.approx(found, abs=1e-3)
    assert cells(flags) == table["label"].tolist()
    model = shiftune.Predictor.load(tmp_path / "model")
    assert Served(model).predict(TARGET)["label"].tolist() == table["label"].tolist()
    assert shiftune.train(best.config).probabilities(TARGET) == pytest.approx(found, abs=1e-5)
    assert [shiftune.drift(model, places[role]).shifted for role in ("target", "source")] == [False, True]


def test_the_estimator_takes_a_matrix_and_answers_with_one():
    source, flags = faults(200, 0)
    known = np.where(np.arange(300)[:, None] < 20, TRUTH, np.nan)
    y, y_target = (np.insert(x, 1, 0, axis=1) for x in (flags, known))  # One label never applies.
    model = ShiftClassifier(trials=2, method="linear").fit(source, y, X_target=TARGET, y_target=y_target)
    answers, probabilities = model.predict(TARGET), model.predict_proba(TARGET)
    assert answers.shape == probabilities.shape == (300, 4) and not probabilities[:, 1].any()
    assert f1_score(TRUTH, np.delete(answers, 1, axis=1), average="macro") > 0.75


def own_training(run):
    def data_set(table, flags):
        found = TensorDataset(torch.tensor(table.to_numpy()).float(), torch.tensor(flags).float())
        found.classes = NAMES
        return found

    model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))
    loader, held_out = DataLoader(data_set(*faults(320, 0)), 16, shuffle=True), data_set(*faults(100, 2))
    adapter = run.adapt(model, layer="1", target=data_set(TARGET, TRUTH), validation=held_out, steps=60)
    optimizer = torch.optim.AdamW([*model.parameters(), *adapter.parameters()], 0.03)
    for _ in range(3):
        for x, y in loader:
            loss = adapter(nn.BCEWithLogitsLoss()(model(x), y))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model


def test_a_users_function_is_searched_with_its_scores(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    search = {"trials": 2, "baselines": 1, "baseline_seeds": 1}
    spec = {"name": "own", "function": "test_several_labels:own_training", "search": search}
    best = search_here(spec | {"data": {"audit": write_faults(tmp_path)["test"]}})
    assert {trial.state for trial in shiftune.trials("own")} == {"complete"}
    assert best.trial.audit["macro_ap"] > 0.8
