"""Loops as users write them, around torchvision's segmenters and detectors."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision.models import detection
from torchvision.models._utils import IntermediateLayerGetter
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.segmentation import LRASPP
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign

from box_toys import CLASSES, box_scenes
from scene_toys import scene

SIZES = ((48, 64), (64, 48))


def body():
    return nn.Sequential(*(Conv2dNormActivation(a, b, stride=2) for a, b in ((3, 8), (8, 16), (16, 16))))


def segmenter():
    return LRASPP(IntermediateLayerGetter(body(), {"0": "low", "2": "high"}), 8, 16, 3, 16)


def detector():
    return detection.FasterRCNN(
        BackboneWithFPN(body(), {"1": "0", "2": "1"}, [16, 16], 16),
        min_size=48,
        max_size=64,
        rpn_anchor_generator=detection.anchor_utils.AnchorGenerator(((16,), (24,), (32,)), ((1.0,),) * 3),
        rpn_post_nms_top_n_train=24,
        rpn_post_nms_top_n_test=24,
        box_roi_pool=MultiScaleRoIAlign(["0"], 3, 1),
        box_head=TwoMLPHead(16 * 9, 32),
        box_predictor=FastRCNNPredictor(32, 3),
    )


def as_tensor(pixels):
    return torch.tensor(pixels).permute(2, 0, 1) / 255


def masked(count, seed, tint=0, classes=3, size=SIZES[0]):
    scenes = (scene((seed, number), size, classes, tint) for number in range(count))
    return [(as_tensor(pixels), torch.tensor(mask).long()) for pixels, mask in scenes]


class Boxed(list):
    classes = CLASSES


def boxed(count, seed, tint=0, sizes=SIZES):
    scenes = (pair for size in sizes for pair in zip(*box_scenes(count, seed, size, tint), strict=True))
    return Boxed(
        (
            as_tensor(x),
            {"boxes": torch.tensor(y.corners).float(), "labels": torch.tensor(y.classes).long() + 1},
        )
        for x, y in scenes
    )


def in_lists(samples):
    return tuple(zip(*samples, strict=True))


def fit(run, model, loader, loss_of, epochs, layer="backbone", lr=0.02, **options):
    adapter = run.adapt(model, layer=layer, steps=epochs * len(loader), **options)
    optimizer = torch.optim.AdamW([*model.parameters(), *adapter.parameters()], lr=lr)
    for _ in range(epochs):
        for x, y in loader:
            loss = adapter(loss_of(x, y))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model


def train_segmenter(run):
    model = segmenter()

    def loss_of(x, y):
        return functional.cross_entropy(model(x)["out"], y)

    loader = DataLoader(masked(16, 0), 4, shuffle=True)
    return fit(run, model, loader, loss_of, 8, validation=masked(4, 2))  # The spec names the target.


def train_detector(run):
    model = detector()

    def loss_of(pictures, labels):
        return sum(model(pictures, labels).values())

    loader, target, validation = (
        DataLoader(data, 2, shuffle=True, collate_fn=in_lists)
        for data in (boxed(8, 0), boxed(6, 1, 30), boxed(3, 2))
    )
    return fit(run, model, loader, loss_of, 7, lr=0.01, target=target, validation=validation)
