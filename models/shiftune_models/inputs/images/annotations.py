"""Masks and boxes beside images. Where the task is another, they are refused, and not taken for classes."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.images.decoding import CorruptImage, decode
from shiftune_models.io.cells import as_text
from shiftune_models.io.image_lists import IMAGE_SUFFIXES
from shiftune_models.io.other_labels import FOR_BOXES, FOR_MASKS
from shiftune_models.io.sheets import Sheet

# Four numbers of which some are too large for classes or flags, or have fractions.
BOX = r"(?=.*(?:\d{2}.*\d{2}.*\d{2}|\.\d))[\[( ]*(?:[\d.]+[, ]+){3}[\d.]+"

_MASK = re.compile(
    r"masks?|labels?|lbls?|gts?|truths?|groundtruths?|segs?|segmaps?|segmentations?|trimaps?|manual|anns?"
    r"|\w*annot\w*|targets?|mattes?|predicted|predictions?"
)
_IMAGE = re.compile(r"im(?:g|age)?s?|jpegimages|photos?|pictures?|frames?|inputs?|originals?|raw|rgb|scans?")
_PLAIN_FOLDER = re.compile(r"(?:train|test|val|dev|eval)\w*|data\w*|obj|all|jpeg|voc\w*|coco")
_BOX_FILE = re.compile(
    r"<bndbox|<box |\"bbox\"|\"annotations\"|\"shapes\"|\"images\" *: *\[|(?i:x_?min|\bbbox)"
    r"|^\d+(?: +[\d.e-]+){4,}\s*$",
    re.MULTILINE,
)
_BOX_COLUMN = re.compile(r"(?i)(?:b?box\w*|bounding.?box\w*|[xy].?(?:min|max|1|2|cent(?:er|re))|[xy])")
_MASK_COLUMN = re.compile(r"(?i)(?:rle\w*|encoded.?pixels|segmentation|polygons?|masks?.?rle)")
_ARRAYS = (".npy", ".npz", ".nii", ".nii.gz", ".mat", ".nrrd")
_NOTES = (".txt", ".xml", ".json", ".jsonl", ".csv")
_GLANCE, _MOST_MASK_VALUES, _PEEK = 5, 40, 2**16


def words(text: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


def is_mask_word(word: str) -> bool:
    return bool(_MASK.fullmatch(word))


def is_image_word(word: str) -> bool:
    return bool(_IMAGE.fullmatch(word))


def names_a_mask(name: str) -> bool:
    return any(map(_MASK.fullmatch, words(name)))


def _annotated(path: Path, example: str, are_masks: bool) -> InputError:
    what, cure = ("masks", FOR_MASKS) if are_masks else ("boxes", FOR_BOXES)
    return InputError(f"{path} holds images and their {what}, as in {example}, and no classes. {cure}")


def refuse_masks(root: Path, names: Sequence[str]) -> None:
    masks = masks_among(root, names)
    if masks:
        raise _annotated(root, masks[0], are_masks=True)


def masks_among(root: Path, names: Sequence[str]) -> list[str]:
    """Return the images that are the others' masks. A name is not enough: `mask` may be a class."""
    folders = {name: name.rpartition("/")[0] for name in names}
    own_words = {name: re.sub(r"\d+", "", name.rpartition(".")[0]) for name in names}
    is_mask = {own: names_a_mask(own) for own in set(own_words.values())}
    # A word that every folder has, as in images/cat and images/mask, sets none of them apart.
    named = {folder: set(words(folder)) for folder in set(folders.values())}
    shared = set.intersection(*named.values()) if named else set()
    is_image = {folder: any(map(_IMAGE.fullmatch, own - shared)) for folder, own in named.items()}
    masks = [name for name in names if is_mask[own_words[name]]]
    are_named = 0 < len(masks) < len(names)
    if not are_named:
        masks = [name for name in names if not is_image[folders[name]]]
    images = sorted(set(names) - set(masks))
    if not masks or not images:
        return []
    mask_folders = {folders[name] for name in masks}
    are_placed = all(is_image[folders[name]] or folders[name] in mask_folders for name in images)
    keys = {*map(_pairing_key, images)}
    are_paired = 2 * sum(_pairing_key(name) in keys for name in masks) > max(len(masks), len(keys) / 2)
    signs = are_named + are_placed + are_paired
    return masks if signs == 3 or (signs == 2 and look_like_masks(root, masks, images)) else []


def look_like_masks(root: Path, masks: Sequence[str], images: Sequence[str]) -> bool:
    return _are_flat(root, masks) and not _are_flat(root, images)


def _pairing_key(name: str) -> tuple[str, ...]:
    """Return what an image and its mask have in common, as in 21_training.tif and 21_manual.gif."""
    stem = PurePosixPath(name).stem
    first_number = re.search(r"\d+", stem)
    if first_number:
        return (first_number[0].lstrip("0"),)
    return tuple(word for word in words(stem) if not _MASK.fullmatch(word) and not _IMAGE.fullmatch(word))


def _are_flat(root: Path, names: Sequence[str]) -> bool:
    """Return whether a few values make up nearly all of their pixels. JPEG blurs a mask's edges."""
    shares = []
    for name in names[:: 1 + len(names) // _GLANCE]:
        try:
            values = decode(root / name).values[0]
        except CorruptImage:
            continue
        counts = np.sort(np.unique(values, return_counts=True)[1])
        shares.append(1.0 if len(counts) <= _MOST_MASK_VALUES else counts[-4:].sum() / values.size)
    return bool(shares and np.median(shares) > 0.7)


def has_class_folders(images: Sequence[str]) -> bool:
    """Return whether several of their folders are named as no data set's parts are."""
    folders = map(words, {name.split("/")[-2] for name in images if "/" in name})
    plain = [own and all(_IMAGE.fullmatch(x) or _PLAIN_FOLDER.fullmatch(x) for x in own) for own in folders]
    return sum(not is_plain for is_plain in plain) > 1


def refuse_annotation_files(root: Path, images: Sequence[str], others: Sequence[str]) -> None:
    """Refuse labelled images that have files of boxes or masks, and no class folders."""
    if has_class_folders(images):
        return
    arrays = [name for name in others if name.lower().endswith(_ARRAYS) and names_a_mask(name)]
    if arrays:
        raise _annotated(root, arrays[0], are_masks=True)
    for suffix in _NOTES:
        notes = [name for name in others if name.lower().endswith(suffix)]
        for name in notes[:: 1 + len(notes) // (10 * _GLANCE)]:
            with (root / name).open(encoding="latin-1") as stream:
                start = stream.read(_PEEK)
            if _BOX_FILE.search(start):
                has_outlines = re.search(r'"segmentation" *: *(?:\{|\[\s*\[)|^\d+(?: +[\d.e-]+){6,}', start)
                raise _annotated(root, name, are_masks=bool(has_outlines))


def refuse_annotation_columns(
    sheet: Sheet, paths: pd.Series, label: str | None, others: Sequence[str]
) -> None:
    """Refuse a list of images whose labels are masks or boxes. Beside a label, those go unused."""
    for name in [label] if label else others:
        cells = as_text(sheet.cells[name].head(100)).str.lower()
        cells = cells[cells != ""]
        if cells.str.endswith((*IMAGE_SUFFIXES, *_ARRAYS)).sum() * 2 > len(cells):
            raise _annotated(sheet.path, repr(name), are_masks=True)
        if (cells.str.endswith(_NOTES) | cells.map(lambda x: bool(re.match(BOX, x)))).sum() * 2 > len(cells):
            raise _annotated(sheet.path, repr(name), are_masks=bool(_MASK_COLUMN.fullmatch(name)))
    if label and paths.is_unique:
        return
    masks = [name for name in others if _MASK_COLUMN.fullmatch(name)]
    if masks:
        raise _annotated(sheet.path, listed(masks), are_masks=True)
    boxes = [name for name in others if _BOX_COLUMN.fullmatch(name)]
    if len(boxes) > 1 or any("box" in name.lower() for name in boxes):
        raise _annotated(sheet.path, listed(boxes), are_masks=False)
