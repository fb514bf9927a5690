"""Batches of the target and of the validation data for a user's own loop. No batch holds a label."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError, listed, warn_once
from shiftune_models.functions.labels import COMPOSITE, may_be_label, of_batch, scene_task, together
from shiftune_models.functions.sources import Source, open_files, open_source
from shiftune_models.inputs.tensors.batches import Look, Transform, in_form, own_size, prepared
from shiftune_models.inputs.tensors.kind import Stored
from shiftune_models.io.spellings import name_finder
from shiftune_models.nets import calling
from shiftune_models.nets.calling import Batch, has_items
from shiftune_models.nets.runtime import drawing_from
from shiftune_models.tasks import guess_task
from shiftune_models.tasks.base import TypedLabels
from shiftune_models.tasks.maps import Size
from shiftune_models.tasks.segmentation.mask import Mask

LABEL_KEYS = ("label", "labels", "label_ids", "target", "targets", "y", "class")
# These are labels only where the validation data has no other, since a classifier may read a mask.
_SCENE_KEYS = ("mask", "masks", "segmentation", "seg", "gt", "annotation", "annotations", "boxes")
_SCENE_GLANCE, _MOST_VALIDATION_SCENES = 16, 64
_SCORED_ROWS, _GLANCE, _MOST_CACHED_BYTES = 128, 64, 500_000_000
_TRANSFORM_CURE = "Give run.adapt a `transform=` that prepares one sample as your own data set does."


def shuffled(count: int) -> Array:
    """Return the rows in a fixed order that tells nothing of their labels."""
    return np.random.default_rng(0).permutation(count)


@dataclass(frozen=True)
class Reading:
    """How the feeds of one run read their data."""

    data: DataConfig
    transform: Transform | None = None  # of samples in files
    label: int | str | None = None  # its place in a tuple, or its key
    look: Look | None = None  # that samples in files are brought to
    form: Look | None = None  # whose tuple or mapping each batch gets
    keeps_order: bool = True  # false if a collate_fn sorts a batch's samples, so that each is scored alone
    of_scenes: bool = False  # The labels are masks or boxes. Pictures may be large, and differ in size.

    def split(self, batch: Batch) -> tuple[Batch, dict[str, Any]]:
        """Return the inputs, and by name what is dropped. The label comes first among that."""
        if isinstance(batch, Mapping):
            known = (self.label, *LABEL_KEYS, *(_SCENE_KEYS if self.of_scenes else ()))
            keys = [key for key in dict.fromkeys(known) if key in batch]
            inputs = {key: value for key, value in batch.items() if key not in keys}
            return calling.like_mapping(batch, inputs), {repr(key): batch[key] for key in keys}
        if not has_items(batch):
            return batch, {}
        count = self.label if isinstance(self.label, int) else 1
        count = count % len(batch) if count < 0 else count
        dropped = {f"item {n + 1}": item for n, item in enumerate(batch) if n >= count}
        first, inside = self.split(batch[0]) if isinstance(batch[0], Mapping) else (batch[0], {})
        return calling.like_tuple(batch, [first, *batch[1:count], *[None] * len(dropped)]), dropped | inside


class Feed:
    def __init__(self, given: Any, role: str, reading: Reading) -> None:
        self.role = role
        self._reading = reading
        self._files = given if isinstance(given, Samples) else open_files(given, role, reading.data)
        with drawing_from(0):
            self._source = self._of_files(self._files) if self._files else open_source(given, role)
        self._cache: dict[bytes, tuple[Batch, dict[str, Any]]] = {}
        self._cached_bytes = 0
        self._pattern = self  # the feed whose transform or collate_fn files of its kind go through
        self.batch_size = self._source.batch_size
        if not len(self):
            raise InputError(f"The {role} data is empty. Give it some samples.")

    def _of_files(self, files: Samples) -> Source:
        reading = self._reading
        parts = [part.values(reading.look) for part in files.parts() if isinstance(part, Stored)]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        self._stored = values  # as numbers, texts or the paths of images
        # Images may differ in size, so without a look to follow they take their typical one.
        look = reading.look
        if look is None and values.dtype == object and not isinstance(values[0], str):
            look = Look("float32", files.natural_shape())
        return Source(lambda rows: prepared(values[rows], look, reading.transform), np.arange(len(values)))

    def __len__(self) -> int:
        return len(self._source.rows)

    @cached_property
    def ids(self) -> list[str]:
        return self._files.ids if self._files else [*map(str, self._source.places or range(len(self)))]

    @property
    def holds_scenes(self) -> bool:
        return self._reading.of_scenes

    @cached_property
    def _glance(self) -> Batch:
        """A batch of a few random samples, with any labels."""
        return self._peek(shuffled(len(self))[: 1 if self.holds_scenes else _GLANCE])

    def _peek(self, rows: Array) -> Batch:
        with drawing_from(0):
            batch = self._source.take(self._source.rows[rows])
        if not isinstance(batch, Tensor | Mapping | list | tuple):
            raise InputError(
                f"A batch of the {self.role} data is a {type(batch).__name__}. Give a collate_fn that makes "
                "a tensor, a tuple or a dict, so that labels can be told from inputs."
            )
        return batch

    def _some_inputs(self) -> list[Batch]:
        if self.holds_scenes:
            return list(self.fixed(shuffled(len(self))[:_SCENE_GLANCE]))
        return [self._inputs(self._glance)]

    @property
    def dropped(self) -> list[str]:
        """These name the parts of a batch that are taken for labels."""
        return list(self._reading.split(self._glance)[1])

    @property
    def look(self) -> Look:
        inputs = self._some_inputs()
        look = Look.of_scenes(inputs) if self.holds_scenes else Look.of(inputs[0])
        first = self._files and self._files.parts()[0]
        return replace(look, columns=first.columns) if isinstance(first, Stored) else look

    def _inputs(self, batch: Batch) -> Batch:
        return in_form(self._reading.split(batch)[0], self._reading.form)

    def batches(self, size: int, seed: int, rank: int = 0, world_size: int = 1) -> Iterator[Batch]:
        """Yield training batches for ever. Each rank has its own share of every pass over the data."""
        size = max(min(size, len(self) // world_size), 1)

        def rows() -> Iterator[Array]:
            generator = np.random.default_rng(seed)
            while True:
                order = np.resize(generator.permutation(len(self)), max(len(self), world_size))
                own = order[: len(order) // world_size * world_size][rank::world_size]
                yield from own[: len(own) // size * size].reshape(-1, size)

        return map(self._inputs, self._source.batches(rows(), seed + rank))

    def fixed(self, rows: Sequence[int] | Array | None = None, size: int | None = None) -> Iterator[Batch]:
        """Yield copies of the batches of these rows, in order. They are the same each time."""
        return (calling.changed(inputs, Tensor.clone) for inputs, _ in self._fixed(rows, size))

    def map(self, compute: Callable[[Batch], Tensor], rows: Array) -> Tensor:
        """Return what `compute` gives for these rows. Texts are batched by length, which saves padding."""
        has_texts = bool(_lengths(self._inputs(self._glance)))
        lengths = [n for batch in self.fixed(rows) for n in _lengths(batch)] if has_texts else []
        order = np.argsort(lengths, kind="stable") if len(lengths) == len(rows) else np.arange(len(rows))
        return torch.cat([compute(batch) for batch in self.fixed(rows[order])])[np.argsort(order)]

    def own_size(self, row: int) -> Size | None:
        """Return the size that a scene's labels have, where that need not be the size of its input."""
        if self._files:
            return own_size(self._stored[row])
        label = None if self.role == "target" else self._labels[row]
        return label.size if isinstance(label, Mask) else None

    def picture(self, row: int) -> Array:
        """Return a scene to show. One from a file is shown as it is there, before any transform."""
        batch = prepared(self._stored[row : row + 1], None, None) if self._files else next(self.fixed([row]))
        return calling.picture_in(batch).float().cpu().numpy()

    def has_inputs_of(self, other: "Feed") -> bool:
        """Return whether both hold the same samples in the same order."""
        if self.holds_scenes and not (self._files and other._files):  # Their own sizes may differ.
            return False
        pairs = zip(self.fixed(size=_GLANCE), other.fixed(size=_GLANCE), strict=True)
        return len(self) == len(other) and all(_hash(ours) == _hash(theirs) for ours, theirs in pairs)

    def _fixed(
        self, rows: Sequence[int] | Array | None, size: int | None
    ) -> Iterator[tuple[Batch, dict[str, Any]]]:
        wanted = self._source.rows if rows is None else self._source.rows[np.asarray(rows, np.int64)]
        is_batched = self._reading.keeps_order and not self.holds_scenes
        size = (size or self.batch_size or _SCORED_ROWS) if is_batched else 1
        for start in range(0, len(wanted), size):
            some = wanted[start : start + size]
            found = self._cache.get(some.tobytes())
            if found is None:
                with drawing_from(int(some[0])):
                    inputs, dropped = self._reading.split(self._source.take(some))
                found = in_form(inputs, self._reading.form), {} if self.role == "target" else dropped
                self._cached_bytes += sum(values.nbytes for values in calling.leaves(found))
                if self._cached_bytes < _MOST_CACHED_BYTES:
                    self._cache[some.tobytes()] = found
            yield found

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes by their number. Names that are labels are sorted, as torchvision does."""
        if self.role == "target" or not isinstance(self._labels[0], str):
            return self._source.classes()
        are_folders = self._files is not None and self._files.typed_labels().form == "names"
        if not are_folders and _as_numbers(self._labels) is not None:
            return ()
        return tuple(sorted(set(self._labels)))

    @cached_property
    def _labels(self) -> Array:
        if self.role == "target":
            raise InputError("The target's labels are never read.")
        if self._files:
            return np.array(self._files.labels(), object)
        if not self.dropped:
            raise InputError(
                f"The {self.role} data has no labels. Give pairs (x, y), or dicts with the key `label`. For "
                "another key or place, give run.adapt `label=`."
            )
        return together(self._labels_of(None, None), self._reading.data.task)

    @property
    def typed_labels(self) -> TypedLabels | None:
        """Return the labels of files, as they were written."""
        return self._files.typed_labels() if self._files and self.role != "target" else None

    def _labels_of(self, rows: Array | None, size: int | None) -> Array:
        found = ((inputs, next(iter(dropped.values()))) for inputs, dropped in self._fixed(rows, size))
        return np.concatenate([of_batch(*batch, self.role) for batch in found])

    def _keeps_order(self) -> bool:
        """Return whether a batch's labels are in the order of its rows."""
        if self._source.collate in (None, default_collate) or self.holds_scenes or not self.dropped:
            return True
        rows = shuffled(len(self))[:_GLANCE]
        return np.array_equal(self._labels_of(rows, 1), self._labels_of(rows, len(rows)))

    def _read_with(self, **changes: Any) -> None:
        self._reading = replace(self._reading, **changes)
        self._cache.clear()

    def _find_scenes(self, has_forward: bool) -> None:
        """If the labels are masks or boxes, read the data as scenes. Only some are kept, to be scored on."""
        batch, label = self._peek(np.arange(1)), self._reading.label
        if label is None and isinstance(batch, Mapping):
            label = next((key for key in (*LABEL_KEYS, *_SCENE_KEYS) if key in batch), None)
        elif label is None and has_forward:
            label = _label_place(batch, None)
        task = scene_task(next(iter(replace(self._reading, label=label).split(batch)[1].values()), None))
        if task:
            self._read_with(data=replace(self._reading.data, task=task), label=label, of_scenes=True)
            kept = np.sort(shuffled(len(self))[:_MOST_VALIDATION_SCENES])
            self._source = replace(self._source, rows=self._source.rows[kept])

    def labels(self, classes: Sequence[str] | None = None) -> Array:
        """Return the number of each sample's class, or its value. `classes` gives the numbers of names."""
        labels = self._labels
        own = self.classes
        classes = own if classes is None else tuple(classes)
        if not isinstance(labels[0], str):
            if (
                classes == own
                or labels.ndim > 1
                or self.holds_scenes
                or not (own and set(own) <= set(classes))
            ):
                return labels
            labels = np.array(own, object)[labels]  # A data set that lacks a class numbers the others anew.
        names, codes = np.unique(labels, return_inverse=True)
        numbers = [*map(name_finder(classes), names)]
        if None not in numbers:
            return np.array(numbers, np.int64)[codes]
        values = _as_numbers(labels)
        if values is None:
            unknown = [name for name, number in zip(names, numbers, strict=True) if number is None]
            raise InputError(
                f"The {self.role} data has the labels {listed(unknown)}, which the validation "
                "data does not name. Use your model's class numbers as labels, or give the validation data "
                "set a list `classes`."
            )
        return values

    def digest(self) -> str:
        """Return a hash of its length, of some inputs, and of any labels that may be read."""
        labels = [] if self.role == "target" else self._labels.tolist()
        return _hash((*self._some_inputs(), f"{len(self)}{labels}"))

    def like(self, given: Any, role: str) -> "Feed":
        """Return a feed of other data from the same domain, which has to look like this one's."""
        look = self.look
        other = self._pattern._sibling(given, role, replace(self._reading, look=look, form=look))
        if not (other.look.has_form_of(look) and other.look.has_scale_of(look)):
            raise InputError(
                f"The {role} data holds {other.look}, but the {self.role}'s batches hold {look}, so its "
                f"figures would be wrong. {_TRANSFORM_CURE} Or save the {role} data as the model reads it."
            )
        return other

    def _sibling(self, given: Any, role: str, reading: Reading) -> "Feed":
        """Images in files take this data set's own transform, and texts this loader's collate_fn."""
        other = Feed(given, role, reading)
        files = other._files
        if not files or reading.transform:
            return other
        other._pattern = self
        source = self._source
        transform = getattr(source.dataset, "transform", None)
        if callable(transform) and all(isinstance(x, Stored) and x.holds_images for x in files.parts()):
            with suppress(InputError):  # It may not be a transform of PIL images.
                transformed = Feed(files, role, replace(reading, transform=transform))
                return transformed if transformed.look.has_form_of(self.look) else other
        collate = source.collate
        texts = other._source.take
        if collate is None or collate is default_collate or not calling.are_texts(texts(np.arange(1))):
            return other
        with drawing_from(0):
            sample = source.dataset[int(source.rows[0])]

        def take(rows: Array) -> Batch:
            return collate([_with_text(sample, text) for text in texts(rows)])

        if _with_text(sample, "") is not None:
            other._source = replace(other._source, take=take)
        return other


def _hash(batch: Batch) -> str:
    digest = hashlib.sha256(str(calling.changed(batch, lambda x: tuple(x.shape))).encode())
    for values in calling.leaves(batch):
        digest.update(values.detach().cpu().double().numpy().tobytes())
    return digest.hexdigest()


def _lengths(batch: Batch) -> list[int]:
    """Return the length of each text of a batch, or nothing if it holds none."""
    first = batch[0] if has_items(batch) else batch
    if calling.are_texts(first):
        return [*map(len, first)]
    mask = first.get("attention_mask") if isinstance(first, Mapping) else None
    return mask.sum(1).tolist() if isinstance(mask, Tensor) and mask.ndim == 2 else []


def _with_text(sample: Any, text: str) -> Any:
    """Return a sample like this one with another text in place of its longest, or None if it has no text."""
    if isinstance(sample, str):
        return text
    if not isinstance(sample, Mapping | tuple | list):
        return None
    items = sample.items() if isinstance(sample, Mapping) else enumerate(sample)
    lengths = {key: len(item) for key, item in items if isinstance(item, str)}
    if not lengths:
        return None
    place = max(lengths, key=lengths.__getitem__)
    if isinstance(sample, Mapping):
        return {**sample, place: text}
    return (*sample[:place], text, *sample[place + 1 :])


def _as_numbers(labels: Array) -> Array | None:
    try:
        values = labels.astype(np.float64)
    except ValueError:
        return None
    return values.astype(np.int64) if (values == values.round()).all() else values


def _label_place(validation: Batch, target: Batch) -> int | None:
    """Return where a tuple's label is, for a `forward` that may read several of its items.

    It is the only item that looks like one. Of several, a wrong guess would show the target's labels.
    """
    labelled = target if validation is None else validation
    if not has_items(labelled):
        return None
    places = [n for n, x in enumerate(labelled) if n and may_be_label(x)]
    if len(places) > 1:
        options = " or ".join(f"`label={place}`" for place in places)
        raise InputError(f"Several items of a batch could be its label. Give run.adapt {options}.")
    if has_items(target) and len(target) == len(labelled) - 1 and not places:
        return len(target)
    return places[0] if places else len(labelled) - (validation is not None)


def open_feeds(
    target: Any,
    validation: Any,
    data: DataConfig,
    transform: Transform | None = None,
    label: int | str | None = None,
    has_forward: bool = False,
) -> tuple[Feed | None, Feed | None]:
    """Return the feeds of the target and of the validation data. Both give batches of the target's form."""
    reading = Reading(data, transform, label)
    feeds: dict[str, Feed] = {}
    files = None if validation is None else _validation_files(validation, data)
    if validation is not None and files is None:  # It shows how the target has to be read.
        feeds["validation"] = Feed(validation, "validation", reading)
        feeds["validation"]._find_scenes(has_forward)
        reading = feeds["validation"]._reading
        label = reading.label
    given = {"validation": files, "target": data.target if target is None else target}
    given = {role: x for role, x in given.items() if x is not None}
    if "target" in given:
        given["target"] = open_files(given["target"], "target", reading.data) or given["target"]
    # The user's own tensors come first, since files follow their look.
    for role in sorted(given, key=lambda role: isinstance(given[role], Samples)):
        first = next(iter(feeds.values()), None)
        if first is None:
            feeds[role] = Feed(given[role], role, reading)
        else:
            feeds[role] = first._sibling(given[role], role, replace(reading, look=first.look))
    if label is None and has_forward:
        glances = {role: feed._glance for role, feed in feeds.items()}
        label = _label_place(glances.get("validation"), glances.get("target"))
    for feed in feeds.values():
        feed._read_with(label=label)
    if len(feeds) == 2:
        _match(feeds["target"], feeds["validation"])
    return feeds.get("target"), feeds.get("validation")


def _validation_files(given: Any, data: DataConfig) -> Samples | None:
    files = open_files(given, "validation", data)
    if files and (data.task or guess_task(files.typed_labels(), surely=True)) in COMPOSITE:
        raise InputError(
            "Files do not say how your model numbers the classes of masks, boxes or several labels. Give "
            "`validation` as your own Dataset or DataLoader."
        )
    return files


def _match(target: Feed, validation: Feed) -> None:
    keeps_order = validation._keeps_order()
    for feed in (target, validation):
        feed._read_with(form=target.look, keeps_order=keeps_order)
    facts = f"The target holds {target.look}, and the validation data {validation.look}."
    from_files = [feed for feed in (target, validation) if feed._files]
    if from_files and not target.look.has_form_of(validation.look):
        raise InputError(f"{facts} {_TRANSFORM_CURE} Of a table, name other columns in data.ignore_columns.")
    is_raw = len(from_files) == 1 and not from_files[0]._reading.transform
    if is_raw and not target.look.is_near(validation.look):
        warn_once(f"{facts} If that is not the shift itself, the files lack a step. {_TRANSFORM_CURE}")
