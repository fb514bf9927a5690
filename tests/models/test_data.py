import logging
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shiftune_models import InputError
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.batches import BatchStream
from shiftune_models.data.splits import validation_mask
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.images.augmentation import AUGMENTATIONS, _warp, mottle, recolour
from shiftune_models.inputs.opening import open_domains, open_samples
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.training.preparation import prepare_data
from toys import CLASSES, save, save_folders, shapes

SHAPE = (1, 16, 16)


@pytest.fixture
def store(tmp_path):
    return ArrayStore(tmp_path / "store")


def prepare(store, shape=SHAPE, **places):
    model, data = ModelConfig("digits" if len(shape) == 3 else "mlp", shape), DataConfig(**places)
    return prepare_data(open_domains(data), data, model, store)[0].domains


def test_folders_and_arrays_of_the_same_images_give_the_same_data(store, tmp_path):
    x, y = shapes(30, 0)
    from_folders = prepare(store, source=save_folders(tmp_path / "folders", x, y))
    from_array = prepare(store, source=save(tmp_path / "a.npz", x[::-1], np.array(CLASSES)[y][::-1]))
    assert from_folders.hashes() == from_array.hashes()
    labels = {image.tobytes(): label for image, label in zip(x, y, strict=True)}
    stored = store.open(from_folders.source.digest)
    assert [labels[image.tobytes()] for image in stored] == from_folders.source.labels.tolist()


@pytest.mark.parametrize(
    "saved_as",
    [lambda x: x[..., None], lambda x: x[:, None], lambda x: x.astype(float), lambda x: x.astype(np.int64)],
)
def test_other_layouts_of_the_same_pixels_give_the_same_data(saved_as, store, tmp_path):
    x, y = shapes(30, 0)
    other = prepare(store, source=save(tmp_path / "b.npz", saved_as(x), y[:, None].astype(float)))
    assert other.hashes() == prepare(store, source=save(tmp_path / "a.npz", x, y)).hashes()


def test_the_targets_folders_and_order_leave_no_trace(store, images, tmp_path):
    x, y = shapes(30, 1)
    targets = [
        save_folders(tmp_path / "classes", x, y),
        save_folders(tmp_path / "flat", x, y, names=("", "", "")),
        save(tmp_path / "reversed.npz", x[::-1], np.array([None] * 30)),  # reading this `y` would fail
    ]
    prepared = [prepare(store, source=images["source"], target=target).target for target in targets]
    assert prepared[0] == prepared[1] == prepared[2]
    assert list(vars(prepared[0])) == ["digest", "contents", "draws"] and prepared[0].draws is None
    assert prepared[0].contents.tolist() == prepared[2].contents.tolist()


def test_domains_may_differ_in_size_channels_and_count(store, images, tmp_path):
    (tmp_path / "photos").mkdir()
    for number, size in enumerate([(40, 30), (9, 9)]):
        Image.new("RGB", size, (255, 0, 0)).save(tmp_path / "photos" / f"{number}.PNG")
    domains = prepare(store, (3, 20, 20), source=images["source"], target=str(tmp_path / "photos"))
    assert store.open(domains.source.digest).shape == (240, 3, 20, 20)
    assert store.open(domains.target.digest).mean((2, 3)).tolist() == [[255, 0, 0]] * 2


def test_data_is_decoded_once_until_it_changes(store, tmp_path):
    folder = save_folders(tmp_path / "source", *shapes(30, 0))
    first = prepare(store, source=folder).source.digest
    written = store.path(first).stat().st_mtime_ns
    assert prepare(store, source=folder).source.digest == first
    assert store.path(first).stat().st_mtime_ns == written
    Image.new("L", (16, 16)).save(tmp_path / "source" / "down" / "0001.png")
    assert prepare(store, source=folder).source.digest != first


def test_labels_map_by_name_and_a_missing_class_is_a_warning(tmp_path, caplog):
    folder = save_folders(tmp_path / "audit", *shapes(6, 0), names=("across", "DOWN", "square"))
    shutil.rmtree(tmp_path / "audit" / "across")
    with caplog.at_level(logging.WARNING):
        assert Classification(CLASSES).labels.encode(
            open_samples(folder, "audit").typed_labels()
        ).tolist() == [
            1,
            1,
            2,
            2,
        ]
    assert "missing these classes of the source: 'across'" in caplog.text


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.eye(4), np.zeros(4), "has one class"),
        (np.eye(4), None, "has no array `y`"),
        (np.eye(4), np.arange(3), "4 samples"),
        (np.eye(4), np.linspace(0, 1, 4), "labels for regression"),
        (np.eye(4), np.tril(np.ones((4, 2))), "labels for multilabel"),
        (np.eye(4), np.arange(4), "too small"),
        (np.full((4, 4), np.nan), np.arange(4), r"a gap \(NaN\) or infinity in row 0"),
        (np.zeros((4, 5, 5, 5)), np.arange(4), "1 or 3 channels"),
        (np.zeros((4, 5, 5)), np.arange(4), "holds images, but the model reads vectors"),
    ],
)
def test_bad_arrays_are_refused_by_cause(x, y, message, store, tmp_path):
    with pytest.raises(InputError, match=message):
        prepare(store, (4,), source=save(tmp_path / "bad.npz", x, y))


def test_bad_folders_are_refused_by_cause(store, tmp_path):
    with pytest.raises(InputError, match="There are no images"):
        prepare(store, source=str(tmp_path))
    with pytest.raises(InputError, match="no class folder"):
        prepare(store, source=save_folders(tmp_path / "flat", *shapes(6, 0), names=("", "", "")))
    folder = save_folders(tmp_path / "source", *shapes(6, 0))
    (tmp_path / "source" / "down" / "torn.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=r"torn\.png"):
        prepare(store, source=folder)


@given(st.lists(st.integers(1, 60), min_size=2, max_size=5), st.floats(0.05, 0.5))
def test_the_split_is_stratified_and_keeps_copies_together(counts, fraction):
    labels = np.repeat(np.arange(len(counts)), counts).repeat(2)
    held_out = validation_mask(labels, np.arange(sum(counts)).repeat(2), fraction)
    assert (held_out[::2] == held_out[1::2]).all()
    for label, count in enumerate(counts):
        held = held_out[labels == label].sum() / 2
        assert min(1, count - 1) <= held < count
        assert abs(held - fraction * count) <= 1


@given(st.integers(1, 40), st.integers(2, 9))
def test_each_pass_of_batches_holds_each_row_once(count, batch_size):
    rows = np.arange(count) * 2
    samples = np.arange(2 * count, dtype=np.float32)[:, None]
    stream = BatchStream(samples, rows, batch_size, (0,), torch.device("cpu"), np.arange(2 * count))
    drawn = torch.cat([stream.inputs(step)[:, 0] for step in range(300)]).numpy()
    passes = drawn[: len(drawn) // count * count].reshape(-1, count)
    assert (np.sort(passes) == rows).all()
    assert stream.labels(3).tolist() == stream.inputs(3)[:, 0].tolist()


@pytest.mark.parametrize("name", ["affine", "flip_crop"])
def test_augmentation_moves_each_image_its_own_way_and_keeps_the_background(name):
    torch.manual_seed(0)
    images = torch.full((2, 3, 16, 16), 0.8)
    assert torch.allclose(AUGMENTATIONS[name](images), images)
    images[:, :, 5:9, 4:7] = 0
    first, second = AUGMENTATIONS[name](images)
    assert not torch.allclose(first, second)
    assert first.min() < 0.1


def test_recolouring_keeps_each_channels_pattern_and_range_and_inverts_half():
    torch.manual_seed(0)
    images = torch.tensor([[0.0, 0.25, 1.0]]).expand(500, 3, 1, 3)
    dark, between, light = recolour(images).flatten(2).unbind(2)
    torch.testing.assert_close(between, 0.75 * dark + 0.25 * light)
    assert min(dark.min(), light.min()) >= 0 and max(dark.max(), light.max()) <= 1
    assert (light - dark).abs().min() >= 0.2 - 1e-6
    inverted = (light < dark).float()
    assert inverted.mean().item() == pytest.approx(1 / 2, abs=0.05)
    assert inverted.prod(1).mean().item() == pytest.approx(1 / 8, abs=0.05)


def test_mottling_follows_each_images_contrast_and_is_alike_in_its_channels():
    images = torch.rand(400, 1, 24, 24, generator=torch.Generator().manual_seed(0)).expand(-1, 3, -1, -1)

    def noise(contrast):
        torch.manual_seed(0)
        return mottle(contrast * images) - contrast * images

    torch.testing.assert_close(noise(0.5), noise(1) / 2)
    torch.testing.assert_close(noise(1)[:, 0], noise(1)[:, 2])
    assert not noise(0).any()
    relative = noise(1).std((1, 2, 3)) / images.std()
    assert relative.min() < 0.2 and relative.max() > 1


def test_a_warp_samples_where_torchs_own_grid_does():
    random = torch.Generator().manual_seed(0)
    images, matrices = torch.rand(4, 3, 10, 14, generator=random), torch.randn(4, 2, 3, generator=random)
    images[:, :, ::9, ::13] = 0  # the background
    grid = torch.nn.functional.affine_grid(matrices, images.shape, align_corners=False)
    expected = torch.nn.functional.grid_sample(images, grid, align_corners=False)
    torch.testing.assert_close(_warp(images, *matrices.flatten(1).T), expected)


@pytest.mark.parametrize(("peak", "read_as"), [(1, 1), (2.4, 2.4), (254.5, 254.5 / 255), (262, 262 / 255)])
def test_float_images_keep_their_detail(peak, read_as, store, tmp_path):
    x, y = shapes(30, 0)
    images = store.open(prepare(store, source=save(tmp_path / "a.npz", x / x.max() * peak, y)).source.digest)
    assert images.max() == pytest.approx(read_as)
    assert len(np.unique(images)) == len(np.unique(x))


def test_images_on_scales_far_apart_get_a_warning(store, images, tmp_path, caplog):
    prepare(store, source=images["source"], target=save(tmp_path / "a.npz", shapes(30, 1)[0] * 16.0))
    assert "the source's 1." in caplog.text


def test_a_path_after_an_unknown_user_is_just_missing():
    with pytest.raises(InputError, match="~no-such-user"):
        open_samples("~no-such-user/photos", "source")
