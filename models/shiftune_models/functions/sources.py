"""Whatever a user's loop gives as data, in one form: samples that can be taken by their row."""

import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, Subset, TensorDataset, default_collate

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig, each_place
from shiftune_models.data.draws import refuse_draw
from shiftune_models.data.samples import Joined, Samples
from shiftune_models.errors import InputError, warn_once
from shiftune_models.inputs.opening import open_samples
from shiftune_models.inputs.tensors.batches import as_tensor, collate, padded
from shiftune_models.inputs.tensors.kind import NAME, TENSORS
from shiftune_models.io.remote import is_uri
from shiftune_models.io.sheets import frame_sheet
from shiftune_models.nets.calling import (
    Batch,
    Pictures,
    are_texts,
    has_items,
    leaves,
    like_mapping,
    like_tuple,
    rows_in,
)

_MOST_STREAMED, _MOST_STREAMED_BYTES = 100_000, 1_000_000_000  # that are kept
_MOST_READ = 10  # times as much is read, since a stream may never end
_WORKER_OPTIONS = (
    "num_workers",
    "worker_init_fn",
    "prefetch_factor",
    "multiprocessing_context",
    "pin_memory",
)


@dataclass(frozen=True)
class Source:
    take: Callable[[Array], Batch]  # makes a batch of the data set's rows, with any labels
    rows: Array  # those that are used
    dataset: Any = None
    collate: Callable[[list[Any]], Batch] | None = None  # a loader's own
    batch_size: int | None = None
    workers: dict[str, Any] = field(default_factory=dict)  # a loader's options for them
    places: Sequence[int] = ()  # of the rows in a stream
    regroup: Callable[[Batch], Batch] = lambda batch: batch  # is applied to what `collate` gives

    def batches(self, rows: Iterable[Array], seed: int) -> Iterator[Batch]:
        """Yield a batch of each set of rows, made by the loader's workers if it has any."""
        own = (self.rows[each] for each in rows)
        if not self.workers.get("num_workers"):
            return map(self.take, own)
        sampler = (each.tolist() for each in own)
        generator = torch.Generator().manual_seed(seed)  # seeds the workers' transforms
        options: dict[str, Any] = {"collate_fn": self.collate, "generator": generator, **self.workers}
        return map(self.regroup, DataLoader(self.dataset, batch_sampler=sampler, **options))

    def classes(self) -> tuple[str, ...]:
        """Return the names of the classes by their number, if the data set gives them."""
        if getattr(self.dataset, "target_transform", None):
            return ()
        features = getattr(self.dataset, "features", None)  # of Hugging Face
        named = (
            [x.names for x in features.values() if hasattr(x, "names")]
            if isinstance(features, Mapping)
            else []
        )
        return tuple(map(str, named[0] if len(named) == 1 else getattr(self.dataset, "classes", ())))


def open_files(given: Any, role: str, data: DataConfig) -> Samples | None:
    """Return the samples of places or of a data frame, or None if that is not what is given."""
    data = replace(data, kind=NAME)
    if isinstance(given, pd.DataFrame):
        return TENSORS.reader.read(frame_sheet(given, Path(f"The {role} data")), data)
    are_places = isinstance(given, list | tuple) and len(given) > 0 and all(map(_is_place, given))
    if not (are_places or isinstance(given, str | os.PathLike)):
        return None
    parts = [open_samples(place, role, data) for place in each_place(given)]
    refuse_draw(parts[0].path, "Make it inside your function.")
    return parts[0] if len(parts) == 1 else Joined(parts)


def _is_place(item: Any) -> bool:
    """A list of strings may also be one of texts."""
    is_text = isinstance(item, str) and not is_uri(item) and not os.path.exists(item)  # noqa: PTH110
    return isinstance(item, str | os.PathLike) and not is_text


def open_source(given: Any, role: str) -> Source:
    if isinstance(given, DataLoader):
        if isinstance(given.dataset, IterableDataset):
            return _of_stream(given, role)
        if given.batch_sampler is not None:
            return _of_loader(given)
        if isinstance(given.sampler, BatchSampler):  # Its data set makes whole batches.
            rows = _sampled_rows(given.sampler, len(given.dataset))  # type: ignore[arg-type]
            size = given.sampler.batch_size
            return Source(lambda some: given.collate_fn(given.dataset[some.tolist()]), rows, batch_size=size)
        return _of_stream(given, role)
    if isinstance(given, Tensor | np.ndarray | pd.Series | tuple | Mapping):
        return _of_columns(given, role)
    if isinstance(given, IterableDataset):
        return _of_stream(given, role, of_samples=True)
    if hasattr(given, "__getitem__") and hasattr(given, "__len__") and not _lists_batches(given):
        return _of_dataset(given, None)
    if isinstance(given, Iterable):
        return _of_stream(given, role)
    raise InputError(
        f"Cannot read the {role} data, a {type(given).__name__}. Give a Dataset, a DataLoader, tensors, a "
        "pair (x, y) or a path."
    )


def _lists_batches(given: Any) -> bool:
    """A list holds batches, and not samples, if its first entry has a label for each of several rows."""
    tensors = leaves(given[0]) if isinstance(given, list) and given else []
    if tensors and has_items(given[0]) and isinstance(given[0][-1], Mapping):  # Each box has a label.
        return False
    return len(tensors) > 1 and tensors[0].ndim > 1 and tensors[-1].shape == tensors[0].shape[:1] != (1,)


def _sampled_rows(batch_sampler: Any, count: int) -> Array:
    """A sampler counts only for the rows that it names. Its order and its weights may follow the labels."""
    sampler = getattr(batch_sampler, "sampler", None)
    named = getattr(sampler, "indices", sampler)
    return (
        np.unique(np.asarray(named))
        if isinstance(named, Sequence | np.ndarray | Tensor)
        else np.arange(count)
    )


def _of_loader(loader: DataLoader[Any]) -> Source:
    source = _with_pictures(_of_dataset(loader.dataset, loader.collate_fn))
    return replace(
        source,
        rows=source.rows[_sampled_rows(loader.batch_sampler, len(source.rows))],
        batch_size=getattr(loader.batch_sampler, "batch_size", None),
        workers={key: getattr(loader, key) for key in _WORKER_OPTIONS},
    )


def _with_pictures(source: Source) -> Source:
    """Mark the list in which a collate_fn gives pictures. It would pass for a tuple of inputs and labels."""
    if source.collate is default_collate or not len(source.rows):
        return source
    probes = {count: source.take(np.resize(source.rows[:1], count)) for count in (2, 4)}

    def regrouping(batch: Batch) -> Batch:
        # A list of samples is turned into a tuple of lists, so that the labels can be dropped.
        parts = tuple(zip(*batch, strict=True)) if lists_samples else batch
        return like_tuple(parts, [Pictures(parts[0]), *parts[1:]])

    def lists_pictures(find: Callable[[Batch], Any]) -> bool:
        found = {count: find(batch) if has_items(batch) else () for count, batch in probes.items()}
        return all(
            has_items(own) and len(own) == count and all(isinstance(x, Tensor) and x.ndim == 3 for x in own)
            for count, own in found.items()
        )

    lists_samples = lists_pictures(lambda batch: [sample[0] for sample in batch if has_items(sample)])
    if lists_pictures(lambda batch: batch):
        regroup: Callable[[Batch], Batch] = Pictures
    elif lists_samples or lists_pictures(lambda batch: batch[0]):
        regroup = regrouping
    else:
        return source
    return replace(source, take=lambda rows: regroup(source.take(rows)), regroup=regroup)


def _of_dataset(dataset: Any, own: Callable[[list[Any]], Batch] | None) -> Source:
    rows = np.arange(len(dataset))
    while type(dataset) is Subset:
        rows = np.asarray(dataset.indices, np.int64)[rows]
        dataset = dataset.dataset

    def take(some: Array) -> Batch:
        if type(dataset) is TensorDataset and own in (None, default_collate):  # many times faster
            return _taken(dataset.tensors, some)
        fetch = getattr(dataset, "__getitems__", None)
        samples = fetch(some.tolist()) if fetch else [dataset[row] for row in some.tolist()]
        return (own or collate)(samples)

    return Source(take, rows, dataset, own)


def _of_columns(given: Any, role: str) -> Source:
    """Take tensors, arrays or lists of texts that have a row for each sample."""
    lengths = set()

    def converted(part: Any) -> Any:
        if isinstance(part, Mapping):
            return like_mapping(part, {key: converted(value) for key, value in part.items()})
        if isinstance(part, tuple) and not are_texts(part):
            return like_tuple(part, [converted(item) for item in part])
        lengths.add(len(part))
        if isinstance(part, Tensor | pd.DataFrame) or getattr(part, "dtype", np.dtype(object)).kind in "buif":
            return as_tensor(part)
        return collate(list(part))

    columns = converted(given)
    if len(lengths) != 1:
        raise InputError(
            f"The parts of the {role} data differ in length: {sorted(lengths)}. Give one row each."
        )
    return Source(lambda rows: _taken(columns, rows), np.arange(lengths.pop()))


def _taken(columns: Any, rows: Array) -> Batch:
    if isinstance(columns, Tensor):
        return columns.index_select(0, torch.from_numpy(rows).to(columns.device))
    if isinstance(columns, Mapping):
        return like_mapping(columns, {key: _taken(value, rows) for key, value in columns.items()})
    if isinstance(columns, tuple):
        return like_tuple(columns, [_taken(item, rows) for item in columns])
    return [columns[row] for row in rows]


def _of_stream(stream: Iterable[Batch], role: str, of_samples: bool = False) -> Source:
    """Read a stream once, so that its samples can be shuffled and scored.

    Of a long one, a random part is kept and not the start, since it may be sorted by class.
    """
    kept: list[tuple[range, Batch]] = []
    generator, count, size = random.Random(0), 0, 0
    for seen, item in enumerate(stream):
        batch = collate([item]) if of_samples else item
        places = range(count, count + rows_in(batch))
        if count < _MOST_STREAMED and size < _MOST_STREAMED_BYTES:
            kept.append((places, batch))
        elif seen >= _MOST_READ * len(kept):
            warn_once(
                f"The {role} data is a long stream, and each trial reads its first {count:,} samples. "
                "Shuffle it, and cut it short with itertools.islice."
            )
            break
        elif generator.randrange(seen + 1) < len(kept):
            kept[generator.randrange(len(kept))] = places, batch
        count = places.stop
        size += sum(values.nbytes for values in leaves(batch))
    if not kept:
        raise InputError(f"The {role} data is empty. An iterator can be read only once, so make it anew.")
    ranges, batches = zip(*sorted(kept, key=lambda each: each[0].start), strict=True)
    source = _of_columns(_joined(batches), role)
    return replace(source, batch_size=None if of_samples else len(ranges[0]), places=[*chain(*ranges)])


def _joined(batches: Sequence[Batch]) -> Any:
    first = batches[0]
    if isinstance(first, Mapping):
        return like_mapping(first, {key: _joined([batch[key] for batch in batches]) for key in first})
    if has_items(first) and not np.isscalar(first[0]):
        return like_tuple(first, [_joined(items) for items in zip(*batches, strict=True)])
    if are_texts(first):
        return [text for batch in batches for text in batch]
    return padded([as_tensor(batch) for batch in batches])
