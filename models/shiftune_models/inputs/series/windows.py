"""A long table, with a row for each moment, cut into windows."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.rows import Rows
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.series.arrays import check_shape, encode_windows
from shiftune_models.inputs.series.recordings import read_timeline, time_columns
from shiftune_models.inputs.series.resampling import Stretch, stretches_of
from shiftune_models.inputs.tables.encoding import read_numbers
from shiftune_models.inputs.tables.review import review_columns
from shiftune_models.io.cells import is_gap
from shiftune_models.io.sheets import Sheet
from shiftune_models.tasks import task_named
from shiftune_models.tasks.base import TypedLabels

logger = logging.getLogger(__name__)

_CHUNK_VALUES = 2_000_000
_FEWEST_GROUPS = 5  # With fewer, validation holds out blocks of time, of which there are about _BLOCKS.
_BLOCKS, _BLOCK_WINDOWS = 40, (2, 1000)  # A block is between 2 and 1,000 windows long.


class TableWindows(Rows):
    """A window lies within one unbroken stretch of a recording, and takes its id from its last row.

    A stretch that is too short for a window is left out, or with `covers_all` padded by reflection. The
    estimators set that, since they answer for every row. Steps are rows after resampling to the model's rate.
    """

    kind = "series"
    label_form = "table"

    def __init__(self, sheet: Sheet, data: DataConfig, covers_all: bool = False) -> None:
        assert data.window is not None
        super().__init__(sheet, data)
        self._length = data.window
        self._covers_all = covers_all
        self._labels_end = task_named(data.task).reading.labels_window_end
        self._stride = 1 if covers_all and self._labels_end else data.stride or data.window

    @cached_property
    def stretches(self) -> list[Stretch]:
        every = stretches_of(read_timeline(self.sheet, self.data), self.data)
        kept = [stretch for stretch in every if self._covers_all or len(stretch) >= self._length]
        if 2 * sum(len(stretch.rows) for stretch in kept) < len(self.sheet.cells):
            longest = max(len(stretch) for stretch in every if len(stretch) < self._length)
            raise InputError(
                f"{self.path}: a window takes {self._length:,} steps, and most rows are in unbroken "
                f"recordings of at most {longest:,}. Give longer ones, or lower data.window."
            )
        return kept

    @cached_property
    def _order(self) -> Array:
        """Return the sheet's rows, stretch after stretch."""
        return np.concatenate([stretch.rows for stretch in self.stretches])

    @cached_property
    def _windows(self) -> pd.DataFrame:
        """Return each window's `stretch`, its `start` in that, the same `step` counted through all stretches,
        and its `first` and `last` place in `_order`.
        """
        found = []
        rows_before = steps_before = 0
        for number, stretch in enumerate(self.stretches):
            end = max(len(stretch) - self._length, 0)  # the last window ends with the stretch
            starts = np.append(np.arange(0, end, self._stride), end)
            spans = rows_before + stretch.rows_at(starts[:, None] + [0, self._length - 1])
            numbers = np.full_like(starts, number)
            found.append(np.column_stack([numbers, starts, steps_before + starts, spans]))
            rows_before += len(stretch.rows)
            steps_before += end + self._length
        windows = pd.DataFrame(np.concatenate(found), columns=["stretch", "start", "step", "first", "last"])
        # Where there are more steps than rows, two windows could end on one row and share its id.
        return windows.drop_duplicates("last", keep="last")

    @property
    def _last_rows(self) -> Array:
        return self._order[self._windows["last"]]

    def _in_windows(self, values: Array) -> Iterator[Array]:
        """Yield the values of each window's rows. `values` has one for each row of the sheet."""
        ordered = values[self._order]
        return (ordered[first : last + 1] for first, last in self._windows[["first", "last"]].values.tolist())

    @cached_property
    def ids(self) -> list[str]:  # type: ignore[override]
        own = self._own_ids()
        return [own[row] for row in self._last_rows] if own else list(map(str, self.positions()))

    def positions(self) -> Sequence[int]:
        assert self.sheet.positions is not None
        return self.sheet.positions[self.sheet.cells.index[self._last_rows]].tolist()

    def natural_shape(self) -> Shape:
        return self.sheet.cells.shape[1], self._length

    def fingerprint(self, model: ModelConfig) -> str:
        digest = hashlib.sha256(self._encoded_steps(model).tobytes())
        digest.update(self._windows["step"].to_numpy().tobytes())
        return digest.hexdigest()

    def readings(self, model: ModelConfig) -> Array:
        """Return a row for each of the sheet's and a column for each channel, with NaN for a gap."""
        if not model.columns:
            problem = f"{self.path} is a table, and the model learnt from an array."
            raise InputError(f"{problem} Give arrays everywhere.")
        return np.column_stack([read_numbers(self.sheet, x, self.data.decimal) for x in model.columns])

    def _encoded_steps(self, model: ModelConfig) -> Array:
        readings = self.readings(model)
        check_shape(self.path, (readings.shape[1], self._length), model.input_shape)
        medians = [column.median for column in model.columns for _ in range(column.length)]
        parts = [stretch.resampled(readings, self._length, model.keeps_aliases) for stretch in self.stretches]
        values = np.concatenate(parts)
        return encode_windows(self.path, np.where(np.isnan(values), medians, values), model)

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        every = np.lib.stride_tricks.sliding_window_view(self._encoded_steps(model), self._length, axis=0)
        steps = self._windows["step"].to_numpy()
        size = max(_CHUNK_VALUES // every[0].size, 1)
        return (np.ascontiguousarray(every[steps[n : n + size]]) for n in range(0, len(steps), size))

    def warn_of_repairs(self, model: ModelConfig) -> None:
        """Name what had to be assumed, filled in or left out."""
        list(review_columns([self], model.columns))
        path, sheet, data = self.path, self.sheet, self.data
        empty = [x.name for x in model.columns if x.length == 1 and is_gap(sheet.column(x.name)).any()]
        if empty:
            logger.warning("%s: the empty cells of %s are filled in.", path, listed(empty))
        if data.time_column and not time_columns(sheet, data):
            lacking = listed(data.time_columns())
            logger.warning("%s lacks %s, so its rows are taken in order, at the model's rate.", path, lacking)
        if data.group_column and not sheet.find(data.group_column):
            logger.warning("%s lacks %r, so its rows are taken as one group.", path, data.group_column)
        left_out = sheet.cells.index.delete(self._order)
        if len(left_out):
            rows = f"{len(left_out):,} rows, such as row {left_out[0]},"
            logger.warning("%s: %s are in recordings too short for a window, and are left out.", path, rows)

    def labels(self) -> list[str]:
        """Return the commonest label of each window's rows, or for some tasks its last row's."""
        labels = np.array(super().labels(), object)
        if self._labels_end:
            return labels[self._last_rows].tolist()
        counts = (Counter(filter(None, own[::-1])) for own in self._in_windows(labels))
        return [max(own, key=own.__getitem__, default="") for own in counts]

    def weights(self) -> Array | None:
        """Return the mean weight of the rows that each window's label is from."""
        weights = super().weights()
        if weights is None or self._labels_end:
            return None if weights is None else weights[self._last_rows]
        has_label = np.array(super().labels(), object) != ""
        pairs = zip(self._in_windows(weights), self._in_windows(has_label), strict=True)
        # Rounding keeps equal weights equal.
        return np.array([own.sum() / max(labelled.sum(), 1) for own, labelled in pairs], np.float32)

    def typed_labels(self) -> TypedLabels:
        return self._typed(self.labels(), self.sheet.cells.index[self._last_rows])

    def every_label(self) -> TypedLabels:
        return self._typed(super().labels(), self.sheet.cells.index)

    def groups(self) -> list[str]:
        """Return each window's group for the validation split, or its block of time if groups are too few.

        A window that spans two blocks gets "", and is dropped, so that no row is on both sides of the split.
        """
        stretches = self._windows["stretch"].tolist()
        names = [stretch.group or f"#{stretch.recording}" for stretch in self.stretches]
        if len(set(names)) >= _FEWEST_GROUPS:
            own = [names[number] for number in stretches]
            if self._labels_end or pd.Series(own).groupby(np.array(self.labels())).nunique().min() > 1:
                return own
        count = sum(map(len, self.stretches)) // self._length
        size = self._length * int(np.clip(count // _BLOCKS, *_BLOCK_WINDOWS))
        names = [stretch.group for stretch in self.stretches]
        blocks = pd.Series([math.ceil(len(stretch) / size) for stretch in self.stretches])
        earlier = (blocks.groupby(np.array(names)).cumsum() - blocks).tolist()  # in the same group
        return [
            f"{names[n]} {earlier[n] + start // size}" if start % size + self._length <= size else ""
            for n, start in zip(stretches, self._windows["start"], strict=True)
        ]

    def times(self) -> None:
        """Return None, so that no split goes by time: the latest windows would mostly be of one class."""

    def window_of_each_row(self) -> Array:
        """Return for each row the window whose middle is nearest, or whose end, if the label is there."""
        firsts, lasts = self._windows[["first", "last"]].to_numpy().T
        borders = lasts.astype(float)
        if not self._labels_end:
            middles = (firsts + lasts) / 2
            borders[:-1] = np.clip((middles[:-1] + middles[1:]) / 2, firsts[1:] - 1, lasts[:-1])
        return np.searchsorted(borders, np.argsort(self._order))
