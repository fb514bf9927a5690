"""Endless shuffled batches, drawn on the training device."""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from shiftune_models.arrays import Array

Redraw = Callable[[Array, tuple[int, ...]], Array]  # from rows and a seed to their samples, newly transformed

_BLOCK_STEPS = 256
_RESIDENT_SHARE = 0.25  # of this process's share of a GPU's free memory, for all arrays together
_Key = tuple[int, torch.device]
_resident: dict[_Key, Tensor] = {}  # by the id of the array that it copies
_copies = weakref.WeakValueDictionary[_Key, Tensor]()  # these include those that outlive their array
_gpu_share = 1.0


def set_gpu_share(share: float) -> None:
    """Set how much of its GPU this process may count on, where trials share one."""
    global _gpu_share
    _gpu_share = min(share, 1.0)


@dataclass(frozen=True)
class Batch:
    """Labelled source rows and then unlabelled target rows, so that one forward pass serves both.

    Where there is no source, as in transfer between networks, `target_train` takes its place.
    """

    inputs: Tensor
    labels: Tensor  # of the source rows
    plain_target: Tensor | None = None  # the target rows before augmentation
    labelled_target: tuple[Tensor, Tensor] | None = None  # further inputs, and their labels

    def source(self, rows: Tensor) -> Tensor:
        return rows[: len(self.labels)]

    def target(self, rows: Tensor) -> Tensor:
        return rows[len(self.labels) :]

    def domains(self) -> Tensor:
        """Return 0 for each source row and 1 for each target row."""
        rows = torch.arange(len(self.inputs), device=self.labels.device)
        return (rows >= len(self.labels)).to(self.inputs.dtype)


def to_float(samples: Tensor) -> Tensor:
    """Widen what is stored compactly, so that no loss is computed in a storage format."""
    if samples.dtype == torch.uint8:
        return samples / 255
    return samples.float() if samples.dtype == torch.float16 else samples


class BatchStream:
    """Cycles through `rows`, reshuffled at each pass. A batch depends only on the seed and the step."""

    def __init__(
        self,
        samples: Array,
        rows: Array,
        batch_size: int,
        seed: tuple[int, ...],
        device: torch.device,
        labels: Array | None = None,
        strata: Array | None = None,
        on_host: bool = False,
        redraw: Redraw | None = None,
    ) -> None:
        """With `strata`, a pass draws equally many rows of each. With `on_host`, inputs stay there, and
        only labels go to the device. With `redraw`, inputs come from that.
        """
        # Data that does not fit on the device is read from its mapped file, a batch at a time.
        self._samples = samples if on_host or redraw else _kept_on(device, samples)
        self._redraw = redraw
        self._inputs_device = torch.device("cpu") if on_host else device
        self._home = device if isinstance(self._samples, Tensor) else torch.device("cpu")
        if labels is not None and labels.dtype == np.float64:
            labels = labels.astype(np.float32)  # MPS has no float64
        self._labels = None if labels is None else torch.tensor(labels, device=self._home)
        self._batch_size = batch_size
        self._seed = seed
        self._device = device
        own = np.zeros(len(rows)) if strata is None else strata[rows]
        self._strata = [rows[own == stratum] for stratum in np.unique(own)]
        self._stratum_size = -(-len(rows) // len(self._strata))
        self._block: tuple[int, Tensor] | None = None

    def inputs(self, step: int) -> Tensor:
        rows = self.rows_at(step)
        if self._redraw:
            drawn = self._redraw(rows.numpy(), (*self._seed, step))
            return to_float(send(torch.from_numpy(np.ascontiguousarray(drawn)), self._inputs_device))
        if isinstance(self._samples, Tensor):
            return to_float(self._samples.index_select(0, rows))
        return to_float(send(torch.from_numpy(self._samples[rows.numpy()]), self._inputs_device))

    def labels(self, step: int) -> Tensor:
        assert self._labels is not None
        return send(self._labels[self.rows_at(step)], self._device)

    def rows_at(self, step: int) -> Tensor:
        number, offset = divmod(step, _BLOCK_STEPS)
        if self._block is None or self._block[0] != number:
            self._block = number, self._draw_block(number)
        return self._block[1][offset]

    def _draw_block(self, number: int) -> Tensor:
        length = _BLOCK_STEPS * self._batch_size
        count = self._stratum_size * len(self._strata)
        first, skipped = divmod(number * length, count)
        passes = range(first, first + (skipped + length - 1) // count + 1)
        shuffled = np.concatenate([self._pass(np.random.default_rng((*self._seed, n))) for n in passes])
        block = torch.from_numpy(shuffled[skipped : skipped + length])
        return send(block.view(_BLOCK_STEPS, -1), self._home)

    def _pass(self, random: np.random.Generator) -> Array:
        drawn = [np.resize(random.permutation(rows), self._stratum_size) for rows in self._strata]
        return drawn[0] if len(drawn) == 1 else random.permutation(np.concatenate(drawn))


def send(values: Tensor, device: torch.device) -> Tensor:
    """Copy to the device. From pinned memory that does not wait for a GPU, so the host can read ahead."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def _kept_on(device: torch.device, samples: Array) -> Tensor | Array:
    """Return a copy on the device if it fits. It lasts as long as the array, so that trials share it."""
    key = id(samples), device
    if key not in _resident and _fits(samples, device):
        copy = torch.tensor(samples[:], device=device)
        _resident[key] = _copies[id(copy), device] = copy
        weakref.finalize(samples, _resident.pop, key)
    return _resident.get(key, samples)


def _fits(samples: Array, device: torch.device) -> bool:
    if device.type == "cpu":
        return False
    held = sum(copy.nbytes for (_, home), copy in _copies.items() if home == device)
    return held + samples.nbytes < _RESIDENT_SHARE * _gpu_share * (_free_bytes(device) + held)


def _free_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    return math.inf
