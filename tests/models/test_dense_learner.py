"""The decoder, segmentation's head, and the learner that masks and boxes share."""

import math
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import helper
from torch.nn import functional

from scene_toys import scene, write_pair
from shiftune_models.arrays import ragged
from shiftune_models.data.scene_maps import as_batch, blank_row, maps_of
from shiftune_models.data.scenes import Scene
from shiftune_models.data.styles import match_colours, match_spectrum
from shiftune_models.errors import InputError
from shiftune_models.io.onnx_nodes import OPSET, Nodes
from shiftune_models.nets.standardiser import Standardiser, moments_of, pooled, with_detail
from shiftune_models.tasks.segmentation.head import MaskHead
from shiftune_models.tasks.segmentation.mask import IGNORED, Mask
from shiftune_models.training.dense.crops import Crops
from shiftune_models.training.dense.muon import orthogonalised
from shiftune_models.training.resolution import resolve
from toys import drafted, trained, trainer_for

CPU = torch.device("cpu")


def test_the_loss_is_cross_entropy_and_dice_over_the_classes_that_are_there():
    random = torch.Generator().manual_seed(0)
    logits = torch.randn(2, 4, 5, 6, generator=random, requires_grad=True)
    labels = torch.randint(3, (2, 1, 5, 6), generator=random, dtype=torch.uint8)
    labels[:, :, 0] = IGNORED
    shares, truth = logits.detach().softmax(1).numpy()[:, :, 1:], labels.numpy()[:, 0, 1:]
    dice = [
        (2 * shares[:, n][truth == n].sum() + 1) / (shares[:, n].sum() + (truth == n).sum() + 1)
        for n in range(3)
    ]
    cross_entropy = functional.cross_entropy(logits, labels[:, 0].long(), ignore_index=IGNORED)
    loss = MaskHead(4).loss(logits, labels)
    assert loss.item() == pytest.approx(cross_entropy.item() + 1 - np.mean(dice), abs=1e-5)
    loss.backward()
    assert not logits.grad[:, :, 0].any() and logits.grad[:, :, 1:].all()
    assert MaskHead(4).loss(logits, torch.full_like(labels, IGNORED)) == 0


def test_the_chance_loss_is_that_of_a_constant_map():
    mask, head = scene(0, (96, 128), classes=3)[1], MaskHead(3)
    logits = torch.tensor(np.log(np.bincount(mask.ravel()))).view(1, 3, 1, 1).expand(1, 3, 96, 128)
    loss = head.loss(logits, torch.tensor(mask)[None, None]).item()
    assert head.chance_loss(ragged([Mask.of(mask)]), False) == pytest.approx(loss, abs=2e-3)


def test_a_mask_is_the_likeliest_class_at_the_pictures_own_size():
    maps = torch.randn(5, 6, 8, generator=torch.Generator().manual_seed(0)).softmax(0)
    best = functional.interpolate(maps[None], (13, 20), mode="bilinear")[0].max(0)
    mask = MaskHead(5, discount=0).decode(maps, (6, 8), (13, 20))
    assert np.array_equal(mask.array(), best.indices)
    assert mask.certainty == pytest.approx(maps.numpy().max(0).mean())


def test_a_close_call_goes_to_the_class_that_fills_less_of_the_picture():
    small = torch.zeros(10, 10)
    small[0, :3] = torch.tensor([0.38, 0.42, 0.9])
    maps = torch.stack([1 - small, small])
    found, swapped = (MaskHead(2).decode(x, (10, 10), (10, 10)).array() for x in (maps, maps.flip(0)))
    assert np.flatnonzero(found).tolist() == [1, 2] and np.array_equal(swapped, 1 - found)


@pytest.mark.parametrize("own_size", [(20, 30), (47, 61), (9, 70)])
def test_onnx_decodes_the_same_mask(own_size):
    random = torch.Generator().manual_seed(0)
    maps = (torch.randn(3, 20, 30, generator=random) + torch.arange(3)[:, None, None]).softmax(0)
    head, nodes = MaskHead(3), Nodes("head")
    found = head.decode_onnx(
        nodes, nodes.constant(maps[None].numpy(), np.float32), "", nodes.integers(*own_size)
    )
    graph = helper.make_graph(nodes, "head", [], [helper.make_empty_tensor_value_info(found["mask"])])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)
    (mask,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})
    assert np.array_equal(mask, head.decode(maps, (20, 30), own_size).array())


def test_colour_matching_undoes_a_change_of_tones():
    pixels = np.random.default_rng(0).integers(40, 140, (30, 40, 3), np.uint8)
    toned = (pixels.astype(int) ** 2 // 80).astype(np.uint8)
    assert np.array_equal(match_colours(toned, np.repeat(pixels, 2, axis=0)), pixels)


def test_fourier_matching_swaps_the_amplitudes_of_the_slowest_waves():
    ours, theirs = (
        np.random.default_rng(0).integers([[[[60]]], [[[90]]]], 200, (2, 21, 30, 3)).astype(np.uint8)
    )
    spectrum, wanted = (np.fft.fft2(x, axes=(0, 1)) for x in (ours, theirs))
    slow = np.ix_(range(-2, 3), range(-2, 3))
    spectrum[slow] *= abs(wanted[slow]) / abs(spectrum[slow])
    assert np.array_equal(match_spectrum(ours, theirs), np.fft.ifft2(spectrum, axes=(0, 1)).real.round())


def test_muon_keeps_a_steps_directions_and_evens_out_their_lengths():
    left, _, right = torch.linalg.svd(torch.randn(9, 4, generator=torch.Generator().manual_seed(0)), False)
    lengths = left.T @ orthogonalised(left @ torch.diag(torch.tensor([50.0, 20, 5, 2])) @ right) @ right.T
    assert torch.allclose(lengths, lengths.diag().diag(), atol=1e-4)
    assert 0.6 < lengths.diag().min() <= lengths.diag().max() < 1.3


def test_standardising_each_picture_removes_its_contrast_and_brightness():
    random = torch.Generator().manual_seed(0)
    layers = [torch.rand(3, 3, 32, 32, generator=random), torch.randn(3, 5, 8, 8, generator=random)]
    standardiser = Standardiser([5], per_image=True)
    for ours, theirs in zip(
        *(standardiser([k * x + k for x in layers], False) for k in (1, 0.5)), strict=True
    ):
        assert torch.allclose(ours, theirs, atol=0.01)
    variance, mean = torch.var_mean(layers[1], (0, 2, 3), correction=0)
    assert torch.allclose(pooled(moments_of(with_detail(layers)))[:, -5:], torch.stack([mean, variance]))


def rows_of(masks):
    """The pixels and a feature map both show the mask."""
    rows = [blank_row(Scene(np.dstack([x] * 3), x.shape), [(4, 1)]) for x in masks]
    for pixels, features in map(maps_of, rows):
        features[:] = pixels[::4, ::4, :1]
    return ragged(rows), ragged([Mask.of(x) for x in masks])


def test_a_crop_keeps_pixels_maps_and_labels_together_and_pads_a_small_scene():
    scenes, labels = rows_of([scene(0, (100, 150), 4)[1], scene(1, (20, 37), 4)[1]])
    drawn = Crops(MaskHead(4), scenes, np.arange(2), labels).draw((0,), 40, 48, CPU)
    (pixels, features), counts = drawn.layers, drawn.targets != IGNORED
    assert torch.equal((255 * pixels[:, :1]).round()[counts], drawn.targets[counts].float())
    assert torch.equal((255 * pixels[:, :1, ::4, ::4]).round(), features)
    is_small = counts.sum((1, 2, 3)) == 20 * 37
    whole = moments_of(with_detail(as_batch([maps_of(scenes[1])], CPU)))
    assert 0 < is_small.sum() < 40 and (drawn.moments[is_small] == whole).all()


def test_a_class_in_one_corner_of_one_picture_is_in_many_crops():
    masks = np.zeros((20, 128, 128), np.uint8)
    masks[7, -3:, :3] = 1
    scenes, labels = rows_of(masks)
    targets = Crops(MaskHead(2), scenes, np.arange(20), labels).draw((0,), 100, 48, CPU).targets
    is_shown = targets.flatten(1).any(1)
    assert is_shown[:50].sum() < 3 and 15 < is_shown[50:].sum() < 35


@pytest.fixture(scope="module")
def configure(tmp_path_factory):
    source, target, _ = write_pair(tmp_path_factory.mktemp("pair"), classes=3, tint=90)

    def configured(method, steps=30, **params):
        model = {"backbone": "tiny", "image_size": 64}
        config = drafted(method, {"source": source, "target": target}, steps, model, crop=48, **params)
        return replace(config, train=replace(config.train, batch_size=4))

    return configured


def miou(learner, on_source=False):
    """The target's masks are found by its pictures, since the store has them in an order of its own."""
    domains = learner.prepared.domains
    scenes = learner.open_array((domains.source if on_source else domains.target).digest)
    known = {x.tobytes(): y for x, y in (scene((1, n), classes=3, tint=90) for n in range(12))}
    truth = domains.source.labels
    if not on_source:
        truth = ragged([Mask.of(known[Scene.of(x).pixels.tobytes()]) for x in scenes])
    return learner.task.metrics.score("miou", learner.model.infer(scenes, on_source).outputs, truth)


@pytest.fixture(scope="module")
def unadapted(configure, tmp_path_factory):
    return trained(configure("source_only", input_norm="fixed"), tmp_path_factory.mktemp("store"))


def test_it_learns_the_source(unadapted):
    assert miou(unadapted, on_source=True) > 0.85


@pytest.mark.parametrize(
    ("norm", "style"), [("per_domain", "none"), ("fixed", "colour"), ("fixed", "fourier")]
)
def test_each_way_of_matching_gains_on_a_tinted_target(norm, style, configure, unadapted, tmp_path):
    matched = trained(configure("matched", input_norm=norm, style=style), tmp_path)
    assert miou(matched) > miou(unadapted) + 0.1


def test_reversal_keeps_the_discriminator_from_learning_and_a_run_resumes_exactly(configure, tmp_path):
    def domain_losses(learner):
        return [report.curves["domain_loss"] for report in learner.run()]

    free, first, second, resumed = (
        trainer_for(configure("dann", input_norm="fixed", alpha_max=x), tmp_path) for x in (0, 3, 3, 3)
    )
    losses = domain_losses(first)
    assert domain_losses(free)[-1] < 0.5 * math.log(2) < losses[-1]
    next(second.run())
    ours, theirs = second.discriminator_inputs(100)
    assert ours.shape == theirs.shape and len(ours) >= 100
    resumed.restore(second.checkpoint())
    assert domain_losses(resumed) == losses[1:] and resumed.model.weights() == first.model.weights()


@pytest.mark.parametrize("method", ["source_only", "dann", "coral", "dan"])
def test_a_step_never_waits_for_the_device(method, configure, tmp_path):
    values = trainer_for(configure(method), tmp_path, "meta").step()
    assert all(x.is_meta for x in values.values())
    assert ("domain_loss" in values) == (method != "source_only")


def test_the_baseline_cannot_see_the_target_and_unsuited_methods_are_refused(configure, tmp_path):
    for params in ({"style": "colour"}, {"input_norm": "per_domain"}):
        with pytest.raises(InputError, match=next(iter(params))):
            resolve(configure("source_only", **params))
    for method in ("dsn", "adda", "cdan"):
        with pytest.raises(InputError, match=f"{method} cannot do segmentation"):
            trainer_for(configure(method), tmp_path)
