"""A long table's columns of time and of groups. As channels, they would give a window's place away."""

import logging

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.base import SpecKeys
from shiftune_models.inputs.tables.encoding import holds_numbers
from shiftune_models.io.cells import as_text, holds_lists
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet

logger = logging.getLogger(__name__)

_EVEN_SHARE, _JITTER, _FEWEST_STEPS = 0.9, 0.3, 5


def guess_order(sheet: Sheet, data: DataConfig) -> SpecKeys:
    """`data` has the keys that any table gets."""
    label = sheet.find(data.label_column)
    if label in map(sheet.find, (data.group_column, data.time_column)):
        raise InputError(
            f"{label!r} holds the labels, which must not decide where the target's windows lie. Name another "
            "column as data.group_column or data.time_column, or none."
        )
    taken = {label, *map(sheet.find, (data.id_column, data.group_column, *data.number_columns))}
    free = [name for name, cells in sheet.cells.items() if name not in taken and not holds_lists(cells)]
    times = {
        name: parse_numbers(sheet.cells[name], sheet.decimal or data.decimal or ".").values for name in free
    }
    keys: SpecKeys = {}
    channels = [name for name in free if name not in map(sheet.find, data.unread_columns())]
    if not (time := sheet.find(data.time_column)):
        if not (time := next((name for name in channels if _rises_evenly(np.diff(times[name]))), None)):
            return keys
        keys["time_column"] = time, "it rises evenly"
    if not data.group_column:
        restarts = as_text(sheet.cells[time]).duplicated().any()
        for name in (name for name in free if restarts and name != time):
            text = as_text(sheet.cells[name])
            is_key = not sheet.cells[[name, time]].duplicated().any()
            if is_key and text.value_counts().min() >= (data.window or 0):
                return keys | {"group_column": (name, "each has its own run of times")}
    return keys


def without_words(sheet: Sheet, data: DataConfig) -> SpecKeys:
    """A channel is a number."""
    taken = set(map(sheet.find, (data.label_column, *data.unread_columns(), *data.number_columns)))
    decimal = sheet.decimal or data.decimal or "."
    if not (
        words := [x for x in sheet.cells if x not in taken and not holds_numbers(sheet.cells[x], decimal)]
    ):
        return {}
    logger.warning("These columns of %s hold no numbers, so are no channels: %s.", sheet.path, listed(words))
    return {"ignore_columns": ((*data.ignore_columns, *words), "no channels")}


def _rises_evenly(steps: Array) -> bool:
    if len(steps) < _FEWEST_STEPS or not (usual := np.median(steps)) > 0:
        return False
    return bool((np.abs(steps - usual) < _JITTER * usual).mean() > _EVEN_SHARE)
