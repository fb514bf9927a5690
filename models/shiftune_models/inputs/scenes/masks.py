"""The masks of some pictures: each paired with its picture, checked against it, and turned as it is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.images.annotations import look_like_masks, masks_among, names_a_mask
from shiftune_models.inputs.images.decoding import decode, read_orientation, turned
from shiftune_models.inputs.scenes.class_lists import find_class_list, read_class_list
from shiftune_models.inputs.scenes.layout import Layout, pair
from shiftune_models.inputs.scenes.mask_files import drawings, read_mask
from shiftune_models.tasks.maps import Size
from shiftune_models.tasks.segmentation.drawings import Drawing
from shiftune_models.tasks.segmentation.mask import Mask
from shiftune_models.tasks.segmentation.task import Segmentation

_GLANCE = 16  # pictures
_CLEARLY = 1.1  # times as sharp


@dataclass(frozen=True)
class MaskFiles:
    task = Segmentation.name

    root: Path
    pairs: Mapping[str, str]  # each picture's mask, as paths from `root`
    strays: Sequence[str] = ()  # masks without a picture
    pictures_root: Path | None = None  # if the pictures lie elsewhere

    @cached_property
    def class_lists(self) -> dict[Path, Path]:
        """Return the list of each folder of masks, since parts may number their classes unalike."""
        folders = sorted({(self.root / name).parent for name in self.pairs.values()})
        found = {folder: find_class_list(folder, self.root) for folder in folders}
        first = next(filter(None, found.values()), None)
        return {folder: own or first for folder, own in found.items()} if first else {}

    @property
    def files(self) -> list[Path]:
        return [
            *(self.root / name for name in self.pairs.values()),
            *dict.fromkeys(self.class_lists.values()),
        ]

    @property
    def description(self) -> str:
        file = next(iter(self.class_lists.values()), None)
        names = f", and their classes' names in {file.name}" if file else ""
        return f"masks such as {next(iter(self.pairs.values()))}{names}"

    def read(self, sizes: Mapping[str, Size]) -> list[str]:
        """Return a text for each of these pictures, which are given with their upright sizes."""
        lacking = [name for name in sizes if name not in self.pairs]
        if lacking:
            raise InputError(
                f"{self.root}: {len(lacking):,} of {len(sizes):,} pictures have no mask: "
                f"{listed(lacking, 3)}. Give each a mask of the same name, all 0 if it shows nothing, or "
                "move it out. To use only some pictures, give their folder, or a manifest with their masks."
                + f" These masks have no picture: {listed(self.strays, 3)}."
                * bool(self.strays)
            )
        return list(self.read_some(sizes).values())

    def read_some(self, sizes: Mapping[str, Size]) -> dict[str, str]:
        sizes = {name: size for name, size in sizes.items() if name in self.pairs}
        if self.strays:
            raise InputError(
                f"{self.root}: {len(self.strays):,} masks have no picture: {listed(self.strays, 3)}. Add the "
                "pictures, or move these masks out."
            )
        names = [self.pairs[name] for name in sizes]
        lists = {file: read_class_list(file) for file in dict.fromkeys(self.class_lists.values())}
        found = drawings(
            lambda: (read_mask(self.root / name, name) for name in names), next(iter(lists.values()), ())
        )
        if len(lists) > 1:
            found = [
                replace(x, class_list=lists[self.class_lists[(self.root / x.name).parent]]) for x in found
            ]
        pictures = [(self.pictures_root or self.root) / name for name in sizes]
        upright = self._upright(found, pictures, list(sizes.values()))
        return {name: x.text() for name, x in zip(sizes, upright, strict=True)}

    def _upright(self, found: list[Drawing], pictures: list[Path], sizes: list[Size]) -> Iterator[Drawing]:
        """Turn the masks that were drawn on a picture's stored pixels, by a tool that ignored EXIF."""
        turns = [
            _missed_turn(self.root / x.name, picture) for x, picture in zip(found, pictures, strict=True)
        ]
        fits = [
            (x.places.size == size, x.places.size[:: -1 if turn > 4 else 1] == size)
            for x, size, turn in zip(found, sizes, turns, strict=True)
        ]
        unclear = [n for n, turn in enumerate(turns) if turn != 1 and all(fits[n])][:_GLANCE]
        sharpness = sum((_edge_fit(found[n], pictures[n], turns[n]) for n in unclear), np.zeros(2))
        are_stored = sharpness[1] > _CLEARLY * sharpness[0]
        for drawing, size, turn, (as_it_is, if_turned) in zip(found, sizes, turns, fits, strict=True):
            if not (as_it_is or if_turned):
                raise wrong_size(self.root, drawing, size)
            if turn != 1 and if_turned and (are_stored or not as_it_is):
                yield replace(drawing, places=Mask.of(turned(drawing.places.array()[None], turn)[0]))
            else:
                yield drawing


def _missed_turn(mask: Path, picture: Path) -> int:
    """Return the picture's EXIF orientation, unless the mask has one of its own."""
    turn = read_orientation(picture)[0] if picture.is_file() else 1  # An array's pictures are no files.
    is_tagged = turn != 1 and mask.suffix.lower() != ".npy" and read_orientation(mask)[0] != 1
    return turn if 1 < turn <= 8 and not is_tagged else 1


def wrong_size(where: object, drawing: Drawing, size: Size) -> InputError:
    height, width = drawing.places.size
    return InputError(
        f"{where}: the mask {drawing.name} is {width} x {height}, and its picture {size[1]} x {size[0]}. "
        "Save it at the picture's size, resizing only to the nearest pixel."
    )


def _edge_fit(drawing: Drawing, picture: Path, turn: int) -> Array:
    """Return how much the picture changes across the mask's edges: with the mask as it is, and turned."""
    pixels = np.nan_to_num(decode(picture).values.astype(np.float32))
    steps = [np.abs(np.diff(pixels, axis=axis)).sum(0) for axis in (1, 2)]
    usual = sum(step.mean() for step in steps) + 1e-9

    def across(places: Array) -> float:
        crossed = np.concatenate([step[np.diff(places, axis=n) != 0] for n, step in enumerate(steps)])
        return float(crossed.sum() / max(len(crossed), 1) / usual)

    places = drawing.places.array()
    return np.array([across(places), across(turned(places[None], turn)[0])])


def find_masks(layout: Layout) -> MaskFiles | None:
    pairs, strays = pair(layout.pictures, layout.masks, layout.root)
    return MaskFiles(layout.root, pairs, strays) if pairs else None


def shows_masks(layout: Layout) -> bool:
    """Return whether what is named or placed like masks is that, where the task is not known."""
    arrays = {name for name in layout.masks if name.lower().endswith(".npy")}
    images = [name for name in layout.masks if name not in arrays]
    if not images:
        return any(map(names_a_mask, arrays))
    are_masks = masks_among(layout.root, [*layout.pictures, *images])
    return bool(are_masks) or look_like_masks(layout.root, images, layout.pictures)


def masks_at(path: Path, root: Path, pictures: Sequence[str]) -> MaskFiles | None:
    """Return the masks at a path of their own, for some of the pictures beneath the root."""
    layout = Layout.of(path)
    pairs, strays = pair(pictures, layout.masks or layout.pictures, path)
    return MaskFiles(layout.root, pairs, strays, root) if pairs else None
