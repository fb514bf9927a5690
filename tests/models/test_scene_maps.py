"""A scene's feature maps: where they come from, how tiles blend, and how they are stored."""

import re
import shutil
import tracemalloc
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import scene_toys
from shiftune.engine import backbones
from shiftune.engine.executor import InProcess
from shiftune.engine.kept import Kept
from shiftune.engine.plan import make_plan
from shiftune.engine.workload import prepare_workload
from shiftune.specs.spec import load_spec
from shiftune_models.arrays import ragged
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data import store as storing
from shiftune_models.data.bounds import bounded
from shiftune_models.data.domains import Domains
from shiftune_models.data.scene_maps import as_batch, maps_of, means_of
from shiftune_models.data.scenes import Scene
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import Unavailable
from shiftune_models.inputs.networks import build_encoder, fetch_backbone
from shiftune_models.inputs.opening import open_samples
from shiftune_models.inputs.scenes import networks, samples
from shiftune_models.nets.pyramid import Reading, Tapped, find_reading
from shiftune_models.nets.tiles import OVERLAP, RIM, TILE, add_tiled
from shiftune_models.tasks.segmentation.task import Segmentation
from shiftune_models.training import features
from shiftune_models.training.preparation import PreparedData

CPU = torch.device("cpu")


def row_of(seed, size):
    return Scene(scene_toys.scene(seed, size)[0], size).row()


def encoder_of(backbone, pretrained=False):
    model = ModelConfig(backbone, (3, 64, 64), pretrained, frozen=True, kind="scenes")
    return build_encoder(*fetch_backbone(model))


def plan_for(folder, kept=None, machine=None, space=None, **model):
    data = {"source": str(folder / "source"), "target": str(folder / "target")}
    spec = load_spec(
        {"name": "x", "data": data, "model": {"image_size": 64, **model}, "search": {"space": space or {}}}
    )
    return make_plan(spec, ArrayStore(folder / "store"), kept, machine or backbones.Machine(has_gpu=False))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return scene_toys.write_pair(tmp_path_factory.mktemp("pair"), 16)[0].parent


def test_tiles_of_a_convolution_give_what_the_whole_picture_does():
    pixels = np.random.default_rng(0).integers(0, 256, (TILE + 48, 2 * TILE + 16, 3), np.uint8)
    kernel = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    sizes = []

    def run(layers):
        sizes.append(layers[0].shape[2:])
        return [functional.conv2d(layers[0], kernel, stride=4, padding=2)]

    found = np.zeros((len(pixels) // 4, pixels.shape[1] // 4, 2), np.float32)
    add_tiled(run, [pixels], [found], CPU)
    assert sizes == [(TILE, TILE)] * 6
    np.testing.assert_allclose(found, run(as_batch([[pixels]], CPU))[0][0].permute(1, 2, 0), atol=0.01)


def test_tiles_that_disagree_leave_no_seam():
    levels = iter([0.0, 1.0, 0.0])
    found = np.zeros((16, 3 * TILE - 2 * OVERLAP, 1), np.float32)
    pixels = np.zeros((*found.shape[:2], 3), np.uint8)
    add_tiled(lambda layers: [torch.full_like(layers[0][:, :1], next(levels))], [pixels], [found], CPU)
    assert np.ptp(found) == 1 and abs(np.diff(found, axis=1)).max() < 1.01 / (OVERLAP - 2 * RIM)


def test_joined_backbones_give_the_stages_that_timm_does(tiny_resnet):
    import timm

    encoder = encoder_of(f"{tiny_resnet} + tiny", pretrained=True)
    (row,) = encoder.encode(ragged([row_of(0, (37, 70))]))
    pixels, *maps = maps_of(row)
    assert pixels.shape == (48, 80, 3) and np.array_equal(pixels[:37, :70], Scene.of(row).pixels)
    assert [(48 // len(x), x.shape[2]) for x in maps] == [*encoder.model.network.levels]
    assert [stride for stride, _ in encoder.model.network.levels] == [4, 8, 16] * 2
    network = timm.create_model(f"local-dir:{tiny_resnet}", pretrained=True).eval()
    inputs = (torch.tensor(pixels).permute(2, 0, 1)[None] / 255 - 0.4) / 0.3
    with torch.no_grad():
        stages = network.forward_intermediates(inputs, indices=[1, 2, 3], intermediates_only=True)
    for ours, theirs in zip(maps, stages, strict=False):
        np.testing.assert_allclose(ours, theirs[0].permute(1, 2, 0), rtol=2e-3, atol=2e-3)
    mean = stages[0].mean((0, 2, 3))
    np.testing.assert_allclose(means_of(row)[: len(mean)], mean / mean.norm(), atol=1e-3)
    assert np.array_equal(encoder.model.trained_part(ragged([row])), [means_of(row)])


@pytest.mark.parametrize("takes_any_size", [True, False])
def test_a_vits_tokens_lie_where_their_patches_do(takes_any_size):
    from timm.models import VisionTransformer

    torch.manual_seed(0)
    keys = {"embed_dim": 8, "depth": 1, "num_heads": 1, "reg_tokens": 2, "init_values": 1e-6}
    network = VisionTransformer(56, 7, dynamic_img_size=takes_any_size, **keys)
    reading = find_reading(network, 56, Reading((), (0.0,), (1.0,), pitch=16))
    assert reading.side == (0 if takes_any_size else 56)
    plain, marked = torch.zeros(2, 1, 3, 64, 128)
    marked[..., 16:32, 96:112] = 1
    with torch.no_grad():
        (before,), (after,) = map(Tapped(network, reading), (plain, marked))
    change = (after - before)[0].norm(dim=0)
    assert change.shape == (4, 8) and divmod(change.argmax().item(), 8) == (1, 6)


def test_maps_are_written_as_a_stream(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "_SCENE_BYTES_AT_ONCE", 200_000)
    encoder, store = encoder_of("tiny"), ArrayStore(tmp_path)

    def peak_bytes(count):
        digest = store.put(ragged([row_of((count, n), (128, 128)) for n in range(count)]))
        prepared = PreparedData(Domains(), encoder.digest)
        cache = features.FeatureCache(
            prepared,
            store,
            lambda model, digest, rows: features.encode_rows(encoder, store.open(digest), rows),
        )
        tracemalloc.start()
        name = cache.features(encoder.model, digest)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert np.array_equal(store.open(name)[-1], encoder.encode(store.open(digest)[-1:])[0])
        return peak

    assert peak_bytes(100) < 1.5 * peak_bytes(10)


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="It asks Linux what is resident.")
def test_rows_that_were_read_do_not_stay_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(storing, "_MOST_RESIDENT_BYTES", 2_000_000)
    store, digest = ArrayStore(tmp_path), "0" * 64
    store.put_rows((np.full(500_000 + n, n, np.uint8) for n in range(80)), 80, digest, is_ragged=True)
    rows = store.open(digest)[np.arange(80)[::-1]]
    assert [row.sum() for row in rows] == [n * (500_000 + n) for n in reversed(range(80))]
    resident = re.search(
        rf"{store.path(digest)}\n.*?Rss: +(\d+) kB", Path("/proc/self/smaps").read_text(), re.S
    )
    assert int(resident[1]) < 10_000


def test_a_frozen_search_takes_a_sample_of_a_large_domain(pair, monkeypatch, caplog):
    monkeypatch.setattr(samples, "_MOST_PIXELS", 12 * 48 * 64)
    plan, ids = plan_for(pair, backbone="tiny")
    assert len(plan.prepared.domains.source.labels) == len(ids) == 12
    assert sorted(ids) != [f"{number:02}.png" for number in range(12)]
    assert "a random 12 of the target's 16" in caplog.text
    assert len(plan_for(pair, backbone="tiny", frozen=False)[1]) == 16


def test_the_sample_of_the_source_shows_a_rare_class(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "_MOST_PIXELS", 0)
    source = scene_toys.write_pair(tmp_path, 60)[0]
    left_out = min({f"{number:02}.png" for number in range(60)} - {*plan_for(tmp_path, backbone="tiny")[1]})
    scene_toys.save(scene_toys.scene(0, classes=3)[1], source / "masks" / left_out)
    (source / "classes.txt").write_text("ground\nred\ngreen")
    labels = plan_for(tmp_path, backbone="tiny")[0].prepared.domains.source.labels
    assert len(labels) == 10 and sum(2 in mask.array() for mask in labels) == 1


def test_the_sample_is_spread_over_frames_that_share_their_names(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "_MOST_PIXELS", 0)
    scene_toys.write_domain(tmp_path / "source", 4)
    for scan, frame in np.ndindex(12, 4):
        scene_toys.save(scene_toys.scene((scan, frame))[0], tmp_path / f"target/scan{scan:02}/{frame}.png")
    ids = plan_for(tmp_path, backbone="tiny")[1]
    assert len(ids) == 10 and len({Path(name).stem for name in ids}) > 2


def test_the_sample_keeps_a_small_source_beside_a_large_one(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "_MOST_PIXELS", 0)
    places = [str(scene_toys.write_domain(tmp_path / str(count), count, count)) for count in (80, 2)]
    model = plan_for(scene_toys.write_pair(tmp_path, 4)[0].parent, backbone="tiny")[0].template.model
    source = open_samples(places, "source", DataConfig(task="segmentation"))
    kept = bounded(source, model, Segmentation(("ground", "red")))
    assert np.bincount(kept.origins()).tolist() == [8, 2]


def test_only_the_searched_styles_are_stored(pair):
    plan = plan_for(pair, backbone="tiny", space={"style": {"choices": ["none", "colour"]}})[0]
    store = ArrayStore(pair / "store")
    prepared = prepare_workload(plan, store, InProcess(plan.spec, store, ExitStack()).encode).prepared
    assert list(prepared.styled) == ["colour"]
    digests = prepared.domains.source.digest, prepared.styled["colour"], prepared.domains.target.digest
    source, styled, target = (np.mean([maps_of(x)[0][..., 2] for x in store.open(y)]) for y in digests)
    assert (
        abs(styled - target) < 2 < 20 < abs(source - target) and len(maps_of(store.open(digests[1])[0])) == 4
    )


def test_a_list_is_joined(pair, tiny_resnet, tmp_path):
    model = plan_for(pair, backbone=[str(shutil.copytree(tiny_resnet, tmp_path / "resnet")), "tiny"])[
        0
    ].template.model
    assert (model.label, model.frozen, len(model.network.levels)) == ("resnet + tiny", True, 6)


def test_a_gpu_fine_tunes_unless_the_search_began_frozen(pair):
    machine = backbones.Machine(has_gpu=True)
    assert not plan_for(pair, None, machine, backbone="tiny")[0].template.model.frozen
    assert plan_for(pair, replace(Kept(), frozen=True), machine, backbone="tiny")[0].template.model.frozen


def test_a_default_that_cannot_be_downloaded_gives_way_to_the_built_in_one(
    pair, tmp_path, monkeypatch, caplog
):
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setattr(networks, "_USUAL", (str(tmp_path),))
    assert plan_for(pair)[0].template.model.backbone == "tiny"
    assert "without pretrained weights" in caplog.text
    with pytest.raises(Unavailable):
        plan_for(pair, backbone=str(tmp_path))
