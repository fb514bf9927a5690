"""The forms in which users' segmenters, detectors and multi-label models give their data and outputs."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import dense_loops
from dense_loops import boxed, in_lists, masked
from shiftune_models import Run
from shiftune_models.configuration.config import Config, DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.errors import InputError
from shiftune_models.functions.adapter import adapter_settings
from shiftune_models.functions.feeds import open_feeds
from shiftune_models.functions.inspection import task_of
from shiftune_models.functions.learner import labels_of
from shiftune_models.functions.pooling import Layout, cells, feature_maps
from shiftune_models.inference.own_outputs import scene_output
from shiftune_models.nets.calling import leaves
from shiftune_models.tasks.detection.task import Detection

MASKED = masked(3, 0, classes=2)


def adapted(model, layer, target, validation, params=None, **options):
    params = {name: x.default for name, x in adapter_settings("dann").items()} | (params or {})
    config = Config(
        "dann", DataConfig(), ModelConfig("f", (1,)), TrainConfig(steps=1), params, function="a:f"
    )
    return Run(config, torch.device("cpu"), Path()).adapt(model, layer, target, validation, 4, **options)


class Reddish(nn.Module):
    """It finds the red discs, and gives its logit in whichever form."""

    def __init__(self, form):
        super().__init__()
        self.body = nn.Conv2d(3, 1, 1, bias=False)
        self.body.weight.data = torch.tensor([40.0, -40, -40 * 0.7]).view(1, 3, 1, 1)
        self.form = form

    def forward(self, pixel_values):
        return self.form(self.body(pixel_values))


def two(logit):
    return torch.cat([torch.zeros_like(logit), logit], 1)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        torch.sigmoid,
        two,
        lambda x: two(x).softmax(1),
        lambda x: {"aux": -two(x), "out": two(x)},
        lambda x: SimpleNamespace(logits=nn.functional.avg_pool2d(two(x), 2)),
        lambda x: nn.functional.interpolate(x.sigmoid(), scale_factor=2),
    ],
)
def test_each_form_of_a_segmenters_output_gives_its_mask(form):
    adapter = adapted(Reddish(form), "body", MASKED, MASKED)
    task = task_of(adapter, DataConfig())
    scores, _ = adapter.infer(next(adapter.target.fixed([0])))
    mask = scene_output(task, scores, adapter.ends_in_sigmoid, (48, 64), (48, 64))
    assert task.name == "segmentation" and (mask.array() == MASKED[0][1].numpy()).mean() > 0.98


@pytest.mark.parametrize(
    "form",
    [
        lambda x, y: (x, y[None].float()),
        lambda x, y: (x, (255 * y).byte()),
        lambda x, y: (x, torch.stack([1 - y, y]).float()),
        lambda x, y: (x, y.bool().numpy(), "name"),
        lambda x, y: {"image": x, "mask": y},
        lambda x, y: {"pixel_values": x, "labels": y},
    ],
)
def test_each_form_of_masks_gives_the_same_labels_and_none_of_the_targets(form):
    data = [form(*pair) for pair in [*MASKED, *masked(1, 1, classes=2, size=(20, 30))]]
    target, validation = open_feeds(DataLoader(data), DataLoader(data), DataConfig(), has_forward=True)
    np.testing.assert_array_equal(validation.labels()[1].array(), MASKED[1][1])
    assert [x.shape[:2] for x in leaves(next(target.batches(1, 0)))] == [(1, 3)]
    assert target.look.shape == (3, 0, 0)


@pytest.mark.parametrize("ignored", [255, -100])
def test_ignored_pixels_count_for_nothing(ignored):
    data = [(x, y.index_fill(0, torch.arange(5), ignored)) for x, y in MASKED]
    found = open_feeds(data, data, DataConfig())[1].labels()[0].array()
    assert (found[:5] == 255).all() and (found[5:] == MASKED[0][1][5:].numpy()).all()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x, y: (x, y / 255), {}, "only the class 0"),
        (lambda x, y: (x, y * 2.5), {}, "no class numbers"),
        (lambda x, y: (x, y * 7), {}, "labels 7.*255 or -100"),
        (lambda x, y: (x, torch.stack([y, y])), {}, "2 channels"),
        (lambda x, y: (x, 1), {}, "call for a row for each sample"),
        (lambda x, y: (x, y, 3), {"forward": lambda model, batch: model(batch[0])}, "`label=1` or `label=2`"),
    ],
)
def test_masks_that_cannot_be_scored_are_refused(change, options, message):
    data = [change(*pair) for pair in MASKED]
    with pytest.raises(InputError, match=message):
        adapter = adapted(Reddish(two), "body", data, data, **options)
        labels_of(adapter.validation, task_of(adapter, DataConfig()))


def test_scoring_reads_a_bounded_part_of_the_validation_pictures():
    data = masked(1, 0, size=(8, 8)) * 500
    assert len(open_feeds(data, data, DataConfig())[1]) == 64


def test_cells_are_vectors_of_every_level_and_share_their_places_with_the_logits():
    fine, coarse = torch.rand(2, 5, 4, 6), torch.rand(2, 5, 2, 3)
    maps = feature_maps({"narrow": torch.rand(2, 3, 8, 12), "0": fine, "pool": coarse}, Layout.BATCH_FIRST)
    found = {tuple(row) for row in cells(maps, [0]).tolist()}
    assert found == {tuple(row) for x in (fine, coarse) for row in x.movedim(1, 3).reshape(-1, 5).tolist()}
    assert cells([coarse], [1]).equal(cells([coarse.repeat_interleave(2, 2).repeat_interleave(2, 3)], [1]))


@pytest.mark.parametrize(
    "target",
    [
        DataLoader(boxed(2, 1), 2, collate_fn=in_lists),
        DataLoader(boxed(2, 1), 2, collate_fn=list),
        DataLoader([x for x, _ in boxed(2, 1)], 2, collate_fn=list),
        boxed(2, 1),
    ],
)
def test_a_detector_reads_the_target_in_eval_mode_with_gradients_and_without_labels(target):
    model, calls = dense_loops.detector(), []
    adapter = adapted(model, "backbone", target, boxed(2, 2), {"alpha_schedule": "constant"})
    norm = next(x for x in model.modules() if isinstance(x, nn.BatchNorm2d))
    loss = 0 * sum(model(*in_lists(boxed(1, 0))).values())
    assert norm.num_batches_tracked == 0  # The model's own statistics are the target's.
    model.register_forward_pre_hook(lambda x, args: calls.append((x.training, len(args), len(args[0]))))
    model.rpn.register_forward_pre_hook(lambda *_: calls.append("heads"))
    adapter(loss).backward()
    assert calls == [(False, 1, 2)] and model.training and norm.num_batches_tracked == 1
    assert model.backbone.fpn.layer_blocks[0][0].weight.grad.any()
    assert task_of(adapter, DataConfig()).classes == ("background", "brick", "leaf")


@pytest.mark.parametrize("is_detector", [False, True])
def test_the_loop_may_call_an_inner_model_as_a_lightning_module_does(is_detector):
    inner, data = (dense_loops.detector(), boxed(1, 0)) if is_detector else (dense_loops.segmenter(), MASKED)
    adapter = adapted(nn.Sequential(inner), "0.backbone", data, data, {"alpha_schedule": "constant"})
    losses = inner(*in_lists(data)) if is_detector else inner(torch.rand(2, 3, 48, 64))
    adapter(0 * sum(x.mean() for x in losses.values())).backward()
    assert next(inner.backbone.parameters()).grad.any()


def test_boxes_are_scaled_to_the_pictures_own_size():
    found = {"boxes": torch.tensor([[1.0, 2, 3, 4]]), "labels": torch.tensor([1]), "scores": torch.ones(1)}
    boxes = scene_output(Detection(("0", "1")), [found], False, (10, 20), (30, 40))
    assert boxes.corners.tolist() == [[2, 6, 6, 12]]


def test_boxes_as_shares_of_the_picture_are_refused():
    data = [(x, y | {"boxes": y["boxes"] / 64}) for x, y in boxed(1, 0)]
    with pytest.raises(InputError, match="in pixels"):
        open_feeds(data, data, DataConfig())[1].labels()


def test_a_matrix_of_flags_is_several_labels_unless_every_row_has_one():
    x, flags = torch.rand(200, 4), torch.eye(3)[torch.arange(200) % 3]

    def task(stated=None):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 3))
        return task_of(adapted(model, "0", x, (x, flags)), DataConfig(task=stated)).name

    assert task() == "classification"
    flags[-1] = 1  # The first batch is still one-hot.
    assert task() == "multilabel"
    with pytest.raises(InputError, match="those of multilabel"):
        task("classification")
