"""A long table, with a row for each moment, cut into windows."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.rows import Rows
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.series.arrays import check_shape, encode_windows
from shiftune_models.inputs.series.recordings import Timeline, read_timeline
from shiftune_models.inputs.series.resampling import Stretch, stretches_of
from shiftune_models.inputs.tables.encoding import read_numbers
from shiftune_models.inputs.tables.review import Review
from shiftune_models.io.cells import is_gap
from shiftune_models.io.sheets import Sheet
from shiftune_models.tasks.base import TypedLabels

logger = logging.getLogger(__name__)

_CHUNK_VALUES = 2_000_000
_FEWEST_GROUPS, _BLOCKS, _BLOCK_WINDOWS = 5, 40, (2, 1000)
_MOST_SLOWER = 20  # times the model's step


class TableWindows(Rows):
    """A window lies within one unbroken stretch of a recording, and takes its id from its last row."""

    kind, label_form = "series", "table"

    def __init__(self, sheet: Sheet, data: DataConfig) -> None:
        assert data.window is not None
        self.path = sheet.path
        self.sheet = sheet
        self.data = data
        self._window = data.window

    @cached_property
    def _timeline(self) -> Timeline:
        return read_timeline(self.sheet, self.data)

    @cached_property
    def _step(self) -> float | None:
        """The model's step, in the unit of this table's times."""
        wanted, own = self.data.time_step, self._timeline.step
        if wanted is None or own is None:
            return wanted
        step = wanted / self._timeline.scale(wanted, self.data.time_unit)
        if own > _MOST_SLOWER * step:
            raise InputError(
                f"{self.path} has a row for every {own / step:,.0f} of the model's steps, and the limit is "
                f"{_MOST_SLOWER}. Give data at a faster rate, or search with this as the target."
            )
        return step

    @cached_property
    def _every_stretch(self) -> list[Stretch]:
        recordings = enumerate(self._timeline.recordings)
        return [x for number, own in recordings for x in stretches_of(own, number, self._step, self._window)]

    @cached_property
    def _stretches(self) -> list[Stretch]:
        """Those that are long enough for a window."""
        kept = [stretch for stretch in self._every_stretch if len(stretch) >= self._window]
        if 2 * sum(len(stretch.rows) for stretch in kept) < len(self.sheet.cells):
            short = [stretch for stretch in self._every_stretch if len(stretch) < self._window]
            raise InputError(
                f"{self.path}: a window takes {self._window:,} steps, and most rows are in unbroken "
                f"recordings of at most {max(map(len, short)):,}. Give longer ones, or lower data.window."
            )
        return kept

    def is_thinned(self) -> bool:
        """Return whether a recording is faster than the model's rate."""
        return any(stretch.ratio < 1 for stretch in self._stretches)

    def _size(self, stretch: Stretch) -> int:
        return max(len(stretch), self._window)

    @cached_property
    def _starts(self) -> list[Array]:
        """Within each stretch. The last window ends with it, so that no row is left out."""
        found = []
        for stretch in self._stretches:
            last = self._size(stretch) - self._window
            starts = np.append(np.arange(0, last, self.data.stride or self._window), last)
            # Where there are more steps than rows, two windows could end on one row and share its id.
            ends = stretch.rows_at(starts + self._window - 1)
            found.append(starts[np.append(np.diff(ends) > 0, True)])
        return found

    @cached_property
    def _order(self) -> Array:
        """The rows of all stretches."""
        return np.concatenate([stretch.rows for stretch in self._stretches])

    @cached_property
    def _spans(self) -> Array:
        """The first and the last row of each window, in `_order`."""
        offsets = np.cumsum([0, *(len(stretch.rows) for stretch in self._stretches)])
        return np.concatenate(
            [
                offset + stretch.rows_at(starts[:, None] + [0, self._window - 1])
                for offset, stretch, starts in zip(offsets, self._stretches, self._starts, strict=False)
            ]
        )

    @cached_property
    def _firsts(self) -> Array:
        """The first step of each window, among those of all stretches."""
        offsets = np.cumsum([0, *map(self._size, self._stretches)])
        return np.concatenate([offset + own for offset, own in zip(offsets, self._starts, strict=False)])

    @property
    def _lasts(self) -> Array:
        """The last row of each window, in the sheet."""
        return self._order[self._spans[:, 1]]

    @cached_property
    def ids(self) -> list[str]:  # type: ignore[override]
        own = self._own_ids()
        return [own[row] for row in self._lasts] if own else list(map(str, self.positions()))

    def positions(self) -> Sequence[int]:
        assert self.sheet.positions is not None
        return self.sheet.positions[self.sheet.cells.index[self._lasts]].tolist()

    def natural_shape(self) -> Shape:
        return self.sheet.cells.shape[1], self._window

    def fingerprint(self, model: ModelConfig) -> str:
        digest = hashlib.sha256(self._values(model).tobytes())
        digest.update(self._firsts.tobytes())
        return digest.hexdigest()

    def readings(self, model: ModelConfig) -> Array:
        """Return a row for each of the sheet's and a column for each channel, with NaN for a gap."""
        if not model.columns:
            raise InputError(
                f"{self.path} is a table, and the model learnt from an array. Give arrays everywhere."
            )
        return np.column_stack([read_numbers(self.sheet, x, self.data.decimal)[0] for x in model.columns])

    def _values(self, model: ModelConfig) -> Array:
        """Return a row for each step of each stretch, encoded."""
        readings = self.readings(model)
        check_shape(self.path, (readings.shape[1], self._window), model.input_shape)
        medians = [column.median for column in model.columns for _ in range(column.length)]
        parts = []
        for stretch in self._stretches:
            values = stretch.resampled(readings[stretch.rows], self._window, model.keeps_aliases)
            parts.append(np.pad(values, ((self._size(stretch) - len(values), 0), (0, 0)), "reflect"))
        values = np.concatenate(parts)
        return encode_windows(self.path, np.where(np.isnan(values), medians, values), model)

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        every = np.lib.stride_tricks.sliding_window_view(self._values(model), self._window, axis=0)
        size = max(_CHUNK_VALUES // every[0].size, 1)
        return (
            np.ascontiguousarray(every[self._firsts[n : n + size]]) for n in range(0, len(self._firsts), size)
        )

    def say_repairs(self, model: ModelConfig) -> None:
        """Name what had to be assumed, filled in or left out."""
        review = Review(model.columns, self.data.decimal)
        review.look_at(self.sheet)
        review.finish()
        empty = [x.name for x in model.columns if x.length == 1 and is_gap(self.sheet.column(x.name)).any()]
        if empty:
            logger.warning("%s: the empty cells of %s are filled in.", self.path, listed(empty))
        if self.data.time_column and not self._timeline.columns:
            lacking = listed(self.data.time_columns())
            logger.warning(
                "%s lacks %s, so its rows are taken in order, at the model's rate.", self.path, lacking
            )
        if self.data.group_column and not self.sheet.find(self.data.group_column):
            logger.warning(
                "%s lacks %r, so its rows are taken as one group.", self.path, self.data.group_column
            )
        left_out = np.flatnonzero(np.bincount(self._order, minlength=len(self.sheet.cells)) == 0)
        if len(left_out):
            logger.warning(
                "%s: %s rows, such as row %s, are in recordings too short for a window, and are left out.",
                *(self.path, f"{len(left_out):,}", self.sheet.cells.index[left_out[0]]),
            )

    def labels(self) -> list[str]:
        """The class of most of its labelled rows, or for regression its last row's label."""
        labels = np.array(super().labels(), object)
        if self.data.task == "regression":
            return labels[self._lasts].tolist()
        labels = labels[self._order]
        counts = (
            Counter(filter(None, labels[first : last + 1][::-1])) for first, last in self._spans.tolist()
        )
        return [max(own, key=own.__getitem__, default="") for own in counts]

    def weights(self) -> Array | None:
        """The mean of its labelled rows, or for regression that of the row whose label it has."""
        weights = super().weights()
        if weights is None or self.data.task == "regression":
            return None if weights is None else weights[self._lasts]
        weights, has_label = weights[self._order], np.array([*map(bool, super().labels())])[self._order]
        spans = (slice(first, last + 1) for first, last in self._spans.tolist())
        # Rounding keeps equal weights equal.
        return np.array([weights[x].sum() / max(has_label[x].sum(), 1) for x in spans]).astype(np.float32)

    def typed_labels(self) -> TypedLabels:
        return self._typed(self.labels(), self.sheet.cells.index[self._lasts])

    def every_label(self) -> TypedLabels:
        return self._typed(super().labels(), self.sheet.cells.index)

    def groups(self) -> list[str]:
        """The groups or recordings, if there are enough to hold some out. Otherwise blocks of time."""
        recordings = self._timeline.recordings
        names = [recordings[x.recording].name or f"#{x.recording}" for x in self._stretches]
        if len(set(names)) >= _FEWEST_GROUPS:
            own = np.repeat(names, [len(starts) for starts in self._starts]).tolist()
            spread = Counter(label for label, _ in set(zip(self.labels(), own, strict=True)))
            if self.data.task == "regression" or min(spread.values()) > 1:
                return own
        count = sum(map(len, self._stretches)) // self._window
        size = self._window * int(np.clip(count // _BLOCKS, *_BLOCK_WINDOWS))
        found, blocks = list[str](), Counter[str]()
        for stretch, starts in zip(self._stretches, self._starts, strict=True):
            name = recordings[stretch.recording].name
            found += [
                f"{name} {blocks[name] + start // size}" * (start % size + self._window <= size)
                for start in starts.tolist()
            ]
            blocks[name] += -(-len(stretch) // size)
        return found

    def times(self) -> None:
        """The latest windows alone would mostly be of one class."""
        return


class RowWindows(TableWindows):
    """Windows that answer for every row. A recording that is too short for one is mirrored to fill it."""

    @cached_property
    def _stretches(self) -> list[Stretch]:
        return self._every_stretch

    def window_of_each_row(self) -> Array:
        """Return the first that reaches the row for regression, and else the one whose middle is nearest."""
        firsts, lasts = self._spans.T
        borders = lasts.astype(float)
        if self.data.task != "regression":
            middles = (firsts + lasts) / 2
            borders[:-1] = np.clip((middles[:-1] + middles[1:]) / 2, firsts[1:] - 1, lasts[:-1])
        found = np.empty(len(self._order), int)
        found[self._order] = np.searchsorted(borders, np.arange(len(self._order)))
        return found
