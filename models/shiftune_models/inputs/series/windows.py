"""A long table, with a row for each moment, cut into windows."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.rows import Rows
from shiftune_models.errors import InputError
from shiftune_models.inputs.series.arrays import check_shape
from shiftune_models.inputs.tables.encoding import read_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.tasks.base import TypedLabels

_CHUNK_VALUES = 2_000_000
_GAP = 1.75  # times the usual step
_FEWEST_GROUPS, _BLOCKS, _BLOCK_WINDOWS = 5, 40, (2, 1000)


class TableWindows(Rows):
    """A window lies within one group, and takes its id from its last row."""

    kind, label_form = "series", "table"

    def __init__(self, sheet: Sheet, data: DataConfig) -> None:
        assert data.window is not None
        self.path, self.sheet, self.data, self._window = sheet.path, sheet, data, data.window

    @cached_property
    def _runs(self) -> list[Array]:
        """Each group's rows, in order of time."""
        count, times = len(self.sheet.cells), Rows.times(self)
        groups = pd.factorize(np.array(Rows.groups(self) or [""] * count, object))[0]
        order = np.lexsort((np.arange(count) if times is None else times, groups))
        runs = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
        if times is not None:
            self._check_times(times, runs)
        if len(shortest := min(runs, key=len)) < self._window:
            names = Rows.groups(self)
            raise InputError(
                f"{self.path}{f', group {names[shortest[0]]!r},' if names else ''} has {len(shortest):,} "
                f"rows, and a window takes {self._window:,}. Give it more, remove it, or lower data.window."
            )
        return runs

    def _check_times(self, times: Array, runs: Sequence[Array]) -> None:
        cells, steps = self.sheet.column(self.data.time_column or ""), np.full(len(times), np.nan)
        self.sheet.refuse(cells, np.isinf(times), "is no time. Fill it in.")
        for run in runs:
            steps[run[1:]] = np.diff(times[run])
        cure = "Remove it, or name the column that tells the series apart as data.group_column."
        self.sheet.refuse(cells, steps == 0, f"is the time of another row too. {cure}")
        if len(runs) < len(times):
            self.sheet.refuse(
                cells,
                steps > _GAP * np.nanmedian(steps),
                f"follows a gap in the series, whose usual step is {np.nanmedian(steps):g}. Fill in the "
                "missing rows, or give each unbroken part its own value in data.group_column.",
            )

    @cached_property
    def _starts(self) -> list[Array]:
        """Within each run. The last window ends with it, so that no row is left out."""
        stride, lasts = self.data.stride or self._window, (len(run) - self._window for run in self._runs)
        return [np.append(np.arange(0, last, stride), last) for last in lasts]

    @cached_property
    def _order(self) -> Array:
        return np.concatenate(self._runs)

    @cached_property
    def _firsts(self) -> Array:
        """Of each window, in `_order`."""
        offsets = np.cumsum([0, *map(len, self._runs)])
        return np.concatenate([offset + own for offset, own in zip(offsets, self._starts, strict=False)])

    @property
    def _lasts(self) -> Array:
        """Of each window, in the sheet."""
        return self._order[self._firsts + self._window - 1]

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

    def _values(self, model: ModelConfig) -> Array:
        if not model.columns:
            raise InputError(
                f"{self.path} is a table, and the model learnt from an array. Give arrays everywhere."
            )
        parts = []
        for column in model.columns:
            parts.append(values := read_numbers(self.sheet, column, self.data.decimal)[0])
            problem = "is a gap in the series. Fill it in, or list the column in data.ignore_columns."
            self.sheet.refuse(self.sheet.column(column.name), np.isnan(values).any(axis=1), problem)
        values = np.column_stack(parts).astype(np.float32)[self._order]
        check_shape(self.path, (values.shape[1], self._window), model.input_shape)
        return values

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        every = np.lib.stride_tricks.sliding_window_view(self._values(model), self._window, axis=0)
        size = max(_CHUNK_VALUES // every[0].size, 1)
        return (
            np.ascontiguousarray(every[self._firsts[n : n + size]]) for n in range(0, len(self._firsts), size)
        )

    def labels(self) -> list[str]:
        """The class of most of its labelled rows, or for regression its last row's label."""
        labels = np.array(super().labels(), object)
        if self.data.task == "regression":
            return labels[self._lasts].tolist()
        labels = labels[self._order]
        counts = (Counter(filter(None, labels[n : n + self._window][::-1])) for n in self._firsts.tolist())
        return [max(own, key=own.__getitem__, default="") for own in counts]

    def typed_labels(self) -> TypedLabels:
        return self._typed(self.labels(), self.sheet.cells.index[self._lasts])

    def every_label(self) -> TypedLabels:
        return self._typed(super().labels(), self.sheet.cells.index)

    def groups(self) -> list[str]:
        """The user's, if there are enough to hold some out. Otherwise blocks of time."""
        names = super().groups()
        if names and len(self._runs) >= _FEWEST_GROUPS:
            own = [names[row] for row in self._lasts]
            spread = Counter(label for label, _ in set(zip(self.labels(), own, strict=True)))
            if self.data.task == "regression" or min(spread.values()) > 1:
                return own
        size = self._window * int(np.clip(len(self._order) // self._window // _BLOCKS, *_BLOCK_WINDOWS))
        return [
            f"{names[run[0]] if names else ''} {start // size}" * (start % size + self._window <= size)
            for run, starts in zip(self._runs, self._starts, strict=True)
            for start in starts.tolist()
        ]

    def times(self) -> None:
        """The latest windows alone would mostly be of one class."""
        return
