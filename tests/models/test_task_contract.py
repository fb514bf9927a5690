"""What every task has to do. A new one adds labels of its own here."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from shiftune_models import train
from shiftune_models.errors import InputError
from shiftune_models.methods import METHODS
from shiftune_models.tasks import TASKS, fit_task, stored_task
from shiftune_models.tasks.base import TypedLabels
from toys import drafted

TYPED = {
    "classification": ["cat", "dog", "dog", "emu"] * 25,
    "regression": [str(value) for value in np.random.default_rng(0).normal(size=100)],
}


@pytest.fixture(params=TASKS)
def case(request):
    task = fit_task(TypedLabels(TYPED[request.param], Path()), "source", request.param)
    assert task.name == request.param
    return task, task.encode(TypedLabels(TYPED[request.param], Path()))


def fitted(task, labels, rows):
    """The head's best outputs: for each sample, or one for all."""
    logits = torch.zeros(rows, task.width, requires_grad=True)
    optimizer = torch.optim.Adam([logits], 0.1)
    for _ in range(300):
        optimizer.zero_grad()
        (loss := task.loss(logits.expand(len(labels), -1), torch.tensor(labels))).backward()
        optimizer.step()
    return task.activate(logits.detach().expand(len(labels), -1)).numpy(), loss.item()


def test_it_survives_json(case):
    assert stored_task(json.loads(json.dumps(case[0].to_dict()))) == case[0]


def test_its_strata_cover_its_labels(case):
    task, labels = case
    assert set(task.stratify(labels)) == set(range(len(task.strata)))
    assert task.shares(labels).sum() == pytest.approx(1)


def test_its_loss_leads_to_right_answers(case):
    task, labels = case
    (right, _), (blind, _) = fitted(task, labels, len(labels)), fitted(task, labels, 1)
    assert task.accuracy(task.predict(right), labels) == pytest.approx(1, abs=0.01)
    assert task.accuracy(task.predict(blind), labels, balanced=True) < 0.5
    assert task.log_losses(right, labels).mean() < task.log_losses(blind, labels).mean()
    assert {len(x) for x in (task.certainty(right), *task.columns(right).values())} == {len(labels)}


def test_chance_is_the_loss_of_the_best_constant(case):
    task, labels = case
    assert task.chance_loss(labels, balanced=False) == pytest.approx(fitted(task, labels, 1)[1], rel=0.02)


def test_agreement_is_one_with_alike_neighbours_and_nothing_for_a_constant(case):
    task, labels = case
    itself = np.arange(len(labels))[:, None]
    assert task.agreement(labels, itself) == pytest.approx(1)
    assert task.agreement(labels[0 * itself[:, 0]], itself) == 0


def test_one_typed_label_reads_as_all_do(case):
    task, labels = case
    assert task.read_label(TYPED[task.name][1], "labels.csv") == labels[1]
    assert task.read_label(task.write_label(labels[1]), "labels.csv") == pytest.approx(labels[1])


@pytest.mark.parametrize(
    ("method", "params"),
    [
        *((name, {}) for name, x in METHODS.items() if x.tasks),
        ("dann", {"lambda_mcc": 1}),
        ("linear", {"view": "rebalanced"}),
    ],
)
def test_what_needs_classes_is_refused_by_name(method, params, amounts):
    config = drafted(method, amounts, **params)
    with pytest.raises(InputError, match="cannot do regression"):
        train(config)
