"""Boxes as people keep them. Each way gives the same labels as a clean file, or a message with the cause."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from torchvision.tv_tensors import BoundingBoxes

from box_toys import CLASSES, WRITERS, box_scenes, boxes, write_boxes, write_coco, write_voc, write_yolo
from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.inputs.opening import open_domains, open_samples
from shiftune_models.inputs.scenes.boxes.memory import boxes_text
from shiftune_models.tasks.detection.task import Detection
from shiftune_models.tasks.parts import TypedLabels

COUNT = 6
TASK = Detection(CLASSES, category_ids=(1, 2))
DATA = DataConfig(task="detection")
CLEAN = [*map(TASK.labels.write, box_scenes(COUNT)[1])]


def read(folder):
    return [*map(TASK.labels.write, TASK.labels.encode(open_samples(folder, "source", DATA).typed_labels()))]


def edited(pattern, old, new, count=0):
    def change(folder):
        for file in folder.glob(pattern):
            file.write_bytes(re.sub(old, new, file.read_text(), count=count).encode())

    return change


def encoded(pattern, encoding):
    return lambda folder: [x.write_bytes(x.read_text().encode(encoding)) for x in folder.glob(pattern)]


def moved(pattern, place):
    def change(folder):
        for file in list(folder.glob(pattern)):
            (folder / place.format(file.name)).parent.mkdir(parents=True, exist_ok=True)
            file.rename(folder / place.format(file.name))

    return change


def removed(pattern):
    return lambda folder: [file.unlink() for file in list(folder.glob(pattern))]


def added(name, text):
    return lambda folder: (folder / name).write_text(text)


def in_coco(part, change):
    def edit(folder):
        document = json.loads((folder / "annotations.json").read_text())
        document[part] = [own | change(own) for own in document[part]]
        (folder / "annotations.json").write_text(json.dumps(document))

    return edit


def each_bbox(change):
    return in_coco("annotations", lambda own: {"bbox": change(*own["bbox"])})


def in_yolo(change):
    def line(found):
        return " ".join([found[1], *(f"{x:.6f}" for x in change(*map(float, found[2].split())))])

    return edited("labels/*", r"(?m)^(\d) (.*)", line)


def outline(x, y, width, height):
    return x - width / 2, y, x, y - height / 2, x + width / 2, y, x, y + height / 2


JSON, TXT, XML = "annotations.json", "labels/*", "annotations/*"
NO_LIST = removed("classes.txt")
PART = (
    "<part><name>tip</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
)
SAME = {
    "coco": [],
    "coco by any name": [moved(JSON, "export 3.json")],
    "coco as published": [moved(JSON, "annotations/instances_a.json"), moved("images/*", "a/{}")],
    "coco from roboflow": [moved(JSON, "train/_annotations.coco.json"), moved("images/*", "train/{}")],
    "coco with text ids": [edited(JSON, r'"image_id": (\d+)', r'"image_id": "\1"')],
    "coco with gaps in ids": [edited(JSON, r'id": (\d+)', r'id": \g<1>0')],
    "coco with an unused class": [edited(JSON, r'"categories": \[', r'\g<0>{"id": 0, "name": "all"}, ')],
    "coco from windows": [edited(JSON, "scene_", r"C:\\\\data\\\\Scene_"), encoded(JSON, "utf-16")],
    "coco of converted pictures": [edited(JSON, r"\.png", ".JPG"), encoded(JSON, "utf-8-sig")],
    "coco without sizes": [edited(JSON, r', "height": 48, "width": 64', "")],
    "coco beside results": [added("found.json", '[{"image_id": 1, "bbox": [1, 2, 3, 4]}]')],
    "yolo": [],
    "yolo beside other json": [added("notes.json", '{"categories": [{"id": 0, "name": "brick"}]}')],
    "yolo beside its pictures": [moved(TXT, "images/{}"), moved("classes.txt", "images/obj.names")],
    "yolo in parts": [moved(TXT, "labels/train/{}"), moved("images/*", "images/train/{}")],
    "yolo without a file for an empty picture": [removed("labels/scene_05.txt")],
    "yolo from windows": [edited("**/*.txt", "\n", "\r\n\r\n"), encoded("**/*.txt", "utf-8-sig")],
    "yolo in utf-16": [encoded("**/*.txt", "utf-16")],
    "yolo with decimal commas": [edited(TXT, r"\.", ",")],
    "yolo with commas": [edited(TXT, " ", ",")],
    "yolo with tabs and float classes": [edited(TXT, r"(?m)^(\d) ", r"\1.0\t")],
    "yolo with three digits": [in_yolo(lambda *row: np.round(row, 3))],
    "yolo with confidences": [in_yolo(lambda *row: (*row, 0.87))],
    "yolo with polygons": [in_yolo(outline)],
    "yolo with keypoints": [
        in_yolo(lambda *row: (*row, 0.1, 0.1)),
        added("data.yaml", "kpt_shape: [1, 2]\nnames: [brick, leaf]"),
    ],
    "yolo with data.yaml": [NO_LIST, added("data.yaml", "names:\n  1: leaf\n  0: brick\n  2: no")],
    "yolo with a numbered list": [added("classes.txt", "0 brick\n1 leaf")],
    "yolo without names": [NO_LIST],
    "yolo beside notes": [added("train.txt", "images/scene_00.png"), added("README.txt", "Taken in 2024")],
    "voc": [],
    "voc as published": [moved(XML, "Annotations/{}"), moved("images/*", "JPEGImages/{}")],
    "voc with parts": [edited(XML, "<object>", f"<object>{PART}")],
    "voc with floats": [edited(XML, r"(\d)</x", r"\1.0</x"), edited(XML, r"(\d)</y", r"\1,0 </y")],
    "voc with stale names and sizes": [edited(XML, "scene_", "IMG"), edited(XML, r"\d+</width", "0</width")],
    "voc in utf-16": [encoded(XML, "utf-16")],
}
BOMB = '<!DOCTYPE annotation [<!ENTITY a "aaaa">]><annotation>&a;</annotation>'
REFUSED = [
    ("coco", each_bbox(lambda x, y, w, h: [x, y, x + w, y + h]), r"seem to be \[left, top, right"),
    ("coco", each_bbox(lambda x, y, w, h: [x + 40, y, w, h]), r"scene_00.*outside its picture of 64 x 48"),
    ("coco", each_bbox(lambda x, y, w, h: [x + w, y, -w, h]), "inverted"),
    ("coco", each_bbox(lambda x, y, w, h: [x / 64, y / 48, w / 64, h / 48]), "over a pixel"),
    ("coco", each_bbox(lambda x, y, w, h: [x, y, w, None]), "annotation 1 has 'None' in place of a number"),
    ("coco", each_bbox(lambda *bbox: []), "annotation 1 has no `bbox`"),
    ("coco", in_coco("images", lambda own: {"width": 128}), "128 x 48 pixels, but .* has 64 x 48"),
    ("coco", in_coco("images", lambda own: {"id": 1}), "two images have the id 1"),
    ("coco", in_coco("annotations", lambda own: {"category_id": 0}), "category_id 0, which `categories`"),
    ("coco", edited(JSON, "scene_01", "scene_00"), "different boxes"),
    ("coco", edited(JSON, r'"categories.*', ""), "not valid JSON"),
    ("coco", edited(JSON, "file_name", "name"), "'file_name' is missing"),
    *((form, removed("images/scene_01.png"), "no picture .*scene_01") for form in WRITERS),
    ("coco", lambda x: shutil.copy(x / "images/scene_00.png", x / "images/new.png"), "missing .*new.png"),
    ("voc", removed("annotations/scene_01.xml"), "missing .*scene_01.png"),
    ("yolo", removed("labels/scene_0[1-4].txt"), "missing .*scene_01.png"),
    ("yolo", in_yolo(lambda x, y, w, h: (64 * x, 48 * y, 64 * w, 48 * h)), "line 1 .* seems to be in pixels"),
    ("yolo", in_yolo(lambda x, y, w, h: (x - w / 2, y - h / 2, x + w / 2, y + h / 2)), "outside"),
    ("yolo", in_yolo(lambda *row: (*row, -0.7)), "ends in -0.7, which is no confidence"),
    ("yolo", in_yolo(lambda x, y, w, h: (x, y, w, h, x, y, x + w / 4, y)), "followed by key points"),
    ("yolo", in_yolo(lambda x, y, w, h: (x, y, w, h, x, y, 1, 0, 0, 0)), "followed by key points"),
    ("yolo", edited(TXT, r"(?m)^1", "2"), "class 2, which .*classes.txt does not name"),
    ("yolo", added("labels/scene_01.txt", "0 0.5 0.5 0.1"), "scene_01.txt, line 1 is no box"),
    ("yolo", added("data.yaml", "names: [leaf, brick]"), "name the classes differently"),
    ("voc", edited(XML, "<xmin>", "<xmin>5"), "scene_00.xml.* inverted"),
    ("voc", edited(XML, "bndbox", "robndbox"), "object 1 needs"),
    ("voc", added("annotations/scene_01.xml", ""), "scene_01.xml is not plain XML"),
    ("voc", added("annotations/scene_01.xml", BOMB), "scene_01.xml is not plain XML"),
]


@pytest.mark.parametrize("way", SAME)
def test_each_way_of_saving_gives_the_same_labels(way, tmp_path):
    folder = write_boxes(tmp_path / "set", COUNT, form=way.split()[0])
    for change in SAME[way]:
        change(folder)
    assert read(folder) == CLEAN
    assert read(next(folder.rglob("*.png")).parent) == CLEAN  # The labels are found beside that, too.


@pytest.mark.parametrize(("form", "change", "message"), REFUSED)
def test_a_fault_is_named(form, change, message, tmp_path):
    change(write_boxes(tmp_path, COUNT, form=form))
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def one_picture(folder, label, write, name="a.png", **options):
    (folder / "images").mkdir(parents=True)
    Image.new("L", label.size[::-1]).save(folder / "images" / name)
    write(folder, {name: label}, **options)
    return folder


@pytest.mark.parametrize(("decimals", "digits"), [(2, 6), (1, 5)])
def test_formats_agree_whatever_their_order_and_rounding(decimals, digits, tmp_path):
    starts = np.random.default_rng(0).uniform(1, 900, (40, 2))
    label = boxes(np.hstack([starts, starts + 77.77]).round(decimals), np.arange(40) % 2, size=(1000, 1333))
    backwards = replace(label, classes=1 - label.classes).only(np.arange(40)[::-1])
    folders = [
        one_picture(tmp_path / "coco", label, write_coco),
        one_picture(tmp_path / "yolo", backwards, write_yolo, classes=CLASSES[::-1], digits=digits),
        one_picture(tmp_path / "voc", backwards, write_voc, classes=CLASSES[::-1]),
    ]
    typed = [open_samples(folder, "source", DATA).typed_labels() for folder in folders]
    tasks = [Detection.fit(own, "source", DATA) for own in typed]
    assert [task.classes for task in tasks] == [CLASSES] * 3
    assert [task.category_ids for task in tasks] == [(1, 2), (2, 1), ()]
    assert len({task.labels.encode(own)[0] for task, own in zip(tasks, typed, strict=True)}) == 1


@pytest.mark.parametrize("first", [0, 1])
def test_voc_counts_from_1_unless_a_corner_is_0(first, tmp_path):
    label = boxes([(0, 3, 10, 20), (30, 30, 64, 48)])
    assert read(one_picture(tmp_path, label, write_voc, first=first)) == [TASK.labels.write(label)]


def test_difficult_objects_are_crowds(tmp_path):
    label = boxes([(2, 3, 10, 20), (30, 30, 40, 40)])
    crowded = replace(label.only([1]), crowds=label.corners[:1], crowd_classes=label.classes[:1])
    edited(XML, "<difficult>0", "<difficult>1", 1)(one_picture(tmp_path / "voc", label, write_voc))
    coco = one_picture(tmp_path / "coco", crowded, write_coco)
    assert read(tmp_path / "voc") == read(coco) == [TASK.labels.write(crowded)]


def test_rounding_is_cut_off_and_a_box_without_area_is_left_out(tmp_path, caplog):
    one_picture(tmp_path, boxes([(-0.4, 3, 65, 20), (5, 5, 5, 9)]), write_coco)
    assert read(tmp_path) == [TASK.labels.write(boxes([(0, 3, 64, 20)]))]
    assert "1 boxes have no area" in caplog.text


@pytest.mark.parametrize("heeds_exif", [True, False])
def test_boxes_turn_with_their_pictures(heeds_exif, tmp_path):
    (tmp_path / "images").mkdir()
    stored = Image.new("L", (64, 48))
    stored.paste(255, (4, 10, 24, 18))
    drawn, expected = {}, []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        file = tmp_path / "images" / f"{orientation}.png"
        stored.save(file, exif=exif)
        with Image.open(file) as image:
            upright = ImageOps.exif_transpose(image)
        seen = upright if heeds_exif else stored
        drawn[file.name] = boxes([seen.getbbox()], size=seen.size[::-1])
        expected.append(TASK.labels.write(boxes([upright.getbbox()], size=upright.size[::-1])))
    write_coco(tmp_path, drawn)
    assert read(tmp_path) == expected


@pytest.mark.parametrize(("form", "is_said"), [("yolo", True), ("coco", False)])
def test_a_turn_that_the_labels_cannot_confirm_is_named(form, is_said, tmp_path, caplog):
    one_picture(tmp_path, boxes([(2, 3, 10, 20)]), WRITERS[form])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("L", (48, 64)).save(tmp_path / "images/a.png", exif=exif)
    read(tmp_path)
    assert ("turned by an EXIF tag" in caplog.text) == is_said


def test_masks_for_a_few_pictures_do_not_hide_the_boxes_of_all(tmp_path):
    (write_boxes(tmp_path, COUNT, form="voc") / "SegmentationClass").mkdir()
    Image.new("L", (64, 48)).save(tmp_path / "SegmentationClass/scene_00.png")
    assert open_domains(DataConfig(source=str(tmp_path))).data.task == "detection"


@pytest.mark.parametrize("form", WRITERS)
def test_parts_keep_their_own_labels_although_names_repeat(form, tmp_path):
    for seed, part in enumerate(["train", "val"]):
        write_boxes(tmp_path / part, COUNT, seed, form)
    assert read(tmp_path) == [*CLEAN, *map(TASK.labels.write, box_scenes(COUNT, 1)[1])]
    (tmp_path / "train/images/scene_01.png").unlink()
    with pytest.raises(InputError, match=r"no picture .*train"):
        read(tmp_path)


@pytest.mark.parametrize("form", WRITERS)
def test_labels_of_a_few_pictures_leave_the_others_unlabelled(form, tmp_path):
    target = open_samples(write_boxes(tmp_path / "target", COUNT, form=None), "target", DATA)
    labels = box_scenes(COUNT)[1]
    (tmp_path / "few").mkdir()
    WRITERS[form](tmp_path / "few", {"scene_02.png": labels[2], "scene_05.png": labels[5]})
    found = {
        name: TASK.labels.read(x, name) for name, x in target.labels_at(tmp_path / "few", CLASSES).items()
    }
    assert [*found] == ["scene_02.png", "scene_05.png"]
    assert [*map(TASK.labels.write, found.values())] == [CLEAN[2], CLEAN[5]]


def test_the_inputs_own_ids_are_found_but_never_needed(tmp_path):
    folder = write_boxes(tmp_path, 2)
    edited(JSON, r'id": (\d+)', r'id": \g<1>0')(folder)
    numbering = open_samples(folder / "images", "input", DATA).numbering()
    assert numbering.samples == {"scene_00.png": 10, "scene_01.png": 20}
    assert numbering.classes == {"brick": 10, "leaf": 20}
    edited(JSON, r'"categories.*', "")(folder)
    assert not open_samples(folder, "input", DATA).numbering().samples


def test_boxes_in_memory_go_by_name_or_by_the_sources_ids():
    size = (48, 64)
    given = [
        {"boxes": torch.tensor([[2.0, 4, 12, 24]]), "labels": torch.tensor([2])},
        {"boxes": BoundingBoxes([[7, 14, 10, 20]], format="CXCYWH", canvas_size=size), "labels": ["leaf"]},
        [{"bbox": [2, 4, 10, 20], "category_id": 2}],
    ]
    for label in given:
        assert TASK.labels.read(boxes_text(label, size), "here") == boxes([(2, 4, 12, 24)], [1])
    assert TASK.labels.read(boxes_text({"boxes": torch.zeros(0, 4), "labels": []}, size), "here") == boxes()
    assert boxes_text("leaf", size) is None
    with pytest.raises(InputError, match="outside"):
        boxes_text({"boxes": [[2, 4, 120, 24]], "labels": [1]}, size)
    with pytest.raises(InputError, match="source lacks: '0'"):
        TASK.labels.encode(TypedLabels([boxes_text({"boxes": [[2, 4, 9, 9]], "labels": [0]}, size)], "here"))
