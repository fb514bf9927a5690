"""Which files are tables, and what the columns of one without a header are called."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import Container
from shiftune_models.io.cells import as_text, is_gap
from shiftune_models.io.grids import first_rows
from shiftune_models.io.headers import Known, counts_rows
from shiftune_models.io.image_lists import is_image_list
from shiftune_models.io.numbers import is_measured, parse_numbers
from shiftune_models.io.sheets import PLAIN_TEXT, Sheet, frame_pages, is_sheet, read_pages, read_sheet
from shiftune_models.io.spellings import LABEL_NAMES, bare

logger = logging.getLogger(__name__)

Domains = dict[str, list[Container]]

IN_MEMORY = Path("the input data")  # Messages name it so.
_GLANCE = 1000  # rows
_MOST_CLASSES = 100
_MARGIN = 0.3  # by which another place for the label must fit better than the last one


def holds_table(path: Path, data: DataConfig) -> bool:
    """Return whether it is a table. A .txt file may also be a list of images, or one text."""
    if not (path.is_file() and path.name.lower().endswith(PLAIN_TEXT)):
        return is_sheet(path)
    if is_image_list(path):
        return False
    rows, separator = first_rows(path)
    widths = [len(row) for row in rows]
    width = max(set(widths), key=widths.count, default=0)
    if not rows or 2 * widths.count(width) <= len(widths):
        return False
    if width <= 1:
        return not data.text_column and is_measured(pd.Series([row[0] for row in rows if row]))
    if not data.text_column:
        return True
    is_named = {*map(bare, data.text_columns())} <= {*map(bare, rows[0])} and len(rows) > 1
    return is_named or (separator != " " and len(rows) > 2 and {*widths} <= {*map(len, _headers(data))})


def read_table(path: Path, data: DataConfig, ids: Sequence[str] = ()) -> Sheet:
    return read_sheet(path, data.sheet, known=_with_names(Known(), data, ids))


def table_pages(table: Path | pd.DataFrame, data: DataConfig, known: Known) -> Iterator[Sheet]:
    if isinstance(table, pd.DataFrame):
        return frame_pages(table, IN_MEMORY, replace(known, headers=(data.header,)))
    return read_pages(table, data.sheet, known=_with_names(known, data))


def _with_names(known: Known, data: DataConfig, ids: Sequence[str] = ()) -> Known:
    names = (data.first_label or "", *data.unread_columns(), *ids)
    words = frozenset(bare(name) for name in names if any(map(str.isalpha, name)))
    return replace(known, names=words, headers=_headers(data))


def _headers(data: DataConfig) -> tuple[tuple[str, ...], ...]:
    """Return the source's columns, and what is left of them as those that a model does not need go."""
    if not data.header:
        return ()
    headers = [data.header]
    for names in (
        data.flag_columns() or [data.first_label or ""],
        [data.weight_column or ""],
        data.ignore_columns,
    ):
        gone = {bare(name) for name in names if name}
        headers.append(tuple(name for name in headers[-1] if bare(name) not in gone))
    return (*headers, tuple(data.text_columns())) if len(data.text_columns()) == 1 else tuple(headers)


def with_headers(found: Domains, data: DataConfig) -> tuple[Domains, DataConfig]:
    """Return each domain's inputs with their columns named alike, and `data` with those names."""
    labelled = found.get("source") or found["target_train"]
    data = _with_header(labelled[0], found["target"][0] if "target" in found else None, data)
    ids = data.header[:1] if isinstance(labelled[0], Sheet) and _starts_with_ids(labelled[0]) else ()

    def named(sheet: Sheet) -> Sheet:
        return replace(sheet, expected=data.header) if sheet.has_header else read_table(sheet.path, data, ids)

    return {role: [named(x) if isinstance(x, Sheet) else x for x in own] for role, own in found.items()}, data


def _starts_with_ids(source: Sheet) -> bool:
    """Return whether its first column may number its rows. Otherwise, such numbers in a target are extra."""
    first = as_text(source.cells.iloc[:_GLANCE, 0])
    return counts_rows(first.head(3)) or bool(first.is_unique and first.str.isdecimal().all())


def _with_header(source: object, target: object, data: DataConfig) -> DataConfig:
    """Return `data` with the source's columns in order, and with its label if only its place shows that."""
    if not isinstance(source, Sheet) or (source.has_header is False and data.header):
        return data
    names = list(source.cells)
    target = target if isinstance(target, Sheet) else None
    if target and target.has_header is False:
        if not _starts_with_ids(source) and counts_rows(target.cells.iloc[:_GLANCE, 0]):
            target = replace(target, cells=target.cells.iloc[:, 1:])
    elif source.has_header is not False:
        return replace(data, header=tuple(names))
    has_no_names = source.has_header is False and not (target and target.has_header)
    if data.first_label and has_no_names:
        source.column(data.first_label, "It has no header, so name the label by its place.")
    stated = [data.first_label] if data.first_label else LABEL_NAMES
    label = next(filter(None, map(source.find, stated)), None)
    if target and target.cells.shape[1] == len(names) - 1:
        label = label or _lacking_column(source, target)
    elif has_no_names:
        label = label or _end_with_classes(source)
    elif target and target.cells.shape[1] == len(names):
        label = None  # the names say which it is
    if source.has_header is False:
        if target and target.has_header:
            names = list(target.cells)
            if label:
                names.insert(source.cells.columns.get_loc(label), data.first_label or "label")
                label = "label"
            if len(names) != source.cells.shape[1]:
                raise InputError(
                    f"{source.path} has no header, and its {source.cells.shape[1]} columns do not match the "
                    f"{target.cells.shape[1]} of {target.path}. Add a first row that names them."
                )
        taken = f" {label!r} is taken for the label." if label and not data.label_column else ""
        called = f"Its columns are called {names[0]!r} to {names[-1]!r}."
        logger.warning("%s has no header. %s%s", source.path, called, taken)
    return replace(data, header=tuple(names), label_column=data.label_column or label)


def _end_with_classes(source: Sheet) -> str | None:
    """Return the last column if it has the fewer classes of the two ends, or the first if only it has any."""
    first, last = (as_text(source.cells.iloc[:, place]) for place in (0, -1))
    most = min(_MOST_CLASSES, len(first) / 2)
    if 1 < last.nunique() <= most:
        return str(last.name) if last.nunique() < first.nunique() else None
    return str(first.name) if 1 < first.nunique() <= most else None


def _lacking_column(source: Sheet, target: Sheet) -> str:
    """Return the source's column without which the others are most like the target's, in their order."""
    own, other = (x.cells.iloc[:: 1 + len(x.cells) // _GLANCE] for x in (source, target))
    # How unlike each of the target's columns is to the source's, if it lies before or after the lacking one.
    before = np.array([_difference(own.iloc[:, n], other[name]) for n, name in enumerate(other)])
    after = np.array([_difference(own.iloc[:, n + 1], other[name]) for n, name in enumerate(other)])
    costs = np.r_[0, before.cumsum()] + np.r_[after[::-1].cumsum()[::-1], 0]
    costs[-1] -= _MARGIN
    costs[0] -= _MARGIN / 2
    return str(own.columns[costs.argmin()])


def _difference(first: pd.Series, second: pd.Series) -> float:
    """Return how unlike two columns are. Their kinds count most, since their values may have shifted."""
    pair = [as_text(cells[~is_gap(cells)]) for cells in (first, second)]
    if pair[0].empty or pair[1].empty:
        return float(pair[0].empty != pair[1].empty)
    if is_measured(pair[0]) != is_measured(pair[1]):
        return 3.0
    size = min(map(len, pair))
    variety = [cells.iloc[:: len(cells) // size].head(size).nunique() / size for cells in pair]
    cost = abs(variety[0] - variety[1])
    if not is_measured(pair[0]):
        lengths = [cells.str.len().mean() for cells in pair]
        return float(cost + 1 - pair[1].isin(pair[0]).mean() + 1 - min(lengths) / max(lengths))
    a, b = (np.nan_to_num(parse_numbers(cells).values) for cells in pair)
    below_a, below_b = (np.searchsorted(np.sort(x), np.r_[a, b], "right") / len(x) for x in (a, b))
    distance = np.abs(below_a - below_b).max()  # Kolmogorov and Smirnov's
    return float(cost + abs((a % 1 == 0).mean() - (b % 1 == 0).mean()) + distance / 2)
