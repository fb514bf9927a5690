"""What every task has to do. A new one adds labels of its own here."""

import json
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from box_toys import boxes
from shiftune_models import train
from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.methods import METHODS
from shiftune_models.tasks import TASKS, decisions_of, fit_task, stored_task
from shiftune_models.tasks.base import Task, TypedLabels
from shiftune_models.tasks.detection.task import Detection
from shiftune_models.tasks.maps import MapHead
from shiftune_models.tasks.segmentation.mask import Mask
from shiftune_models.tasks.segmentation.task import Segmentation
from shiftune_models.tasks.strata import label_ranks
from toy_task import Spans, readings
from toys import drafted

SIDE = 16  # of a picture
PLACES = [(left, top, left + 8, top + 8) for left in (0, 8) for top in (0, 8)]


def drawn_boxes():
    drawn = [boxes([place], [n % 2], size=(SIDE, SIDE)) for n, place in enumerate(PLACES)]
    return [*map(Detection(("cat", "dog")).labels.write, [*drawn, boxes(size=(SIDE, SIDE))])]


def drawn_masks():
    drawn = np.zeros((len(PLACES), SIDE, SIDE), np.uint8)
    for n, (left, top, right, bottom) in enumerate(PLACES):
        drawn[n, :] = n % 2
        drawn[n, top:bottom, left:right] = 2
    return [Segmentation(("0", "1", "2")).labels.write(Mask.of(own)) for own in drawn]


TYPED = {
    "classification": ["cat", "dog", "dog", "emu"] * 25,
    "regression": [str(value) for value in np.random.default_rng(0).normal(size=100)],
    "multilabel": ["cat", "dog;emu", "none", "fox", "cat;gnu", "emu", "dog", "fox", "gnu", "none"] * 10,
    "segmentation": drawn_masks() * 25,
    "detection": drawn_boxes() * 20,
    "spans": readings(100, 0)["label"].tolist(),
}


@pytest.fixture(params=[*TASKS, Spans.name])
def case(request, monkeypatch):
    monkeypatch.setitem(TASKS, Spans.name, Spans)
    typed = TypedLabels(TYPED[request.param], Path())
    task = fit_task(typed, "source", DataConfig(task=request.param))
    assert task.name == request.param
    return task, task.labels.encode(typed)


def cells_of(head):
    """Return the shape of a sample's logits after their width."""
    return (SIDE // head.stride,) * 2 if isinstance(head, MapHead) else ()


def outputs_of(head, logits):
    if not isinstance(head, MapHead):
        return head.infer(logits)
    return np.fromiter(
        (head.decode(own, (SIDE, SIDE), (SIDE, SIDE)) for own in head.activate(logits)), object
    )


FITTED = {}


def fitted(task, labels, rows):
    """Return the head's best outputs and their loss: for each sample, or one for all samples and places."""
    if (task.name, rows) not in FITTED:
        head, cells = task.head, cells_of(task.head)
        targets = torch.tensor(np.stack([head.targets(x, (SIDE, SIDE)) for x in labels]) if cells else labels)
        logits = torch.zeros(rows, head.width, *(x if rows > 1 else 1 for x in cells), requires_grad=True)
        optimizer = torch.optim.Adam([logits], 0.1)
        for _ in range(300):
            optimizer.zero_grad()
            loss = head.loss(logits.expand(len(labels), -1, *cells), targets)
            loss.backward()
            optimizer.step()
        FITTED[task.name, rows] = (
            outputs_of(head, logits.detach().expand(len(labels), -1, *cells)),
            loss.item(),
        )
    return FITTED[task.name, rows]


def test_a_task_has_at_most_fifteen_members_beside_its_stored_fields():
    members = {name for name in (*dir(Task), *Task.__annotations__) if not name.startswith("_")}
    assert len(members) <= 15
    for task in TASKS.values():
        own = {name for name in dir(task) if not name.startswith("_")}
        assert own - {field.name for field in fields(task)} == members


def test_its_outputs_survive_storage_as_arrays_of_numbers(case):
    task, labels = case
    outputs = outputs_of(task.head, torch.randn(len(labels), task.head.width, *cells_of(task.head)))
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
    chance, constant = task.head.chance_loss(labels, balanced=False), fitted(task, labels, 1)[1]
    if getattr(task.head, "stride", 1) > 1:  # Its loss depends on the cells that an object has.
        assert chance == pytest.approx(constant, rel=0.5)
    else:
        assert chance == pytest.approx(constant, rel=0.02)


def test_predictions_agree_with_themselves_and_less_with_others(case):
    task, labels = case
    assert task.selector.agreement(labels, labels).mean() == 1
    assert task.selector.agreement(labels, np.roll(labels, 1, axis=0)).mean() < 0.5
    answers = [labels, labels, labels, np.roll(labels, 1, axis=0)]
    backing = task.selector.consensus(answers, np.arange(100)[:, None])
    if isinstance(task.head, MapHead):  # Its trials' merits hold their agreement.
        backing += task.selector.merits([SimpleNamespace(outputs=x.copy, members=()) for x in answers])
    assert backing[0] == backing[1] > backing[-1]


def test_one_typed_label_reads_as_all_do(case):
    task, labels = case
    assert task.labels.read(TYPED[task.name][1], "labels.csv") == labels.tolist()[1]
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
