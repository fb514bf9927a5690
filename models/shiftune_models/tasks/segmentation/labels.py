"""From masks as they were drawn to masks of classes."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, listed, warn_once
from shiftune_models.io.spellings import name_finder
from shiftune_models.tasks.parts import LabelReading, Labels, TypedLabels
from shiftune_models.tasks.segmentation.drawings import START, Drawing, is_colour
from shiftune_models.tasks.segmentation.legends import (
    IGNORED_NAMES,
    USUALLY_IGNORED,
    Legend,
    as_numbers,
    bare_name,
    listed_names,
    values_of,
)
from shiftune_models.tasks.segmentation.mask import IGNORED, Mask

_GLANCE = 200  # masks
_MOST_NAMED = 20  # classes
_LEAST_WIDTH = 6  # in pixels, of a class's typical stretch
_WHITES = {"1", "255", "65535"}  # with which a mask of two classes marks its foreground


class MaskReading(LabelReading):
    def claims(self, typed: TypedLabels, surely: bool) -> bool:
        return any(text.startswith(START) for text in typed.texts[:1])


class MaskLabels(Labels):
    def __init__(self, legend: Legend) -> None:
        self.legend = legend
        self.classes = legend.classes

    def encode(self, typed: TypedLabels, for_training: bool = False) -> Array:
        drawings = [Drawing.of(text, typed.path) for text in typed.texts]
        masks = []
        for _, run in groupby(drawings, lambda drawing: drawing.class_list):
            alike = list(run)
            numbers = self._numbers(alike, typed.path)
            masks += [self._mask(drawing, numbers, typed.path) for drawing in alike]
        return np.fromiter(masks, object, len(masks))

    def _numbers(self, drawings: Sequence[Drawing], path: Path) -> dict[str, int]:
        """Return the class of each value, for masks that share a list of classes or have none."""
        legend = self.legend
        found = values_of(drawings)
        own = {value: number for number, value in enumerate(legend.values)}
        numbers = dict.fromkeys([*USUALLY_IGNORED, *legend.ignored], IGNORED) | own
        marks = found - {"0", *legend.ignored}
        if len(own) == 2 and own.get("0") == 0 and len(marks) == 1 and marks <= _WHITES:
            numbers[marks.pop()] = 1
        elif (
            marks == {"255"} and "255" not in own
        ):  # White is then what was drawn, and not a value to ignore.
            del numbers["255"]
        if self._has_own_list(drawings[0]) and (found <= numbers.keys() or not drawings[0].class_list):
            return numbers
        return self._by_name(drawings, numbers, path)

    def _by_name(self, drawings: Sequence[Drawing], numbers: dict[str, int], path: Path) -> dict[str, int]:
        """Return the class of each value by the masks' own list, or else the source's `numbers`."""
        found = {value for value in values_of(drawings) if numbers.get(value) != IGNORED}
        class_list = drawings[0].class_list
        names = listed_names(class_list, found) or {}
        find = name_finder(self.classes, by_value=False)
        places = {value: find(name) for value, name in names.items()}
        known = {value: number for value, number in places.items() if number is not None}
        if not any(known.values()):
            if self.classes != self.legend.values and self.classes[1:] != ("foreground",):
                warn_once(
                    f"{path} names its classes {listed([name for name, _ in class_list])}, and the source "
                    f"{listed(self.classes)}, so they are matched by their values."
                )
            return numbers
        if 0 not in known.values() and numbers.get("0") == 0:  # The background goes by many names.
            known.setdefault("0", 0)
        unwanted = [value for value, name in names.items() if bare_name(name) in IGNORED_NAMES]
        unwanted += [value for value, number in numbers.items() if number == IGNORED]
        known = dict.fromkeys(unwanted, IGNORED) | known
        unknown = sorted(names[value] for value in found - known.keys())
        if unknown:
            raise InputError(
                f"{path} has masks of classes that the source lacks: {listed(unknown)}. The source's are "
                f"{listed(self.classes, _MOST_NAMED)}. Use those names, or call a class `void` to ignore it."
            )
        return known

    def _has_own_list(self, drawing: Drawing) -> bool:
        """Return whether its list of classes, if any, says nothing that the source's did not."""
        return drawing.class_list in ((), tuple((name, "") for name in self.classes))

    def _mask(self, drawing: Drawing, numbers: dict[str, int], path: Path) -> Mask:
        table = np.full(IGNORED + 1, IGNORED, np.uint8)
        table[: len(drawing.values)] = self._by_colour(drawing) or self._by_value(drawing, numbers, path)
        return Mask.of(table[drawing.places.array()])

    def _by_colour(self, drawing: Drawing) -> list[int]:
        """Return the classes by their colours if all are known, since files may number them unalike."""
        known = self.legend.colours or self.legend.values
        shown = drawing.colours or drawing.values
        is_telling = len(set(known)) == len(known) and any(map(is_colour, shown))
        is_known = is_telling and set(shown) <= set(known) and self._has_own_list(drawing)
        # A palette seldom gives the ignored number a colour of its own.
        is_ignoring = bool(
            {*self.legend.ignored, *USUALLY_IGNORED} & {*drawing.values} - {*self.legend.values}
        )
        return [known.index(colour) for colour in shown] if is_known and not is_ignoring else []

    def _by_value(self, drawing: Drawing, numbers: dict[str, int], path: Path) -> list[int]:
        unknown = set(drawing.values) - numbers.keys()
        if unknown:
            raise InputError(
                f"{path}: the mask {drawing.name} holds {listed(as_numbers(unknown))}, which is no class of "
                f"the source. Those have the values {listed(as_numbers(self.legend.values), _MOST_NAMED)}. "
                "Save it in them, or give a value to ignore as data.ignore_value."
            )
        return [numbers[value] for value in drawing.values]

    def write(self, label: Any) -> str:
        return Drawing(label, self.legend.values).text()

    def describe(self, labels: Array) -> str:
        areas = sum(mask.areas(IGNORED + 1) for mask in _some(labels))
        shares = np.asarray(areas) / np.sum(areas)
        named = zip(self.classes, self.legend.values, shares, strict=False)
        parts = [f"{name}{f' ({value})' * (name != value)} {share:.1%}" for name, value, share in named]
        ignored = f" {', '.join(self.legend.ignored)} is ignored: {shares[IGNORED]:.1%} of the pixels."
        more = f" and {len(parts) - _MOST_NAMED} more" * (len(parts) > _MOST_NAMED)
        found = f"Its masks have {len(parts)} classes: {', '.join(parts[:_MOST_NAMED])}{more}."
        return found + ignored * bool(self.legend.ignored)

    def least_side(self, labels: Array) -> float:
        """Return the longer side at which the thinnest class keeps a few pixels of width.

        A stretch's width is twice its area over its outline.
        """
        areas, outlines = np.zeros((2, IGNORED + 1))
        for mask in _some(labels):
            classes, side = mask.array(), max(mask.size)
            areas += mask.areas(IGNORED + 1) / side**2
            for before, after in ((classes[1:], classes[:-1]), (classes[:, 1:], classes[:, :-1])):
                differs = before != after
                outlines += (
                    np.bincount(np.append(before[differs], after[differs]), minlength=IGNORED + 1) / side
                )
        is_drawn = areas[:IGNORED] > 0
        return float(
            _LEAST_WIDTH * (outlines[:IGNORED][is_drawn] / areas[:IGNORED][is_drawn]).max(initial=0) / 2
        )


def _some(labels: Array) -> Array:
    return labels[:: 1 + len(labels) // _GLANCE]
