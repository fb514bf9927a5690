"""The items of a torch data set, and its class names, however it is wrapped or relabelled."""

import hashlib
import operator
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError
from shiftune_models.inputs.records import parts_of
from shiftune_models.nets.runtime import drawing_from, using_threads

_PROBES, _MOST_PROBES = 32, 1000


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the generators that transforms use, and leave the program's own draws as they were."""
    with drawing_from(seed), using_threads(1):
        yield


def is_random(dataset: Any, role: str) -> bool:
    """Return whether a data set that can be indexed has random transforms. Predictions take any draw."""
    if role == "input" or isinstance(dataset, list | tuple | IterableDataset):
        return False
    with seeded(0):
        return _has_random_items(dataset)


def each_item(dataset: Any, role: str) -> Iterator[Any]:
    """Yield a data set's items. A stream cannot be drawn from by row, so it must not be random."""
    if not isinstance(dataset, IterableDataset):
        yield from (dataset[index] for index in range(len(dataset)))
        return
    digests = set[bytes]()
    for item in dataset:
        digests.add(_digest(item))
        yield item
    # A stream may come in another order each time, but it must give the same items.
    if role != "input" and any(_digest(item) not in digests for item in islice(dataset, _MOST_PROBES)):
        raise InputError(
            f"The {role} data is a stream with random transforms. Remove them, or give a data set that can "
            "be indexed."
        )


def fixed_draw(dataset: Any, role: str, with_labels: bool) -> Iterator[Any]:
    """Yield one draw of each item, which is the same every time.

    A sample's own content seeds it. So its place tells nothing, and its copies stay identical, which keeps
    them on one side of the validation split.
    """

    def read(index: int, seed: int) -> tuple[Any, tuple[Any, ...]]:
        with seeded(seed):
            item = dataset[index]
        return item, parts_of(item, dataset)

    for index in range(len(dataset)):
        _, first = read(index, 0)
        content = _digest(first[0])
        if index < _MOST_PROBES and _digest(read(index, 0)[1][0]) != content:
            raise InputError(
                f"The {role} data has random transforms that no seed repeats, so no trial could be trained "
                "again. Draw from the global generator of torch, numpy.random or random, and change no "
                "sample in place."
            )
        item, parts = read(index, int.from_bytes(content[:4]))
        if with_labels and _digest(parts[1:2]) != _digest(first[1:2]):
            raise InputError(f"The {role} data has random transforms that change its labels. Remove those.")
        yield item


def _has_random_items(dataset: Any) -> bool:
    """Read items twice. A transform may apply rarely, so more are read while random numbers are drawn."""
    state = _random_state()
    indices = np.random.default_rng(0).permutation(len(dataset))
    for probe, index in enumerate(np.resize(indices, _MOST_PROBES if len(indices) else 0).tolist()):
        if probe == _PROBES and _random_state() == state:
            break
        if _digest(dataset[index]) != _digest(dataset[index]):
            return True
    return False


def _random_state() -> bytes:
    return _digest([torch.get_rng_state(), np.random.get_state(), random.getstate()[1]])


def _digest(item: Any) -> bytes:
    if isinstance(item, Mapping):
        item = list(item.values())
    if isinstance(item, list | tuple):
        return hashlib.sha256(b"".join(map(_digest, item))).digest()
    values = item.detach().cpu().numpy() if isinstance(item, torch.Tensor) else np.asarray(item)
    return hashlib.sha256(b"" if values.dtype == object else values.tobytes()).digest()


@dataclass(frozen=True)
class _Origin:
    """What a data set's own records say of one item."""

    classes: Any = None  # names by number
    number: Any = None  # its label before any relabelling, if that is recorded
    folder: str | None = None  # its class, whatever the numbers say
    may_be_relabelled: bool = False  # and `folder` still holds

    def name(self, label: int) -> Any:
        if not self.may_be_relabelled and self.number is not None and self.number != label:
            return None
        return self.folder or self.classes[label]

    def is_changed(self, label: int) -> bool:
        return bool(self.number != label or self.classes[label] != self.folder)


def named_labels(dataset: Any, labels: Sequence[Array]) -> list[Any]:
    """Return the classes' names where every label's is certain, and otherwise the labels as given."""
    try:
        numbers = [operator.index(label.item()) for label in labels]
        pairs = list(zip(_origins(dataset, len(labels)), numbers, strict=True))
        # A negative number marks a gap, unless it is one folder's own, as in -1 and 1.
        below = {(origin.folder, number) for origin, number in pairs if number < 0}
        gaps = {number for folder, number in below if len(below) > 1 or not folder}
        known = [(origin, number, origin.name(number)) for origin, number in pairs if number not in gaps]
        is_relabelled = any(origin.folder and origin.is_changed(number) for origin, number, _ in known)
    except (TypeError, LookupError, ValueError):  # it has no names, or not for these labels
        return list(labels)
    meanings = {(number, name) for _, number, name in known}
    is_one_to_one = len(meanings) == len(dict(meanings)) == len({name for _, name in meanings})
    if not known or any(name is None for _, name in meanings) or (is_relabelled and not is_one_to_one):
        return list(labels)
    names = (name for _, _, name in known)
    return [None if number in gaps else next(names) for number in numbers]


def _origins(dataset: Any, count: int) -> list[_Origin]:
    reader = getattr(type(dataset), "__getitem__", None)
    if reader is Subset.__getitem__:
        every = _origins(dataset.dataset, len(dataset.dataset))
        return [every[index] for index in dataset.indices]
    if reader is ConcatDataset.__getitem__:
        return [origin for part in dataset.datasets for origin in _origins(part, len(part))]
    classes = getattr(dataset, "classes", None)
    held: Any = getattr(dataset, "__dict__", {}).values()
    inner = [x for x in held if isinstance(x, Dataset) or hasattr(x, "classes")]
    if inner:
        return _wrapped(_origins(inner[0], len(inner[0])), classes, count)
    if classes is None:
        return [_Origin()] * count
    from torchvision.datasets import DatasetFolder  # slow to import

    if isinstance(dataset, DatasetFolder):
        folders = [Path(file).relative_to(dataset.root).parts[0] for file, _ in dataset.samples]
        if set(folders) <= set(dataset.classes):
            rows = zip(dataset.samples, folders, strict=True)
            is_plain = reader is DatasetFolder.__getitem__
            return [_Origin(classes, number, folder, is_plain) for (_, number), folder in rows]
    numbers = getattr(dataset, "targets", ())
    if len(numbers) == count:
        return [_Origin(classes, number) for number in numbers]
    return [_Origin(None if getattr(dataset, "target_transform", None) else classes)] * count


def _wrapped(inner: list[_Origin], classes: Any, count: int) -> list[_Origin]:
    """Return the origins of a wrapper's items. Inner names hold only if each label is as recorded there."""
    if classes is not None and all(list(classes) != list(x.classes or ()) for x in inner[:1]):
        return [_Origin(classes)] * count  # it names its own
    return [_Origin() if x.number is None else replace(x, may_be_relabelled=False) for x in inner]
