"""Where a folder of pictures keeps its boxes, and in which format."""

import os
from collections.abc import Sequence
from pathlib import Path

from shiftune_models.errors import warn_once
from shiftune_models.inputs.class_folders import find_files
from shiftune_models.inputs.scenes.boxes.coco import Coco, coco_files, part_of
from shiftune_models.inputs.scenes.boxes.files import BoxFiles
from shiftune_models.inputs.scenes.boxes.pairing import LABEL_FOLDER, PICTURE_FOLDER, Pictures
from shiftune_models.inputs.scenes.boxes.voc import Voc, voc_files
from shiftune_models.inputs.scenes.boxes.yolo import Yolo, yolo_files


def find_boxes(root: Path, pictures: Sequence[str], others: Sequence[str]) -> BoxFiles | None:
    """Return the label files among the `others` beneath the root, or else those beside it."""
    root = _absolute(root)
    return _among(root, pictures, root, [root / name for name in others]) or _among(
        root, pictures, *_beside(root)
    )


def boxes_at(path: Path, root: Path, pictures: Sequence[str]) -> BoxFiles | None:
    """Return the label files at a path of their own, for some of the pictures beneath the root."""
    path = _absolute(path)
    base, files = (path, sorted(find_files(path))) if path.is_dir() else (path.parent, [path])
    return _among(_absolute(root), pictures, base, files)


def _among(root: Path, pictures: Sequence[str], base: Path, files: Sequence[Path]) -> BoxFiles | None:
    if not files:
        return None
    known = Pictures(pictures)
    every = [
        Coco(root, pictures, coco_files(files), base),
        Voc(root, pictures, voc_files(files, known), base),
        Yolo(root, pictures, yolo_files(files, known), base),
    ]
    found = [own for own in every if own.label_files]
    if len(found) > 1:
        warn_once(f"{base} has boxes in several formats. Only {found[0].description} will be read.")
    return found[0] if found else None


def _beside(root: Path) -> tuple[Path, list[Path]]:
    """Return the data set's folder, and its files that may label `images`, `images/train` or `train2017`."""
    is_whole = bool(PICTURE_FOLDER.fullmatch(root.name))
    base = root.parents[1] if not is_whole and PICTURE_FOLDER.fullmatch(root.parent.name) else root.parent
    folders = [own for own in sorted(base.glob("[!.]*")) if LABEL_FOLDER.fullmatch(own.name) and own.is_dir()]
    loose = sorted(base.glob("[!.]*.json"))
    if is_whole:
        return base, [*loose, *(file for own in folders for file in sorted(find_files(own)))]
    loose += [file for own in folders for file in sorted(own.glob("[!.]*.json"))]
    parts = [own / root.name for own in folders if (own / root.name).is_dir()]
    named = [file for file in loose if part_of(file) == root.name]
    return base, [*named, *(file for own in parts for file in sorted(find_files(own)))]


def _absolute(path: Path) -> Path:
    """Links are not followed: `images` may lead elsewhere, while its labels lie beside the link."""
    return Path(os.path.normpath(path.absolute()))
