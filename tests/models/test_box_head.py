"""A detector's head: its targets, its loss, and its decoding in NumPy and in ONNX."""

import math
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper
from torchvision.ops import batched_nms, box_iou

from box_toys import box_scenes, boxes
from shiftune_models.io.onnx_nodes import OPSET, Nodes
from shiftune_models.tasks.detection.decoding import LEAST_SCORE, MOST_BOXES
from shiftune_models.tasks.detection.head import BoxHead

HEAD = BoxHead(2)
TINY = [(x, y, x + 8, y + 8) for x in range(1, 56, 9) for y in range(2, 40, 9)]
LABELS = {
    "empty": boxes(),
    "whole frame": boxes([(0, 0, 64, 48)]),
    "tiny and crowded": boxes(TINY),
    "overlapping": boxes([(4, 6, 24, 26), (14, 10, 34, 30)]),
    "nested": boxes([(2, 2, 62, 46), (20, 20, 28, 28)], [0, 1]),
    "a sliver at the edge": boxes([(61, 5, 64, 40)], [1]),
}


def perfect(targets):
    """Return the activated maps of a head that has learnt these targets."""
    targets = torch.as_tensor(targets)
    return torch.cat([(targets[1] == torch.arange(2)[:, None, None]) * targets[2], targets[4:]])


def assert_same(found, wanted, pixels):
    """Each wanted box has one of its class within so many pixels, and there is no other."""
    ours, theirs = (np.column_stack([x.corners, 100 * x.classes]) for x in (found, wanted))
    assert len(ours) == len(theirs)
    assert all(np.abs(ours - row).max(axis=1).min() < pixels for row in theirs)


def noisy_maps(seed, shape=(12, 16)):
    logits = torch.randn(HEAD.width, *shape, generator=torch.Generator().manual_seed(seed))
    return HEAD.activate(logits * torch.tensor([3, 3, 0.2, 0.2, 0.3, 0.3])[:, None, None])


@pytest.mark.parametrize("size", [(48, 64), (70, 93)])
@pytest.mark.parametrize("name", LABELS)
def test_targets_decode_to_their_label(name, size):
    label = LABELS[name]
    found = HEAD.decode(perfect(HEAD.targets(label, size)), size, label.size)
    assert found.size == label.size
    assert_same(found, label, 0.25)


def test_the_order_of_boxes_changes_nothing():
    label = boxes([(4, 4, 20, 20), (8, 4, 24, 20), (4, 4, 20, 20)], [0, 0, 1])
    np.testing.assert_array_equal(*(HEAD.targets(x, (48, 64)) for x in (label, label.only([2, 1, 0]))))


@pytest.mark.parametrize("cells", [10, 24])
def test_zoomed_targets_hold_the_zoomed_boxes(cells):
    label = boxes([(5, 9, 31, 30), (34, 30, 60, 61)], [0, 1], size=(64, 64))
    targets = torch.from_numpy(HEAD.targets(label, label.size))
    found = HEAD.decode(perfect(HEAD.zoomed(targets[None], cells)[0]), (4 * cells,) * 2, label.size)
    assert_same(found, label, 0.01)


def test_landmarks_are_the_centres():
    marks = HEAD.landmarks(HEAD.targets(boxes([(2, 2, 18, 10), (40, 24, 52, 44)], [1, 0]), (48, 64)))
    assert marks.tolist() == [[1, 1, 2], [0, 8, 11]]


def test_the_loss_is_that_of_a_plain_loop():
    targets = HEAD.targets(boxes([(2, 2, 40, 46), (50, 20, 58, 28)], [0, 1]), (48, 64))
    logits = torch.randn(1, HEAD.width, 12, 16, generator=torch.Generator().manual_seed(0))
    areas = [targets[2][targets[1] == number].sum() for number in (0, 1)]
    scores = misses = 0.0
    for row, column in np.ndindex(12, 16):
        _, own, heat, _, *box = targets[:, row, column].tolist()
        given = logits[0, :, row, column].tolist()
        for number in (0, 1):
            wanted, said = heat * (number == own), 1 / (1 + math.exp(4 - given[number]))
            entropy = -wanted * math.log(said) - (1 - wanted) * math.log(1 - said)
            weight = math.sqrt(np.mean(areas) / areas[number]) if wanted else 1
            scores += weight * (said - wanted) ** 2 * entropy
        misses += heat / areas[int(own)] * np.abs(np.subtract(given[2:], box)).sum()
    found = HEAD.loss(logits, torch.from_numpy(targets)[None])
    assert found.item() == pytest.approx(scores / sum(areas) + misses / 2, rel=1e-4)


def test_crowds_and_padding_count_in_no_loss():
    label = replace(boxes([(4, 4, 20, 20)]), crowds=np.array([(0.0, 0, 32, 48)]), crowd_classes=np.array([0]))
    targets = torch.from_numpy(HEAD.targets(label, (48, 64)))[None]
    targets[..., 12:] = HEAD.padding
    logits = torch.ones(1, HEAD.width, 12, 16, requires_grad=True)
    HEAD.loss(logits, targets).backward()
    counts = logits.grad[0].abs().sum(0) > 0
    assert counts[2, 2] and counts[:, 8:12].all()
    assert not counts[6:, :8].any() and not counts[:, 12:].any()


def test_empty_pictures_lower_every_score():
    logits = torch.ones(1, HEAD.width, 12, 16, requires_grad=True)
    HEAD.loss(logits, torch.from_numpy(HEAD.targets(boxes(), (48, 64)))[None]).backward()
    assert (logits.grad[0, :2] > 0).all() and (logits.grad[0, 2:] == 0).all()


def test_chance_is_about_what_the_best_even_map_costs_on_zoomed_targets():
    labels = box_scenes(5, size=(256, 256))[1]
    targets = torch.from_numpy(np.stack([HEAD.targets(x, x.size) for x in labels]))
    zoomed = [HEAD.zoomed(targets, cells) for cells in (40, 52, 64, 80, 102)]
    even = torch.zeros(HEAD.width, 1, 1, requires_grad=True)
    optimizer = torch.optim.Adam([even], 0.2)
    for _ in range(30):
        loss = sum(HEAD.loss(even.expand(5, -1, *x.shape[2:]), x) for x in zoomed) / len(zoomed)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert HEAD.chance_loss(labels, False) == pytest.approx(loss.item(), rel=0.15)


def test_decoding_is_that_of_torchvision():
    maps = noisy_maps(0)
    window = {"kernel_size": 3, "stride": 1, "padding": 1}
    smooth = 0.4 * maps[:2] + 0.6 * torch.nn.AvgPool2d(**window, count_include_pad=False)(maps[:2])
    classes, rows, columns = (smooth > LEAST_SCORE).nonzero().T
    ways, sides = maps[2:4, rows, columns].T, 16 * maps[4:, rows, columns].T.exp()
    ends, scores = torch.tensor([64, 48]), smooth[classes, rows, columns]
    centres = (4 * torch.stack([columns, rows], 1) + 2 + ways * sides).clamp(min=0).minimum(ends)
    corners = torch.cat([(centres - sides / 2).clamp(min=0), (centres + sides / 2).minimum(ends)], 1)
    peaks = (scores == torch.nn.MaxPool2d(**window)(smooth)[classes, rows, columns]).nonzero()[:, 0]
    kept = peaks[batched_nms(corners[peaks], scores[peaks], classes[peaks], 0.5)]
    votes = (box_iou(corners[kept], corners) > 0.5) * (classes[kept, None] == classes) * scores**2
    votes[range(len(kept)), kept] *= 2
    found = HEAD.decode(maps, (48, 64), (48, 64))
    assert 5 < len(kept) < len(peaks)
    assert found.classes.tolist() == classes[kept].tolist()
    np.testing.assert_allclose(found.scores, scores[kept], rtol=1e-5)
    np.testing.assert_allclose(found.corners, votes @ corners / votes.sum(1, keepdim=True), atol=1e-3)


@pytest.fixture(scope="module")
def session():
    nodes = Nodes("test")
    names = HEAD.decode_onnx(nodes, "maps", "size", "own_size")
    inputs = [helper.make_tensor_value_info("maps", TensorProto.FLOAT, [1, HEAD.width, None, None])]
    inputs += [helper.make_tensor_value_info(x, TensorProto.INT64, [2]) for x in ("size", "own_size")]
    outputs = [helper.make_empty_tensor_value_info(names[x]) for x in ("boxes", "scores", "classes")]
    graph = helper.make_graph(nodes, "test", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize(
    "maps",
    [noisy_maps(1), noisy_maps(2, (1, 1)), noisy_maps(3, (120, 130)), HEAD.activate(torch.zeros(6, 12, 16))],
    ids=["noise", "one cell", "past the limits", "nothing"],
)
def test_onnx_decodes_alike(session, maps):
    size, own_size = (4 * maps.shape[1] - 1, 4 * maps.shape[2] - 2), (300, 500)
    given = {"maps": maps[None].numpy(), "size": np.array(size), "own_size": np.array(own_size)}
    corners, scores, classes = session.run(None, given)
    found = HEAD.decode(maps, size, own_size)
    assert len(found.scores) <= MOST_BOXES
    np.testing.assert_allclose(scores, found.scores, atol=1e-6)
    assert_same(boxes(corners, classes), found, 0.01)


def test_a_student_is_taught_sure_boxes_and_spared_doubtful_ones():
    label = boxes([(2, 2, 18, 30), (24, 2, 40, 30), (46, 2, 62, 30)], [1, 0, 0])
    maps = perfect(HEAD.targets(label, label.size))
    maps[:2, :, 5:] *= 0.3
    maps[:2, :, 11:] *= 0.3
    guess = HEAD.guess(maps, label.size)
    assert_same(guess, label.only([0]), 0.25)
    assert_same(boxes(guess.crowds, guess.crowd_classes), label.only([1]), 0.25)
