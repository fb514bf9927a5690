"""A folder of predicted masks: a PNG for each picture, at its own size and in the source's own values."""

import zlib
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, PngImagePlugin

from shiftune_models.errors import InputError
from shiftune_models.io.files import check_writable
from shiftune_models.io.image_lists import IMAGE_SUFFIXES
from shiftune_models.tasks.parts import Answers, Numbering
from shiftune_models.tasks.segmentation.drawings import channels, is_colour
from shiftune_models.tasks.segmentation.legends import Legend
from shiftune_models.tasks.segmentation.mask import Mask

_MARK = "shiftune"  # A mask holds a checksum under this key, so one that a user has corrected is told apart.
_TABLES = (".csv", ".tsv", ".parquet", ".xlsx", ".json", ".jsonl", ".npy", ".npz")


class MaskWriter:
    example = "masks"

    def __init__(self, legend: Legend) -> None:
        self.legend = legend

    def check(self, path: Path) -> None:
        if path.suffix.lower() in (*_TABLES, *IMAGE_SUFFIXES) or (path.exists() and not path.is_dir()):
            raise InputError(f"Masks are written to a folder, and {path} names a file. Name a folder.")
        check_writable(path)
        foreign = next((x for x in path.rglob("*") if not x.is_dir() and not _is_ours(x)), None)
        if foreign:
            raise InputError(
                f"{path} holds {foreign.relative_to(path)}, which is no mask as shiftune wrote it. Name "
                "another folder, or empty that one."
            )

    def write(self, path: Path, answers: Answers, numbering: Numbering) -> None:
        path.mkdir()
        for ids, masks in answers:
            for name, mask in zip(ids, masks, strict=True):
                image = self.image(mask)
                mark = PngImagePlugin.PngInfo()
                mark.add_text(_MARK, _checksum(image))
                image.save(_free_file(path, name), pnginfo=mark)

    def image(self, mask: Mask) -> Image.Image:
        values, colours = self.legend.values, self.legend.colours
        if any(map(is_colour, values)):
            return Image.fromarray(np.array([*map(channels, values)], np.uint8)[mask.array()])
        numbers = np.array([*map(int, values)])
        if not 0 <= numbers.min() <= numbers.max() < 2**16:  # No PNG holds them.
            numbers = np.arange(len(numbers))
        image = Image.fromarray(numbers.astype(np.uint8 if numbers.max() < 256 else np.uint16)[mask.array()])
        if colours and image.mode == "L":
            palette = np.zeros((256, 3), np.uint8)
            palette[numbers] = [channels(colour or "0") for colour in colours]
            image.putpalette(palette.tobytes())
        return image


def _free_file(folder: Path, name: str) -> Path:
    """Return a file within the folder that is named after a picture, whatever its id may hold."""
    parts = PurePosixPath(name.replace("\\", "/").replace(":", "_")).parts
    own = folder.joinpath(*[part for part in parts if part not in ("/", "//", "..")] or ["mask"])
    file = own.with_suffix(".png") if own.suffix.lower() in IMAGE_SUFFIXES else Path(f"{own}.png")
    while file.exists():  # as after a.jpg, for a.tif
        own = file = Path(f"{own}.png")
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def _checksum(image: Image.Image) -> str:
    return str(zlib.crc32(image.tobytes()))


def _is_ours(file: Path) -> bool:
    try:
        with Image.open(file, formats=["PNG"]) as image:
            return _MARK in image.info and image.info[_MARK] == _checksum(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False
