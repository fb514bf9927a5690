"""What every task has to do. A new one adds labels of its own here."""

import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch

from shiftune_models import train
from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.methods import METHODS
from shiftune_models.tasks import TASKS, decisions_of, fit_task, stored_task
from shiftune_models.tasks.base import Task, TypedLabels
from shiftune_models.tasks.strata import label_ranks
from toy_task import Spans, readings
from toys import drafted

TYPED = {
    "classification": ["cat", "dog", "dog", "emu"] * 25,
    "regression": [str(value) for value in np.random.default_rng(0).normal(size=100)],
    "multilabel": ["cat", "dog;emu", "none", "emu", "cat;dog"] * 20,
    "spans": readings(100, 0)["label"].tolist(),
}


@pytest.fixture(params=[*TASKS, Spans.name])
def case(request, monkeypatch):
    monkeypatch.setitem(TASKS, Spans.name, Spans)
    typed = TypedLabels(TYPED[request.param], Path())
    task = fit_task(typed, "source", DataConfig(task=request.param))
    assert task.name == request.param
    return task, task.labels.encode(typed)


def fitted(task, labels, rows):
    """Return the head's best outputs: for each sample, or one for all."""
    logits = torch.zeros(rows, task.head.width, requires_grad=True)
    optimizer = torch.optim.Adam([logits], 0.1)
    for _ in range(300):
        optimizer.zero_grad()
        loss = task.head.loss(logits.expand(len(labels), -1), torch.tensor(labels))
        loss.backward()
        optimizer.step()
    return task.head.infer(logits.detach().expand(len(labels), -1)), loss.item()


def test_a_task_has_at_most_fifteen_members_beside_its_stored_fields():
    members = {name for name in (*dir(Task), *Task.__annotations__) if not name.startswith("_")}
    assert len(members) <= 15
    for task in TASKS.values():
        own = {name for name in dir(task) if not name.startswith("_")}
        assert own - {field.name for field in fields(task)} == members


def test_its_outputs_survive_storage_as_arrays_of_numbers(case):
    task, labels = case
    outputs = task.head.infer(torch.randn(len(labels), task.head.width))
    arrays = task.outputs.to_arrays(outputs)
    assert all(np.issubdtype(each.dtype, np.number) for each in arrays.values())
    assert task.outputs.from_arrays(arrays).tolist() == outputs.tolist()
    assert task.outputs.predict(outputs).shape == labels.shape
    assert task.calibration.apply(outputs, 1.0).tolist() == outputs.tolist()


def test_it_serves_one_of_its_own_metrics_and_reports_the_primary_one(case):
    task, labels = case
    right, blind = (fitted(task, labels, rows)[0] for rows in (len(labels), 1))
    for metric in (*task.metrics.names, task.defaults.metric(None, False, False)):
        assert task.metrics.score(metric, blind, labels) < task.metrics.score(metric, right, labels) <= 1
    report = task.metrics.report(right, labels)
    assert report[task.metrics.primary_name] == pytest.approx(1, abs=0.01)
    assert "on 100 samples" in task.metrics.summary(report, "100 samples")


def test_equal_labels_have_equal_ranks(case):
    task, labels = case
    ranks = label_ranks(labels)
    assert len({*zip(ranks, TYPED[task.name], strict=True)}) == len({*ranks}) == len({*TYPED[task.name]})


def test_what_a_task_does_not_offer_is_refused():
    typed = TypedLabels(TYPED["regression"], Path())
    with pytest.raises(InputError, match="between classes, and regression has none"):
        decisions_of(fit_task(typed, "source", DataConfig(task="regression")))
    with pytest.raises(InputError, match="no classes in regression"):
        fit_task(typed, "source", DataConfig(task="regression", unknown_classes=True))


def test_it_survives_json(case):
    assert stored_task(json.loads(json.dumps(case[0].to_dict()))) == case[0]


def test_its_strata_cover_its_labels(case):
    task, labels = case
    assert set(task.labels.stratify(labels)) == set(range(len(task.labels.strata)))
    assert task.labels.shares(labels).sum() == pytest.approx(1)


def test_its_loss_leads_to_right_answers(case):
    task, labels = case
    (right, _), (blind, _) = fitted(task, labels, len(labels)), fitted(task, labels, 1)
    assert task.metrics.primary(task.outputs.predict(right), labels) == pytest.approx(1, abs=0.01)
    assert task.metrics.primary(task.outputs.predict(blind), labels, balanced=True) < 0.5
    assert task.metrics.losses(right, labels).mean() < task.metrics.losses(blind, labels).mean()
    assert {len(x) for x in (task.outputs.certainty(right), *task.outputs.columns(right).values())} == {
        len(labels)
    }


def test_chance_is_the_loss_of_the_best_constant(case):
    task, labels = case
    assert task.head.chance_loss(labels, balanced=False) == pytest.approx(
        fitted(task, labels, 1)[1], rel=0.02
    )


def test_predictions_agree_with_themselves_and_less_with_others(case):
    task, labels = case
    assert task.selector.agreement(labels, labels).mean() == 1
    assert task.selector.agreement(labels, np.roll(labels, 1, axis=0)).mean() < 0.5
    backing = task.selector.consensus([labels, labels, np.roll(labels, 1, axis=0)], np.arange(100)[:, None])
    assert backing[0] == backing[1] > backing[2]


def test_one_typed_label_reads_as_all_do(case):
    task, labels = case
    assert task.labels.read(TYPED[task.name][1], "labels.csv") == labels[1].tolist()
    assert task.labels.read(task.labels.write(labels[1]), "labels.csv") == pytest.approx(labels[1])


@pytest.mark.parametrize(
    ("method", "params"),
    [
        *((name, {}) for name, x in METHODS.items() if not x.suits("regression")),
        ("dann", {"lambda_mcc": 1}),
        ("linear", {"view": "rebalanced"}),
    ],
)
def test_what_needs_classes_is_refused_by_name(method, params, amounts):
    config = drafted(method, amounts, **params)
    with pytest.raises(InputError, match="cannot do regression"):
        train(config)
