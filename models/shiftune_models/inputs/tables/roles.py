"""What each of a table's columns is for. This is decided once, from source and target together."""

import difflib
import logging
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.base import SpecKeys
from shiftune_models.inputs.tables.encoding import MOST_CATEGORIES, holds_numbers, is_mostly_distinct
from shiftune_models.io.cells import as_text, has_digits, holds_lists, is_empty, is_gap
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.spellings import bare
from shiftune_models.io.times import holds_dates, is_named_like_a_time

logger = logging.getLogger(__name__)

_LABELS = ("label", "class", "target", "y")
_ID = re.compile(r"(?i:(.*[ _.-])?(id|uuid|serial)|index|row)|.*[a-z]I[Dd]")
_SAVED_INDEX = re.compile(r"(?i:unnamed: ?\d+(\.\d+)?|__index_level_\d__|level_0|\.\.\.1)")
_COUNTER = re.compile(r"(?i:index|idx|row( ?(no|number))?|no|nr|s/?n|s\.? ?no|#)\.?")
_MOST_GUESSED_CLASSES, _FEWEST_TIMES, _GLANCE, _LONGEST_ID = 100, 10, 5000, 80
_FEWEST_AMOUNTS = 20  # different values


def guess_roles(
    sources: Sequence[Sheet], targets: Sequence[Sheet], data: DataConfig, drafting: bool
) -> SpecKeys:
    """Keys of the spec's `data`, each with its reason. Of the target's labels, only their absence is seen."""
    source, *others = *sources, *targets
    filled = {name: min((_filled(x, name) for x in targets), default=1) for name in source.cells}
    lacking = [name for name in source.cells if not filled[name]]
    label = guess_label(sources, targets, data)
    keys: SpecKeys = {"label_column": (label, "never read in the target")}
    taken = {label, *map(source.find, (*data.unread_columns(), *data.category_columns, *data.number_columns))}
    glance = source.cells.head(_GLANCE)
    glance = glance[[name for name in glance if not holds_lists(glance[name])]].drop_duplicates()
    open_columns = [name for name in glance if name not in taken]
    decimal = data.decimal or next((x.decimal for x in (source, *targets) if x.decimal), "")
    if decimal == "," and not data.decimal:
        keys["decimal"] = decimal, "numbers are written like 1,5"

    left_out = {name: why for name in open_columns if (why := _no_input(glance[name], decimal or "."))}
    for name in (name for name in open_columns if name not in left_out and filled[name] < 0.8):
        if _copies(source.cells[name], source.cells[label]):
            left_out[name] = "a copy of the label"
        elif (
            drafting
            and name in lacking
            and _filled(source, name) > 0.5
            and not _is_misspelt(name, source, targets)
        ):
            left_out[name] = "not in the target"
    inputs = [name for name in open_columns if name not in left_out]
    if not decimal:
        _refuse_ambiguous(source, inputs + [label] * (_is_varied(source.cells[label]) and label in glance))
    elsewhere = {x: [each.column(x).head(_GLANCE) for each in others if each.find(x)] for x in inputs}
    if codes := tuple(name for name in inputs if _are_codes(glance[name], elsewhere[name])):
        keys["category_columns"] = (*data.category_columns, *codes), "codes with leading zeros"
    if not data.id_column and (name := _id(left_out, source, targets)):
        keys["id_column"] = name, "names each row in predictions"
    dates = (name for name, why in left_out.items() if why == "dates")
    if not data.time_column and (name := next((x for x in dates if _orders_rows(source, x)), None)):
        keys["time_column"] = name, "the latest rows are held out"

    if left_out:
        reasons = ", ".join(f"{name!r} ({why})" for name, why in left_out.items())
        cure = "To use one, list it in data.number_columns or data.category_columns."
        logger.warning("These columns of %s are no inputs: %s. %s", source.path, reasons, cure)
    if ignored := [name for name in left_out if name not in [value for value, _ in keys.values()]]:
        keys["ignore_columns"] = (
            (*data.ignore_columns, *ignored),
            "; ".join(dict.fromkeys(map(left_out.__getitem__, ignored))),
        )
    return keys


def guess_label(sources: Sequence[Sheet], targets: Sequence[Sheet], data: DataConfig) -> str:
    """Return the column of labels, stated or guessed, as the first source spells it."""
    source = sources[0]
    if data.label_column:
        return str(source.column(data.label_column, "It is named as the label column.").name)
    return source.find("label") or _label(
        source, [name for name in source.cells if not all(_filled(sheet, name) for sheet in targets)]
    )


def _filled(sheet: Sheet, name: str) -> float:
    """`none` may be a category, but not the only one."""
    if (own := sheet.find(name)) is None or (
        is_gap(sheet.cells[own][:1]).all() and is_gap(sheet.cells[own]).all()
    ):
        return 0.0
    return 1 - float(is_empty(sheet.cells[own]).mean())


def _label(source: Sheet, lacking: list[str]) -> str:
    """Only if its name and its absence from the target do not point to different columns."""
    few = {name for name in lacking if 1 < as_text(source.cells[name]).nunique() <= _MOST_GUESSED_CLASSES}
    amounts = {name for name in lacking if _holds_amounts(source.cells[name])}
    label, usual, *_ = named = [source.find(name) for name in _LABELS]
    if {*few, *amounts} - {*named}:  # then a measurement that is named `y` may well be an input
        named = [x for x in named if x and (x in lacking or not _has_fractions(source.cells[x]))]
        usual = usual if usual in named else None
    guesses = {label}, {*few, *amounts}.intersection(named), [] if few else {usual}, {*named, *few}
    for candidates in (*guesses, [] if any(named) or few else amounts):
        if len(found := [name for name in candidates if name]) == 1:
            return found[0]
    raise InputError(
        f"Cannot tell which column of {source.path} holds the labels. Name it as data.label_column, or with "
        f"--label-column. The columns are {listed(list(source.cells), 30)}."
    )


def _is_varied(cells: pd.Series) -> bool:
    return bool(as_text(cells.head(_GLANCE)).nunique() > _FEWEST_AMOUNTS)


def _has_fractions(cells: pd.Series) -> bool:
    return _is_varied(cells) and bool((parse_numbers(cells.head(_GLANCE)).values % 1 > 0).any())


def _holds_amounts(cells: pd.Series) -> bool:
    glance = cells.head(_GLANCE)
    return not holds_lists(glance) and holds_numbers(glance, ".") and not _no_input(glance, ".")


def _no_input(cells: pd.Series, decimal: str) -> str | None:
    """Why it is none."""
    numbers = parse_numbers(cells, decimal)
    if (
        (np.abs(np.modf(numbers.values)[0]) > 0).any()
        and not numbers.is_other.any()
        and not is_named_like_a_time(cells)
    ):
        return None  # the usual cases are quick to tell
    if numbers.is_other.any() and not is_mostly_distinct(cells) and not has_digits(cells):
        return None
    if holds_dates(cells):
        return "dates"
    if _counts_rows(cells):
        return "row numbers"
    is_text = is_mostly_distinct(cells) and (_holds_codes(cells) or not holds_numbers(cells, decimal))
    return "ids or free text" if is_text else None


def _holds_codes(cells: pd.Series) -> bool:
    return cells.dtype.kind == "O" and bool(as_text(cells).str.fullmatch(r"0[0-9]+").any())


def _are_codes(cells: pd.Series, elsewhere: Sequence[pd.Series]) -> bool:
    """A spreadsheet may have taken the zeros from one of the files."""
    return _holds_codes(cells) or (
        any(map(_holds_codes, elsewhere))
        and cells.nunique() <= MOST_CATEGORIES
        and not is_mostly_distinct(cells)
    )


def _counts_rows(cells: pd.Series) -> bool:
    """Also after rows were shuffled or filtered, or files joined."""
    if _SAVED_INDEX.fullmatch(str(cells.name)):
        return True
    values = (numbers := parse_numbers(cells)).values
    values = values[np.isfinite(values)]
    if (count := len(values)) < max(0.9 * len(cells), 3) or (values % 1).any() or numbers.unit:
        return False
    distinct, steps = len(np.unique(values)), np.abs(np.diff(values))
    is_counter = bool(_COUNTER.fullmatch(str(cells.name)))
    if (is_counter or _ID.fullmatch(str(cells.name))) and distinct > 0.9 * count:
        return True
    if (
        steps == max(np.median(steps), 1)
    ).mean() > 0.9:  # what starts again may be a day, or a machine's cycle
        return is_counter or distinct == count >= _FEWEST_TIMES
    # Measurements in so narrow a range would repeat, as birthdays do.
    expected = count**2 / 2 / (np.ptp(values) + 1)
    return distinct > 0.9 * count and expected > 10 * max(count - distinct, 1)


def _copies(cells: pd.Series, labels: pd.Series) -> bool:
    """Whether its few values give the label."""
    pairs = pd.DataFrame({"cell": as_text(cells), "label": as_text(labels)}).value_counts()
    values, classes = pairs.index.levshape
    told, guessed = pairs.groupby(level="cell").max().sum(), pairs.groupby(level="label").sum().max()
    return values <= 2 * classes + 1 and len(cells) - told <= 0.05 * (len(cells) - guessed)


def _is_misspelt(name: str, source: Sheet, targets: Sequence[Sheet]) -> bool:
    strangers = [bare(own) for sheet in targets for own in sheet.cells if not source.find(own)]
    return bool(difflib.get_close_matches(bare(name), strangers, cutoff=0.7))


def _id(left_out: Mapping[str, str], source: Sheet, targets: Sequence[Sheet]) -> str | None:
    named = [name for name, why in left_out.items() if _ID.fullmatch(name) and why != "dates"]
    for name in (*named, *(name for name, why in left_out.items() if why == "ids or free text")):
        texts = [as_text(x.column(name)) if x.find(name) else None for x in targets or [source]]
        if all(x is not None and x.is_unique and x.str.len().max() <= _LONGEST_ID for x in texts):
            return name
    return None


def _orders_rows(source: Sheet, name: str) -> bool:
    return as_text(source.cells[name]).nunique() >= _FEWEST_TIMES


def _refuse_ambiguous(source: Sheet, names: Sequence[str]) -> None:
    """Whole numbers beside 1,113 show that its comma groups thousands, and so does a currency."""
    for name in names:
        cells = source.cells[name].head(_GLANCE)
        has_comma = as_text(cells).str.contains(",").to_numpy(bool)
        if (
            has_comma.any()
            and (has_comma | is_gap(cells)).all()
            and not (numbers := parse_numbers(cells)).is_other.any()
        ):
            cure = 'Set data.decimal: "." if it groups thousands, or "," if it marks decimals.'
            source.refuse(
                cells,
                numbers.is_ambiguous & (numbers.unit not in ("$", "£")),
                f"has a comma that may mean either. {cure}",
            )
