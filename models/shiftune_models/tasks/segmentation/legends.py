"""What the values of a set of masks mean: which are classes, by what names, and which are ignored."""

from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shiftune_models.errors import InputError, listed, warn_once
from shiftune_models.tasks.segmentation.drawings import ClassList, Drawing, channels, colour_value, is_colour
from shiftune_models.tasks.segmentation.mask import MOST_CLASSES

# Pascal VOC's palette, which many tools share, deals a number's bits out to the three channels.
_VOC = [
    colour_value([sum((number >> 3 * n + channel & 1) << 7 - n for n in range(3)) for channel in range(3)])
    for number in range(256)
]
USUALLY_IGNORED = frozenset({"255", "65535", "-1", "-100", _VOC[255]})
IGNORED_NAMES = ("void", "ignore", "ignored")
_PAIR = ("background", "foreground")


@dataclass(frozen=True)
class Legend:
    classes: tuple[str, ...]
    values: tuple[str, ...]  # of each class, in the source's masks
    ignored: tuple[str, ...] = ()  # values
    colours: tuple[str, ...] = ()  # of each class, if those masks have a palette


def values_of(drawings: Iterable[Drawing]) -> set[str]:
    return {value for drawing in drawings for value in drawing.values}


def bare_name(name: str) -> str:
    return name.lower().strip("_")


def in_order(values: Iterable[str]) -> list[str]:
    return sorted(values, key=channels)


def as_numbers(values: Iterable[str]) -> list[int | str]:
    """Return the values as a message should show them."""
    return [value if is_colour(value) else int(value) for value in in_order(values)]


def too_many_classes(where: object, count: int) -> InputError:
    return InputError(
        f"{where}: the masks have {count:,} values or more, and the limit is {MOST_CLASSES} classes. Give "
        "each pixel its class, and not the number of its object."
    )


def fit_legend(drawings: Sequence[Drawing], stated: Sequence[str], path: Path) -> Legend:
    """Return the meaning of the values. `stated` is data.ignore_value: values, names or `none`."""
    class_list = max((own.class_list for own in drawings), key=len)
    drawings = [own for own in drawings if own.class_list == class_list]  # The others are read by name.
    found = values_of(drawings)
    ignored = found & set(stated) if stated else _usually_ignored(drawings, class_list, path)
    names = listed_names(class_list, found - ignored) if class_list else None
    if class_list and names is None:
        _refuse_misfit(drawings, found - ignored, path)
    names = names or _own_names(found - ignored)
    unwanted = stated or IGNORED_NAMES
    ignored |= {x for x, name in names.items() if {x, name, bare_name(name)} & set(unwanted)}
    ignored |= {x for x in stated if is_colour(x) or x.lstrip("-").isdigit()}
    strange = [x for x in stated if x != "none" and x not in {*ignored, *names.values()}]
    if strange:
        raise InputError(
            f"data.ignore_value is {strange[0]!r}, which is no number, colour or class of {path}."
        )
    names = {value: name for value, name in names.items() if value not in ignored}
    if len(names) > MOST_CLASSES:
        raise too_many_classes(path, len(names))
    if len(found & set(names)) < 2:
        raise InputError(
            f"The masks of {path} hold only {listed(as_numbers(found))}, and segmentation needs two classes "
            "or more. Check the masks, and data.ignore_value."
        )
    palette = {value: colour for x in drawings for value, colour in zip(x.values, x.colours, strict=False)}
    colours = tuple(palette.get(value, "") for value in names) if palette else ()
    return Legend(tuple(names.values()), tuple(names), tuple(in_order(ignored)), colours)


def listed_names(class_list: ClassList, found: Set[str]) -> dict[str, str] | None:
    """Return each value's name by a list of classes, or None if the list does not fit the `found` values."""
    names = [name for name, _ in class_list]
    if class_list[0][1]:
        named = {value: name for name, value in class_list}
        if "0" in found and "0" not in named and _PAIR[0] not in names:
            named = {"0": _PAIR[0]} | named
        return named if found <= named.keys() else None
    if len(names) == 1:  # Such a list names only what is marked.
        names = [_PAIR[0], *names]
    for usual in map(str, range(len(names))), _VOC:
        by_line = dict(zip(usual, names, strict=False))
        if found <= by_line.keys():
            return by_line
    are_ordered = not any(map(is_colour, found)) or (len(found) == 2 and "0" in found)
    return (
        dict(zip(in_order(found), names, strict=True)) if are_ordered and len(found) == len(names) else None
    )


def _own_names(found: Collection[str]) -> dict[str, str]:
    values = _VOC[: len(found)] if set(found) == set(_VOC[: len(found)]) else in_order(found)
    return dict(zip(values, _PAIR if len(values) == 2 and values[0] == "0" else values, strict=True))


def _usually_ignored(drawings: Sequence[Drawing], class_list: ClassList, path: Path) -> set[str]:
    """Return 255 and its like, unless they are classes. Refuse masks that could be read either way."""
    found = values_of(drawings)
    usual = (found & USUALLY_IGNORED) - {value for _, value in class_list}
    others = found - usual
    if not usual or len(others) < 2:
        return set()
    if any(map(is_colour, found)):  # White is then a class.
        return set(filter(is_colour, usual))
    numbers = np.array(sorted(map(int, found)))
    are_shades = bool(np.abs(numbers - np.linspace(0, 255, len(numbers))).max() < 2)  # such as 0, 128 and 255
    if are_shades and len(class_list) == len(found):
        return set()
    if are_shades and not class_list:
        raise InputError(
            f"The masks of {path} hold {listed(as_numbers(found))}, so 255 may be a class or a value to "
            "ignore. Set data.ignore_value to `none` or to 255, or name the classes in a classes.txt."
        )
    marked = [own for own in drawings if usual & set(own.values)]
    if others == {"0", "1"} and numbers[0] == 0 and "1" not in values_of(marked):
        raise InputError(
            f"Some masks of {path} hold 0 and 1, and others, such as {marked[0].name}, 0 and {numbers[-1]}. "
            f"Save them all alike. If {numbers[-1]} is a value to ignore, give it as data.ignore_value."
        )
    return usual


def _refuse_misfit(drawings: Sequence[Drawing], found: Set[str], path: Path) -> None:
    """Name the value that the list of classes lacks. Colours do without a list that has none."""
    class_list = drawings[0].class_list
    if not class_list[0][1] and any(map(is_colour, found)):
        warn_once(
            f"The masks of {path} are in colours, and the list of classes does not say which is which, so "
            "the classes are named by their colours. To use the names, write each line as `road 128 64 128`."
        )
        return
    known = {value or str(line) for line, (_, value) in enumerate(class_list)}
    unknown = found - known
    example = next(own for own in drawings if unknown & set(own.values))
    lines = " Unless its lines give values, as `road 7`, they count from 0, and the background needs one too."
    lines *= not class_list[0][1]
    raise InputError(
        f"The masks of {path}, such as {example.name}, hold {listed(as_numbers(unknown))}, which the list of "
        f"{len(class_list)} classes lacks.{lines} Add the class, or give the value as data.ignore_value."
    )
