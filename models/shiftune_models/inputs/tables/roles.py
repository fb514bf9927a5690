"""What each of a table's columns is for. This is decided once, from source and target together."""

import difflib
import logging
import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from shiftune_models.configuration.config import DataConfig, one_or_several
from shiftune_models.data import counters, groups
from shiftune_models.data.missing_codes import EVERY_COLUMN
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.base import SpecKeys, with_keys
from shiftune_models.inputs.tables import contents
from shiftune_models.inputs.tables.contents import Sheets, holds_numbers, is_mostly_distinct
from shiftune_models.io.cells import as_text, has_digits, holds_lists, is_empty, is_gap
from shiftune_models.io.label_sets import holds_flags, holds_sets, read_flags, read_sets
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.spellings import LABEL_NAMES, bare
from shiftune_models.io.times import holds_clock_times, holds_dates, is_named_like_a_time

logger = logging.getLogger(__name__)

_GLANCE = 5000  # rows
_LONGEST_ID = 80  # characters
_MOST_CLASSES, _FEWEST_AMOUNTS, _FEWEST_TIMES = 100, 20, 10  # different values
_WEIGHT = r"[ _.-]?(weights?|wts?|wgts?)"
_ROW_WEIGHT = re.compile(
    rf"(?i:(sampling|survey|row|instance|example|obs|observation|record|class|label|importance|loss|training"
    rf"|frequency|freq|propensity|design){_WEIGHT}|ipw|iptw|[pf]weight"
    rf"|(?P<may_be_mass>samples?|case|train){_WEIGHT})"
)
_ANY_WEIGHT = re.compile(rf"(?i:{_WEIGHT}|s?w)")


class _NoInput(StrEnum):
    """Why a column is no input."""

    DATES = "dates"
    ROW_NUMBERS = "row numbers"
    IDS = "ids or free text"
    WEIGHTS = "sample weights"
    GROUPS = "groups that are new in the target"
    COPY = "a copy of the label"
    ABSENT = "not in the target"


class Roles:
    """The roles of the columns while they are guessed. Of the target's labels, only their absence is seen."""

    def __init__(self, sheets: Sheets, data: DataConfig) -> None:
        self.sheets = sheets
        self.source = sheets.every[0]
        self.data = data  # with the guesses so far
        self.keys: SpecKeys = {}  # those guesses, each with its reason

    def assign(self, key: str, value: Any, reason: str) -> None:
        self.keys[key] = value, reason
        self.data = with_keys(self.data, self.keys)

    def offer(self, key: str, candidates: Sequence[Any], reason: str) -> None:
        """Give a role to the first candidate, unless the role is taken."""
        if candidates and not getattr(self.data, key):
            self.assign(key, candidates[0], reason)

    def add(self, key: str, names: Sequence[str], reason: str) -> None:
        """Add columns to a key that lists some."""
        if names:
            self.assign(key, (*getattr(self.data, key), *names), reason)

    def in_target(self, name: str) -> list[pd.Series]:
        return [sheet.column(name) for sheet in self.sheets.targets if sheet.find(name)]

    def filled_in_target(self, name: str) -> float:
        return min((_filled_share(sheet, name) for sheet in self.sheets.targets), default=1)

    @cached_property
    def glance(self) -> pd.DataFrame:
        """Return the source's first rows, each once, without its columns of lists."""
        return self.source.cells.head(_GLANCE)[contents.scalars_besides(self.source)].drop_duplicates()

    @property
    def label(self) -> str:
        """Return the column of labels, or the first of several."""
        return self.labels[0]

    @cached_property
    def labels(self) -> list[str]:
        """Return the columns of labels, stated or guessed, as the first source spells them."""
        if self.data.label_column or self.source.find("label"):
            stated = self.data.flag_columns() or [self.data.first_label or "label"]
            return [str(self.source.column(x, "It is named as the label column.").name) for x in stated]
        free = contents.columns_besides(self.source, *self.data.unread_columns())
        lacking = [x for x in free if not _ROW_WEIGHT.fullmatch(x) and not self.filled_in_target(x)]
        return _guess_label(self.source, free, lacking)


def _filled_share(sheet: Sheet, name: str) -> float:
    """Return the share of the column's cells that have a value. `none` may be one, but not the only one."""
    if not sheet.find(name) or contents.has_only_gaps(sheet.column(name)):
        return 0.0
    return 1 - float(is_empty(sheet.column(name)).mean())


def _guess_label(source: Sheet, free: list[str], lacking: list[str]) -> list[str]:
    """Return the column that stands out by its name or by the target's lack of it, or several of flags."""
    classes = {name for name in lacking if _holds_classes(source.cells[name])}
    amounts = {name for name in lacking if _holds_amounts(source.cells[name].head(_GLANCE))}
    named = {*filter(None, map(source.find, LABEL_NAMES))}
    plural = source.find("labels")
    if plural and holds_sets(as_text(source.cells[plural]).unique()):
        return [plural]
    if (classes | amounts) - named:  # then a measurement that is named `y` may well be an input
        named = {name for name in named if name in lacking or not _holds_fractions(source.cells[name])}
    named_class = set() if classes else named & {source.find("class")}
    for candidates in ((classes | amounts) & named, named_class, (named | classes) or amounts):
        if len(candidates) == 1:
            return [*candidates]
    flags = [name for name in lacking or free if holds_flags(source.cells[name])]
    flags = [name for name in flags if not contents.has_only_gaps(source.cells[name])]
    # If the target has them too, they are labels only where nothing else could be, as beside a text.
    rivals = (
        classes if lacking else [x for x in free if _judge_cells(source.cells[x].head(_GLANCE), ".") is None]
    )
    if len(flags) > 1 and not named and {*rivals} <= {*flags} < {*source.cells}:
        logger.warning("The label columns of %s are taken to be %s.", source.path, listed(flags, 30))
        return flags
    several = f" If {listed(flags)} are all labels, name them all, as a list." if len(flags) > 1 else ""
    raise InputError(
        f"Cannot tell which column of {source.path} holds the labels. Name it as data.label_column, or with "
        f"--label-column. The columns are {listed(list(source.cells), 30)}.{several}"
    )


def _holds_classes(cells: pd.Series) -> bool:
    different = as_text(cells).unique()
    return 1 < len(different) <= _MOST_CLASSES or _hold_tags(different[:_GLANCE])


def _hold_tags(texts: Sequence[str]) -> bool:
    """Return whether cells list a few labels in many ways. Sentences have commas too, but no such reuse."""
    return holds_sets(texts) and len({*chain(*read_sets(texts).values())}) <= len(texts) / 2


def _same_labels(roles: Roles, free: list[str]) -> list[str]:
    """Return the columns that hold the labels again in their other form: as flags, or in one cell."""
    cells = roles.source.cells.head(_GLANCE)

    def copies(listing: str, flags: Sequence[str]) -> list[str]:
        texts = as_text(cells[listing])
        sets = texts.map({text: {*map(bare, own)} for text, own in read_sets({*texts}, flags).items()})
        ends = {name: {bare(name), bare(re.split("[_=:.]", name, maxsplit=1)[-1])} for name in flags}
        said = {name: sets.map(ends[name].isdisjoint).to_numpy(bool) for name in flags}
        return [x for x in flags if not said[x].all() and (said[x] != (read_flags(cells[x])[0] == 1)).all()]

    if len(roles.labels) > 1:
        words = [name for name in free if cells[name].dtype.kind == "O" and _holds_classes(cells[name])]
        return [name for name in words if copies(name, roles.labels)]
    if not holds_sets(as_text(cells[roles.label]).unique()):
        return []
    return copies(roles.label, [name for name in free if holds_flags(cells[name])])


def _is_varied(cells: pd.Series) -> bool:
    return bool(as_text(cells.head(_GLANCE)).nunique() > _FEWEST_AMOUNTS)


def _holds_fractions(cells: pd.Series) -> bool:
    return _is_varied(cells) and contents.has_fractions(parse_numbers(cells.head(_GLANCE)).values)


def _holds_amounts(cells: pd.Series) -> bool:
    return not holds_lists(cells) and holds_numbers(cells, ".") and not _judge_cells(cells, ".")


def guess_roles(roles: Roles, drafting: bool, finds_groups: bool = True) -> SpecKeys:
    """Return the keys for the label, the decimal mark, the codes, and the columns that are no inputs."""
    source, data = roles.source, roles.data
    stated = (*data.unread_columns(), *data.category_columns, *data.number_columns)
    for name in (*stated, *(data.missing_codes or ())):
        if name != EVERY_COLUMN and not any(sheet.find(name) for sheet in roles.sheets.every):
            source.column(name, "The spec names it.")
    roles.assign("label_column", one_or_several(roles.labels), "never read in the target")
    decimal = next((x.decimal for x in (source, *roles.sheets.targets) if x.decimal), None)
    if decimal == ",":
        roles.offer("decimal", [decimal], "numbers are written like 1,5")

    free = contents.scalars_besides(source, *roles.labels, *stated)
    left_out = _non_inputs(roles, free, drafting, finds_groups)
    inputs = [name for name in free if name not in left_out]
    if not (data.decimal or decimal):
        are_amounts = roles.label in roles.glance and _is_varied(source.cells[roles.label])
        for name in [*inputs, roles.label] if are_amounts else inputs:
            _refuse_ambiguous(source, source.cells[name].head(_GLANCE))
    codes = [name for name in inputs if _are_codes(roles, name)]
    roles.add("category_columns", codes, "codes with leading zeros")
    if left_out:
        _use_non_inputs(roles, left_out)
    return roles.keys


def _non_inputs(roles: Roles, free: list[str], drafting: bool, finds_groups: bool) -> dict[str, _NoInput]:
    source, sheets, glance = roles.source, roles.sheets, roles.glance
    found = {}
    for name in free:
        theirs = [cells.head(_GLANCE) for cells in roles.in_target(name)]
        why = _judge_cells(glance[name], roles.data.decimal or ".", theirs, glance.get(roles.label))
        may_group = finds_groups and why != _NoInput.DATES and groups.groups_rows(source.cells[name])
        is_all_there_is = glance.shape[1] == 2 and not counters.is_named_like_a_counter(name)
        if _holds_weights(roles, name):
            found[name] = _NoInput.WEIGHTS
        elif may_group and groups.is_new_in(sheets.targets, sheets.sources, name):
            found[name] = _NoInput.GROUPS
        elif why and not (why == _NoInput.ROW_NUMBERS and is_all_there_is):
            found[name] = why
    found |= dict.fromkeys(_same_labels(roles, free), _NoInput.COPY)
    for name in [name for name in free if name not in found and roles.filled_in_target(name) < 0.8]:
        if _gives_label(source.cells[name], source.cells[roles.label]):
            found[name] = _NoInput.COPY
        elif drafting and not roles.filled_in_target(name) and _filled_share(source, name) > 0.5:
            strangers = [bare(own) for sheet in sheets.targets for own in sheet.cells if not source.find(own)]
            if not difflib.get_close_matches(bare(name), strangers, cutoff=0.7):  # else it is misspelt there
                found[name] = _NoInput.ABSENT
    return found


def _judge_cells(
    cells: pd.Series, decimal: str, targets: Sequence[pd.Series] = (), labels: pd.Series | None = None
) -> _NoInput | None:
    """Return why these cells are no input, if so. `targets` are the same column in the target's files."""
    numbers = parse_numbers(cells, decimal)
    is_bare = not numbers.is_other.any() and not is_named_like_a_time(cells)
    if is_bare and contents.has_fractions(numbers.values):
        return None  # measurements and categories are the usual cases, and quick to tell
    if numbers.is_other.any() and not is_mostly_distinct(cells) and not has_digits(cells):
        return None
    if holds_dates(cells):
        # Nothing but its name and its range makes a bare number a date, so either may speak against that.
        agrees = all(holds_dates(own) for own in targets if not is_gap(own).all())
        if not is_bare or (agrees and not counters.is_named_like_a_quantity(str(cells.name))):
            return _NoInput.DATES
    if counters.counts_rows(cells, targets, labels):
        return _NoInput.ROW_NUMBERS
    is_text = is_mostly_distinct(cells) and (_has_leading_zeros(cells) or not holds_numbers(cells, decimal))
    return _NoInput.IDS if is_text else None


def _holds_weights(roles: Roles, name: str) -> bool:
    """Return whether the column says how much each row counts. The plainer its name, the more must show."""
    named = _ROW_WEIGHT.fullmatch(name)
    if not named and not _ANY_WEIGHT.fullmatch(name):
        return False
    decimal = roles.data.decimal or "."
    numbers = parse_numbers(roles.source.cells[name], decimal)
    values = numbers.values[np.isfinite(numbers.values)]
    if numbers.is_other.any() or numbers.unit or not values.any() or (values < 0).mean() > 0.1:
        return False
    parts = [parse_numbers(cells, decimal).values for cells in roles.in_target(name)]
    theirs = pd.Series(np.concatenate([[], *parts])).dropna()
    if named and named["may_be_mass"] and theirs.nunique() > 1 and 10 < values.mean() > 2 * values.std():
        logger.warning("Column %r is an input. If it weighs the rows, name it as data.weight_column.", name)
        return False
    if named:
        return True
    labels = as_text(roles.source.cells[roles.label]).to_numpy()
    by_class = pd.Series(numbers.values).groupby(labels).nunique()
    follows_class = by_class.max() == 1 < len(set(values)) and 2 * len(by_class) < len(values)
    is_normalised = np.isclose([values.mean(), values.sum()], 1, atol=0.01).any()
    if follows_class and (is_normalised or 1 in values):  # in the target, these would give its labels away
        return True
    is_uniform_there = roles.sheets.targets and ((theirs == 1).all() or np.allclose(theirs * len(theirs), 1))
    return bool(is_uniform_there and np.ptp(values) and (len(theirs) >= 10 or follows_class or is_normalised))


def _gives_label(cells: pd.Series, labels: pd.Series) -> bool:
    """Return whether the column has few values, from which the label follows."""
    pairs = pd.DataFrame({"cell": as_text(cells), "label": as_text(labels)}).value_counts()
    values, classes = pairs.index.levshape
    errors = len(cells) - pairs.groupby(level="cell").max().sum()
    errors_without = len(cells) - pairs.groupby(level="label").sum().max()
    return values <= 2 * classes + 1 and errors <= 0.05 * errors_without


def _has_leading_zeros(cells: pd.Series) -> bool:
    return cells.dtype.kind == "O" and bool(as_text(cells).str.fullmatch(r"0[0-9]+").any())


def _are_codes(roles: Roles, name: str) -> bool:
    """Return whether the column holds codes. A spreadsheet may have taken the zeros from the source's."""
    cells = roles.glance[name]
    others = [x.column(name) for x in roles.sheets.sources[1:] + roles.sheets.targets if x.find(name)]
    has_them_elsewhere = any(_has_leading_zeros(own.head(_GLANCE)) for own in others)
    return _has_leading_zeros(cells) or (
        has_them_elsewhere and cells.nunique() <= contents.MOST_CATEGORIES and not is_mostly_distinct(cells)
    )


def _refuse_ambiguous(source: Sheet, cells: pd.Series) -> None:
    """Refuse 1,113, unless whole numbers beside it, or a currency, show that its comma groups thousands."""
    has_comma = as_text(cells).str.contains(",").to_numpy(bool)
    if not has_comma.any() or not (has_comma | is_gap(cells)).all():
        return
    numbers = parse_numbers(cells)
    if not numbers.is_other.any() and numbers.unit not in ("$", "£"):
        cure = 'Set data.decimal: "." if it groups thousands, or "," if it marks decimals.'
        source.refuse(cells, numbers.is_ambiguous, f"has a comma that may mean either. {cure}")


def _use_non_inputs(roles: Roles, left_out: Mapping[str, _NoInput]) -> None:
    """Make these columns the weight, the group, the time and the id where they suit, and ignore the rest."""
    source = roles.source
    those = {reason: [name for name, why in left_out.items() if why == reason] for reason in _NoInput}
    roles.offer("weight_column", those[_NoInput.WEIGHTS], "how much each labelled row counts")

    count = partial(groups.group_count, roles.sheets.sources, label=roles.label)
    # The coarsest comes first, since a patient's sessions belong together.
    usable = sorted(filter(count, those[_NoInput.GROUPS]), key=lambda name: count(name) or 0)
    roles.offer("group_column", usable, "whole groups are held out")

    dates = [name for name in those[_NoInput.DATES] if as_text(source.cells[name]).nunique() >= _FEWEST_TIMES]
    clocks = [name for name in those[_NoInput.IDS] if holds_clock_times(source.cells[name].head(_GLANCE))]
    pairs = [(date, clock) for date in dates or those[_NoInput.DATES] for clock in clocks]
    roles.offer("time_column", pairs or dates, "the latest rows are held out")

    counting = (_NoInput.ROW_NUMBERS, _NoInput.IDS)
    named = [name for name, why in left_out.items() if why in counting and counters.ID_NAME.fullmatch(name)]
    predicted = roles.sheets.targets or [source]
    ids = [x for x in named + those[_NoInput.IDS] if x not in clocks and _names_each_row(x, predicted)]
    roles.offer("id_column", ids, "names each row in predictions")

    reasons = ", ".join(f"{name!r} ({why})" for name, why in left_out.items())
    cure = "To use one, list it in data.number_columns, data.category_columns or data.text_column."
    logger.warning("These columns of %s are no inputs: %s. %s", source.path, reasons, cure)
    ignored = {name: why for name, why in left_out.items() if name not in roles.data.unread_columns()}
    roles.add("ignore_columns", list(ignored), "; ".join(dict.fromkeys(ignored.values())))


def _names_each_row(name: str, sheets: Sequence[Sheet]) -> bool:
    texts = (as_text(sheet.column(name)) if sheet.find(name) else None for sheet in sheets)
    return all(x is not None and x.is_unique and x.str.len().max() <= _LONGEST_ID for x in texts)
