"""An augmentation that erases the source's classes is used only where the user names it."""

import numpy as np
import pytest

import shiftune_models
from shiftune.diagnosis.short_runs import ShortRuns
from shiftune.engine.plan import make_plan
from shiftune.specs.spec import load_spec
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.store import ArrayStore
from toys import config_for, save, shapes


def arrows(count, seed):
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    images = random.integers(0, 80, (count, 32, 32), np.uint8)
    for image, label in zip(images, labels, strict=True):
        top, left = random.integers(2, 18, 2)
        for step in range(6):
            image[top + step : top + 12 - step, left + 2 * step : left + 2 * step + 2] = 230
        image[:] = image if label else image[:, ::-1].copy()
    return images, np.array(["left", "right"])[labels]


def colours(count, seed):
    labels = np.arange(count) % 3
    noise = np.random.default_rng(seed).integers(0, 40, (count, 16, 16, 3))
    return np.uint8(noise + 40 + 140 * np.eye(3)[labels, None, None]), labels


def places(count, seed):
    """A dot that is just left or just right of the middle."""
    images, labels = (
        np.random.default_rng(seed).integers(0, 40, (count, 32, 32), np.uint8),
        np.arange(count) % 2,
    )
    for image, label in zip(images, labels, strict=True):
        image[14:18, 14 + label : 18 + label] = 230
    return images, labels


def shuffled(count, seed):
    return shapes(count, seed)[0], np.random.default_rng(seed).permutation(count) % 5


def data_of(make, folder):
    return {
        role: save(folder / f"{role}.npz", *make(120, seed)) for seed, role in enumerate(("source", "target"))
    }


def used(make, backbone, folder, **space):
    """By the trials, the baselines and `doctor`."""
    spec = {"name": "a", "data": data_of(make, folder), "model": {"backbone": backbone}}
    plan, _ = make_plan(load_spec(spec | {"search": {"space": space}}), store := ArrayStore(folder))
    runs = [*plan.space.first_candidates(), *plan.space.baselines(12), ShortRuns.of(plan, store, store)]
    return {run.params["augmentation"] for run in runs}


@pytest.mark.parametrize(
    ("make", "backbone", "expected", "named"),
    [
        (arrows, "vgg9_small", "crop", "flip_crop"),
        (colours, "digits", "affine", "affine_colour"),
        (places, "digits", "none", "affine"),
        (arrows, "digits", "affine", None),
        (shuffled, "digits", "affine", None),
        (shapes, "vgg9_small", "flip_crop", None),
    ],
)
def test_a_search_leaves_it_out_and_says_so(make, backbone, expected, named, tmp_path, caplog):
    assert used(make, backbone, tmp_path) == {expected}
    assert f"augmentation {named!r}" in caplog.text if named else not caplog.text


def test_a_search_obeys_the_user(tmp_path, caplog):
    assert used(arrows, "vgg9_small", tmp_path, augmentation="flip_crop") == {"flip_crop"}
    assert not caplog.text


def test_train_leaves_it_out_unless_the_config_names_it(tmp_path):
    data, network = data_of(arrows, tmp_path), ModelConfig("vgg9_small", (1, 32, 32))
    model = shiftune_models.train(config_for("source_only", data, steps=150, model=network), device="cpu")
    assert model.config.params["augmentation"] == "crop"
    assert shiftune_models.evaluate(model, data["target"]).accuracy > 0.95
    named = config_for("source_only", data, steps=1, model=network, augmentation="flip_crop")
    assert shiftune_models.train(named, device="cpu").config.params["augmentation"] == "flip_crop"
