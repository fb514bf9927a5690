"""What each of a table's columns is for. This is decided once, from source and target together."""

import difflib
import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from shiftune_models.configuration.config import DataConfig
from shiftune_models.data.counters import (
    ID_NAME,
    counts_rows,
    is_named_like_a_counter,
    is_named_like_a_quantity,
)
from shiftune_models.data.groups import group_count, groups_rows, is_new_in
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.base import SpecKeys, with_keys
from shiftune_models.inputs.tables.encoding import MOST_CATEGORIES, holds_numbers, is_mostly_distinct
from shiftune_models.inputs.tables.weights import holds_weights, is_named_like_sample_weights
from shiftune_models.io.cells import as_text, has_digits, holds_lists, is_empty, is_gap
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.spellings import LABEL_NAMES, bare
from shiftune_models.io.times import holds_clock_times, holds_dates, is_named_like_a_time
from shiftune_models.io.unbuilt import MULTI_LABEL

logger = logging.getLogger(__name__)

_MOST_GUESSED_CLASSES, _FEWEST_TIMES, _GLANCE, _LONGEST_ID = 100, 10, 5000, 80
_FEWEST_AMOUNTS = 20  # different values
# Why a column is no input.
_DATES, _ROW_NUMBERS, _IDS = "dates", "row numbers", "ids or free text"
_WEIGHTS, _GROUPS = "sample weights", "groups that are new in the target"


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

    def why_no_input(name: str) -> str | None:
        if holds_weights(source, targets, name, label, decimal or "."):
            return _WEIGHTS
        theirs = [sheet.column(name).head(_GLANCE) for sheet in targets if sheet.find(name)]
        why = _no_input(glance[name], decimal or ".", theirs, glance.get(label))
        # A long table's groups are its recordings, which the series find for themselves.
        may_group = why != _DATES and not data.window and groups_rows(source.cells[name])
        return _GROUPS if may_group and is_new_in(targets, sources, name) else why

    left_out = {name: why for name in open_columns if (why := why_no_input(name))}
    if len(taken - {None}) == len(open_columns) == 1 and not is_named_like_a_counter(open_columns[0]):
        left_out = {name: why for name, why in left_out.items() if why != _ROW_NUMBERS}  # it is all there is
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
    keys |= _uses(left_out, sources, targets, data, label)

    if left_out:
        reasons = ", ".join(f"{name!r} ({why})" for name, why in left_out.items())
        cure = "To use one, list it in data.number_columns, data.category_columns or data.text_column."
        logger.warning("These columns of %s are no inputs: %s. %s", source.path, reasons, cure)
    unread = with_keys(data, keys).unread_columns()
    if ignored := [name for name in left_out if name not in unread]:
        keys["ignore_columns"] = (
            (*data.ignore_columns, *ignored),
            "; ".join(dict.fromkeys(map(left_out.__getitem__, ignored))),
        )
    return keys


def _uses(
    left_out: Mapping[str, str],
    sources: Sequence[Sheet],
    targets: Sequence[Sheet],
    data: DataConfig,
    label: str,
) -> SpecKeys:
    """Return the keys that give columns which are no inputs another role."""

    def those(reason: str) -> list[str]:
        return [name for name, why in left_out.items() if why == reason]

    source = sources[0]
    keys: SpecKeys = {}
    if those(_WEIGHTS) and not data.weight_column:
        keys["weight_column"] = those(_WEIGHTS)[0], "how much each labelled row counts"
    counts = {name: group_count(sources, name, label) for name in those(_GROUPS)}
    usable = {name: count for name, count in counts.items() if count}
    if usable and not data.group_column:  # the coarsest, since a patient's sessions belong together
        keys["group_column"] = min(usable, key=usable.__getitem__), "whole groups are held out"
    dates = [name for name in those(_DATES) if _orders_rows(source, name)]
    clocks = [name for name in those(_IDS) if holds_clock_times(source.cells[name].head(_GLANCE))]
    if those(_DATES) and clocks and not data.time_column:
        keys["time_column"] = ((*dates, *those(_DATES))[0], clocks[0]), "the latest rows are held out"
    elif dates and not data.time_column:
        keys["time_column"] = dates[0], "the latest rows are held out"
    name = _id({name: why for name, why in left_out.items() if name not in clocks}, source, targets)
    if name and not data.id_column:
        keys["id_column"] = name, "names each row in predictions"
    return keys


def guess_label(sources: Sequence[Sheet], targets: Sequence[Sheet], data: DataConfig) -> str:
    """Return the column of labels, stated or guessed, as the first source spells it."""
    source = sources[0]
    if data.label_column:
        return str(source.column(data.label_column, "It is named as the label column.").name)
    if source.find("label"):
        return str(source.find("label"))
    taken = set(map(source.find, data.unread_columns()))
    free = [name for name in source.cells if name not in taken and not is_named_like_sample_weights(name)]
    return _label(source, [name for name in free if not all(_filled(sheet, name) for sheet in targets)])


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
    label, usual, *_ = named = [source.find(name) for name in LABEL_NAMES]
    if {*few, *amounts} - {*named}:  # then a measurement that is named `y` may well be an input
        named = [x for x in named if x and (x in lacking or not _has_fractions(source.cells[x]))]
        usual = usual if usual in named else None
    guesses = {label}, {*few, *amounts}.intersection(named), [] if few else {usual}, {*named, *few}
    for candidates in (*guesses, [] if any(named) or few else amounts):
        if len(found := [name for name in candidates if name]) == 1:
            return found[0]
    flags = pd.DataFrame({name: parse_numbers(source.cells[name]).values for name in sorted(few)})
    flags = flags.loc[:, flags.isin((0, 1)).all()]
    several = f" Are {listed(list(flags))} all labels? {MULTI_LABEL}" if flags.sum(axis=1).max() > 1 else ""
    raise InputError(
        f"Cannot tell which column of {source.path} holds the labels. Name it as data.label_column, or with "
        f"--label-column. The columns are {listed(list(source.cells), 30)}.{several}"
    )


def _is_varied(cells: pd.Series) -> bool:
    return bool(as_text(cells.head(_GLANCE)).nunique() > _FEWEST_AMOUNTS)


def _has_fractions(cells: pd.Series) -> bool:
    return _is_varied(cells) and bool((parse_numbers(cells.head(_GLANCE)).values % 1 > 0).any())


def _holds_amounts(cells: pd.Series) -> bool:
    glance = cells.head(_GLANCE)
    return not holds_lists(glance) and holds_numbers(glance, ".") and not _no_input(glance, ".")


def _no_input(
    cells: pd.Series, decimal: str, targets: Sequence[pd.Series] = (), labels: pd.Series | None = None
) -> str | None:
    """Return why it is none. `targets` are the same column in the target's files."""
    numbers = parse_numbers(cells, decimal)
    if (
        (np.abs(np.modf(numbers.values)[0]) > 0).any()
        and not numbers.is_other.any()
        and not is_named_like_a_time(cells)
    ):
        return None  # the usual cases are quick to tell
    if numbers.is_other.any() and not is_mostly_distinct(cells) and not has_digits(cells):
        return None
    # Nothing but its name and its range makes a bare number a date, so either may speak against that.
    is_bare = not numbers.is_other.any() and not is_named_like_a_time(cells)
    if holds_dates(cells) and not (is_bare and _is_measured(cells, targets)):
        return _DATES
    if counts_rows(cells, targets, labels):
        return _ROW_NUMBERS
    is_text = is_mostly_distinct(cells) and (_holds_codes(cells) or not holds_numbers(cells, decimal))
    return _IDS if is_text else None


def _is_measured(cells: pd.Series, targets: Sequence[pd.Series]) -> bool:
    filled = [own for own in targets if not is_gap(own).all()]
    return is_named_like_a_quantity(str(cells.name)) or not all(map(holds_dates, filled))


def _holds_codes(cells: pd.Series) -> bool:
    return cells.dtype.kind == "O" and bool(as_text(cells).str.fullmatch(r"0[0-9]+").any())


def _are_codes(cells: pd.Series, elsewhere: Sequence[pd.Series]) -> bool:
    """A spreadsheet may have taken the zeros from one of the files."""
    return _holds_codes(cells) or (
        any(map(_holds_codes, elsewhere))
        and cells.nunique() <= MOST_CATEGORIES
        and not is_mostly_distinct(cells)
    )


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
    named = [
        name for name, why in left_out.items() if ID_NAME.fullmatch(name) and why in (_ROW_NUMBERS, _IDS)
    ]
    for name in (*named, *(name for name, why in left_out.items() if why == _IDS)):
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
