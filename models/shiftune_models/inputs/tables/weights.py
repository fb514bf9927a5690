"""Telling a column of sample weights from the weight of a body."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from shiftune_models.io.cells import as_text, holds_lists
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet

logger = logging.getLogger(__name__)

_WEIGHT = r"[ _.-]?(weights?|wts?|wgts?)"
_OF_ROWS = re.compile(
    rf"(?i:(sampling|survey|row|instance|example|obs|observation|record|class|label|importance|loss|training"
    rf"|frequency|freq|propensity|design){_WEIGHT}|ipw|iptw|[pf]weight)"
)
_OF_SAMPLES = re.compile(rf"(?i:(samples?|case|train){_WEIGHT})")  # those may be put on scales too
_OF_ANYTHING = re.compile(rf"(?i:{_WEIGHT}|s?w)")


def is_named_like_sample_weights(name: str) -> bool:
    return bool(_OF_ROWS.fullmatch(name) or _OF_SAMPLES.fullmatch(name))


def holds_weights(source: Sheet, targets: Sequence[Sheet], name: str, label: str, decimal: str) -> bool:
    """Return whether the column says how much each row counts. The plainer its name, the more must show."""
    cells = source.cells[name]
    if not (is_named_like_sample_weights(name) or _OF_ANYTHING.fullmatch(name)) or holds_lists(cells):
        return False
    numbers = parse_numbers(cells, decimal)
    values = numbers.values[np.isfinite(numbers.values)]
    if numbers.is_other.any() or numbers.unit or not values.any() or (values < 0).mean() > 0.1:
        return False
    parts = [parse_numbers(sheet.column(name), decimal).values for sheet in targets if sheet.find(name)]
    theirs = pd.Series(np.concatenate([[], *parts])).dropna()
    if _OF_SAMPLES.fullmatch(name) and theirs.nunique() > 1 and 10 < values.mean() > 2 * values.std():
        logger.warning("Column %r is an input. If it weighs the rows, name it as data.weight_column.", name)
        return False
    if is_named_like_sample_weights(name):
        return True
    by_class = pd.Series(numbers.values).groupby(as_text(source.cells[label]).to_numpy()).nunique()
    follows_class = by_class.max() == 1 < len(set(values)) and 2 * len(by_class) < len(values)
    is_normalised = np.isclose([values.mean(), values.sum()], 1, atol=0.01).any()
    if follows_class and (is_normalised or 1 in values):  # in the target, these would give its labels away
        return True
    is_unused = bool(targets and np.ptp(values)) and bool(
        (theirs == 1).all() or np.allclose(theirs * len(theirs), 1)
    )
    return bool(is_unused and (len(theirs) >= 10 or follows_class or is_normalised))
