"""Masks and boxes are never taken for classes, and random labels are refused."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset

import shiftune
from shiftune import InputError, ShiftClassifier
from shiftune_models.configuration.config import DataConfig
from shiftune_models.data.draws import MARK
from shiftune_models.inputs.memory import save_data
from shiftune_models.inputs.opening import open_domains, open_samples
from shiftune_models.tasks.base import TypedLabels
from shiftune_models.tasks.classification.labels import find_classes

RANDOM = np.random.default_rng(0)
PHOTOS = RANDOM.integers(0, 256, (6, 16, 16), np.uint8)


def lay_out(root, photos, masks=(), notes=()):
    """Each is a pattern for the paths of six files, and a note has its content too."""
    for number, photo in enumerate(PHOTOS):
        pictures = {**dict.fromkeys(photos, photo), **dict.fromkeys(masks, np.uint8(255) * (photo > 128))}
        for pattern, content in (pictures | dict(notes)).items():
            file = root / pattern.format(number)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(content) if isinstance(content, str) else Image.fromarray(content).save(file)
    return root


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        (["images/{}.jpg"], ["masks/{}.png"]),
        (["train/img/a{}.png", "val/img/b{}.png"], ["train/labels/a{}.png", "val/labels/b{}.png"]),
        (["images/training/{}.jpg"], ["annotations/training/{}.png"]),
        (["JPEGImages/2007_{}.jpg"], ["SegmentationClass/2007_{}.png"]),
        (["images/2{}_training.tif"], ["1st_manual/2{}_manual1.gif"]),
        (["leftImg8bit/train/ulm_{}_leftImg8bit.png"], ["gtFine/train/ulm_{}_gtFine_labelIds.png"]),
        (["train/{}.png"], ["trainannot/{}.png"]),
        (["benign/{}.png", "malignant/{}.png"], ["benign/{}_mask.png", "malignant/{}_mask.png"]),
        (["images/{}.png"], ["outlines/{}.png"]),
    ],
)
def test_images_beside_their_masks_are_no_classes(photos, masks, tmp_path):
    with pytest.raises(InputError, match="That is segmentation"):
        open_samples(lay_out(tmp_path, photos, masks), "target")


@pytest.mark.parametrize(
    ("photos", "notes"),
    [
        (["images/{}.jpg"], {"labels/{}.txt": "0 0.5 0.5 0.2 0.1\n"}),
        (["train/images/{}.jpg", "valid/images/{}.jpg"], {"train/labels/{}.txt": "3 0.5 0.5 0.2 0.1"}),
        (["images/train2017/{}.jpg", "images/val2017/{}.jpg"], {"labels/val2017/{}.txt": "3 .5 .5 .2 .1"}),
        (
            ["JPEGImages/{}.jpg"],
            {"Annotations/{}.xml": "<annotation><object><bndbox/></object></annotation>"},
        ),
        (["images/{}.jpg"], {"annotations.json": json.dumps({"images": [], "annotations": []})}),
        (["{}.jpg"], {"_annotations.csv": "filename,class,xmin,ymin,xmax,ymax\n"}),
    ],
)
def test_images_beside_files_of_boxes_are_no_classes(photos, notes, tmp_path):
    with pytest.raises(InputError, match="That is object detection"):
        shiftune.init(lay_out(tmp_path, photos, notes=notes), tmp_path, task="classification")


@pytest.mark.parametrize(
    "classes",
    [("mask", "no_mask"), ("face", "mask"), ("bottles", "labels"), ("masks", "photos", "vases"), ("0", "1")],
)
def test_classes_that_are_named_like_masks_or_have_boxes_beside_them_are_classes(classes, tmp_path):
    lay_out(tmp_path, [name + "/{}.png" for name in classes], notes={classes[0] + "/{}.xml": "<bndbox/>"})
    assert sorted(set(open_domains(DataConfig(source=str(tmp_path)))["source"].labels())) == list(classes)


@pytest.mark.parametrize("folder", ["images/{}", "{}_images"])
def test_a_word_that_all_folders_have_makes_no_class_a_mask(folder, tmp_path):
    lay_out(tmp_path, [folder.format(name) + "/{}.png" for name in ("mask", "helmet")])
    assert len(set(open_domains(DataConfig(source=str(tmp_path)))["source"].labels())) == 2


@pytest.mark.parametrize(
    ("name", "header", "row", "task"),
    [
        ("t.csv", "image,mask", "{0}.png,m{0}.png", "segmentation"),
        ("t.csv", "image,mask,site", "{0}.png,m{0}.png,north", "segmentation"),
        ("t.csv", "image,EncodedPixels,site", "{0}.png,1 3,north", "segmentation"),
        ("t.txt", "", "{0}.png m{0}.png", "segmentation"),
        ("t.csv", "image,annotation", "{0}.png,{0}.xml", "object detection"),
        (
            "t.csv",
            "path,xmin,ymin,xmax,ymax,label",
            "{0}.png,1,2,8,9,cat\n{0}.png,3,2,7,9,dog",
            "object detection",
        ),
        ("t.txt", "", "{0}.png 10,20,30,40,0", "object detection"),
    ],
)
def test_a_list_of_masks_or_boxes_holds_no_classes(name, header, row, task, tmp_path):
    lay_out(tmp_path, ["{}.png"], ["m{}.png"])
    (tmp_path / name).write_text("\n".join([header, *map(row.format, range(6))]))
    with pytest.raises(InputError, match=f"That is {task}"):
        shiftune.init(tmp_path / name, tmp_path / name, task="classification")


@pytest.mark.parametrize(
    "names",
    [
        ["walking", "walking upstairs", "walking downstairs", "sitting"],
        ["cat", "wild cat", "dog", "wild dog"],
        ["red circle", "red square", "blue circle", "blue square"],
        ["sit", "stand", "sit_to_stand"],
        ["north", "east", "north-east"],
        ["orange", "juice", "orange juice", "milk", "tea", "water"],
        ["1", "2", "1-2", "1.2"],
        ["Home & Garden", "Home & Kitchen", "Kitchen & Dining"],
        ["shirt", "shirt|red", "shoe|red", "shoe|blue", "shirt|blue"],
    ],
)
def test_classes_that_share_words_are_classes(names):
    assert set(find_classes(TypedLabels(names, Path()), "source")) == set(names)


def test_the_estimator_refuses_masks():
    with pytest.raises(ValueError, match="segmentation"):
        ShiftClassifier().fit(RANDOM.normal(size=(30, 4)), RANDOM.integers(0, 2, (30, 8, 8)))


class Items(Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return self.item(torch.from_numpy(PHOTOS[index]), index % 2)


class Stream(IterableDataset):
    def __init__(self, item):
        self.items = Items(item)

    def __iter__(self):
        return (self.items[index] for index in torch.randperm(6).tolist())


@pytest.mark.parametrize("kind", [Items, Stream])
@pytest.mark.parametrize(
    ("item", "message"),
    [
        (lambda x, y: (x, torch.randint(99, ())), "random transforms"),
        (lambda x, y: (x + RANDOM.random(), y), "random transforms"),
    ],
)
def test_a_data_set_is_refused_by_what_it_gives(item, message, kind, tmp_path):
    with pytest.raises(InputError, match=message):
        save_data(kind(item), "source", tmp_path)


@pytest.mark.parametrize("kind", [Items, Stream])
@pytest.mark.parametrize(
    ("item", "task"),
    [
        (lambda x, y: (x, x > 128), "segmentation"),
        (lambda x, y: {"image": x, "mask": x > 128}, "segmentation"),
        (lambda x, y: (x, {"boxes": torch.tensor([[1, 2, 8, 9]] * y), "labels": [1] * y}), "detection"),
    ],
)
def test_a_data_set_shows_its_task(item, task, kind, tmp_path):
    assert open_domains(DataConfig(source=str(save_data(kind(item), "source", tmp_path)))).data.task == task


def test_a_transform_that_rarely_applies_is_found(tmp_path):
    rare = Items(lambda x, y: (x.flip(0) if random.random() < 0.01 else x, y))
    assert (save_data(rare, "target", tmp_path) / MARK).exists()


def test_a_shuffled_stream_has_no_random_transforms(tmp_path):
    assert sorted(
        open_samples(save_data(Stream(lambda *pair: pair), "source", tmp_path), "source").labels()
    ) == list("000111")
