"""Tiny pictures of coloured rectangles, and their boxes in each format."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from shiftune_models.tasks.detection.boxes import Boxes, as_array

CLASSES = ("brick", "leaf")
_COLOURS = np.array([(210, 50, 40), (40, 190, 70)])


def boxes(corners=(), classes=None, scores=None, size=(48, 64)):
    corners = np.array(corners, float).reshape(-1, 4)
    classes = np.zeros(len(corners), int) if classes is None else np.array(classes, int)
    return Boxes(size, corners, classes, np.ones(len(corners)) if scores is None else np.array(scores, float))


def box_scenes(count=12, seed=0, size=(48, 64), tint=0):
    """Return pictures and their labels. Each half of a picture has a rectangle, but every sixth has none."""
    random = np.random.default_rng(seed)
    height, width = size
    pictures, labels = [], []
    for number in range(count):
        pixels = random.normal(110, 8, (height, width, 3))
        corners = []
        classes = [] if number % 6 == 5 else random.permutation(len(CLASSES))
        for start, own in zip((0, width // 2), classes, strict=False):
            tall, wide = random.integers([height // 4, width // 5], [height // 2, width // 2 - 2])
            top, left = random.integers([0, start], [height - tall, start + width // 2 - wide])
            pixels[top : top + tall, left : left + wide] += _COLOURS[own] - 110
            corners.append((left, top, left + wide, top + tall))
        pictures.append((pixels + np.array([0, 0, tint])).clip(0, 255).astype(np.uint8))
        labels.append(boxes(corners, classes, size=size))
    return pictures, as_array(labels)


def write_boxes(folder, count=12, seed=0, form="coco", size=(48, 64), tint=0):
    """Write `images/`, with labels as `coco`, `yolo` or `voc`, or with none. Return the folder."""
    folder = Path(folder)
    pictures, labels = box_scenes(count, seed, size, tint)
    names = [f"scene_{number:02d}.png" for number in range(count)]
    (folder / "images").mkdir(parents=True)
    for name, pixels in zip(names, pictures, strict=True):
        Image.fromarray(pixels).save(folder / "images" / name)
    if form:
        WRITERS[form](folder, dict(zip(names, labels, strict=True)))
    return folder


def coco_document(labels, classes=CLASSES):
    images, objects = [], []
    for number, (name, own) in enumerate(labels.items(), 1):
        images.append({"id": number, "file_name": name, "height": own.size[0], "width": own.size[1]})
        for is_crowd, pair in enumerate([(own.corners, own.classes), (own.crowds, own.crowd_classes)]):
            for (left, top, right, bottom), kind in zip(*(x.tolist() for x in pair), strict=True):
                bbox = [left, top, right - left, bottom - top]
                found = {"id": len(objects) + 1, "image_id": number, "category_id": kind + 1, "bbox": bbox}
                objects.append(found | {"area": bbox[2] * bbox[3], "iscrowd": is_crowd})
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    return {"images": images, "annotations": objects, "categories": categories}


def write_coco(folder, labels, classes=CLASSES):
    (folder / "annotations.json").write_text(json.dumps(coco_document(labels, classes)))


def write_yolo(folder, labels, classes=CLASSES, digits=6):
    (folder / "labels").mkdir()
    (folder / "classes.txt").write_text("\n".join(classes) + "\n")
    for name, own in labels.items():
        starts, ends = own.corners[:, :2] / own.size[::-1], own.corners[:, 2:] / own.size[::-1]
        rows = zip(own.classes, np.hstack([(starts + ends) / 2, ends - starts]), strict=True)
        lines = [f"{kind} {' '.join(f'{x:.{digits}f}' for x in row)}\n" for kind, row in rows]
        (folder / "labels" / name).with_suffix(".txt").write_text("".join(lines))


def write_voc(folder, labels, classes=CLASSES, first=1):
    """Write a file for each picture, in which pixels count from `first`."""
    (folder / "annotations").mkdir()
    for name, own in labels.items():
        objects = "".join(
            f"<object><name>{classes[kind]}</name><difficult>0</difficult><bndbox>"
            f"<xmin>{left + first:g}</xmin><ymin>{top + first:g}</ymin>"
            f"<xmax>{right:g}</xmax><ymax>{bottom:g}</ymax></bndbox></object>\n"
            for kind, (left, top, right, bottom) in zip(own.classes, own.corners, strict=True)
        )
        size = f"<size><width>{own.size[1]}</width><height>{own.size[0]}</height></size>"
        text = f"<annotation><filename>{name}</filename>{size}\n{objects}</annotation>\n"
        (folder / "annotations" / name).with_suffix(".xml").write_text(text)


WRITERS = {"coco": write_coco, "yolo": write_yolo, "voc": write_voc}
