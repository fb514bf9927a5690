"""What both the encoding of a table and `drift` know of its columns."""

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import Column
from shiftune_models.errors import InputError
from shiftune_models.io.cells import as_text
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.spellings import name_finder


class EmptyColumnError(InputError):
    """It is raised once every page has been read."""


def category_indices(sheet: Sheet, column: Column) -> Array:
    """-1 for a category that was rare or unseen, which then sets no flag."""
    codes, found = as_text(sheet.column(column.name)).factorize()
    indices = map(name_finder(column.categories or (), heeds_prefixes=column.heeds_prefixes), found)
    return np.array([-1 if index is None else index for index in indices])[codes]
