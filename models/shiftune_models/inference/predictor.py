"""A trained model with its preprocessing and its task."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import Architecture
from shiftune_models.data.known_features import KnownFeatures
from shiftune_models.data.samples import Samples
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, first_words
from shiftune_models.inference.model import Device, Model
from shiftune_models.inference.model_folder import (
    BACKBONE,
    LEARNT,
    PROFILE,
    WEIGHTS,
    Description,
    Expected,
    model_files,
    read_model,
    write_model,
)
from shiftune_models.inference.models import load_model
from shiftune_models.inputs import kind_of
from shiftune_models.inputs.opening import open_pages
from shiftune_models.io.files import PathLike
from shiftune_models.io.spellings import plain
from shiftune_models.tasks.base import Task

# What needs torch is imported where it is used, since a table's model does without.
if TYPE_CHECKING:
    from shiftune_models.nets.pretrained import Encoder

_QUIET_SECONDS = {True: 1, False: 10}  # A terminal is told of progress more often than a log.


@dataclass(frozen=True)
class Chunk:
    """A chunk holds a few samples, at each stage on their way through a model."""

    ids: list[str]
    positions: Sequence[int]  # among the user's rows
    encoded: Array
    features: Array | None  # of the encoder
    outputs: Array


@dataclass(frozen=True)
class Predictor:
    """A trained model. Its methods take a path, or data in memory, and answer in input order.

    `classes` has the classes' names, and `config` all that it was trained with.

    >>> model = Predictor.load("model")
    >>> model.predict("new.csv").columns.tolist()
    ['id', 'label', 'confidence']
    """

    config: Config
    task: Task
    model: Model
    encoder: "Encoder | None" = None  # such as a frozen backbone, whose features the model reads
    profile: bytes | None = field(default=None, repr=False)  # of the data that it was adapted to
    expected: Expected | None = None
    cache: PathLike | None = None  # a folder that keeps the encoder's features
    show_progress: bool = False
    learnt: bytes | None = field(default=None, repr=False)  # hashes of its training samples

    def __post_init__(self) -> None:
        object.__setattr__(self, "task", self.task.deciding(self.config.decision))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.labels.classes

    @classmethod
    def load(
        cls, folder: PathLike, device: str | None = None, *, allow_factory: str | None = None
    ) -> "Predictor":
        """Open a model folder. No code runs, except a factory that `allow_factory` names."""
        chosen = _checked(device)
        described, files = read_model(Path(folder))
        config = _admitted(described.config, allow_factory)
        try:
            model = load_model(config, described.task, (described.model_name, files[WEIGHTS]), chosen)
            encoder = _encoder(config, files[BACKBONE], chosen) if config.model.has_encoder else None
        except (SafetensorError, RuntimeError, KeyError, TypeError) as error:
            raise InputError(
                f"The weights in {folder} are damaged, or are another network's ({first_words(error)}). Pull "
                "or train the model again."
            ) from None
        profile, learnt = map(files.get, (PROFILE, LEARNT))
        return cls(config, described.task, model, encoder, profile, described.expected, learnt=learnt)

    def save(self, folder: PathLike) -> None:
        """Write it as a model folder."""
        write_model(Path(folder), self.files())

    def files(self) -> dict[str, bytes]:
        described = Description(self.config, self.task, self.model.name, self.expected)
        others = {BACKBONE: self.encoder and self.encoder.weights, PROFILE: self.profile, LEARNT: self.learnt}
        return model_files(described, self.model.weights()) | {name: x for name, x in others.items() if x}

    def probabilities(self, data: Any, *, skip_corrupt: bool = False) -> Array:
        """Return an array with a row for each sample, and a column for each of `classes`.

        For masks or boxes it has one object a picture. A `Mask` has `array()`, of the numbers of `classes`.
        `Boxes` have `corners`, `classes` and `scores`.
        """
        return np.concatenate([chunk.outputs for chunk in self.read(data, skip_corrupt)])

    def predict(self, data: Any, *, probabilities: bool = False, skip_corrupt: bool = False) -> pd.DataFrame:
        """Return a data frame of `id`, `label` and `confidence`.

        A regression has `value`, `low` and `high` instead. `probabilities` adds a column for each class.
        Pictures get `mask`, a PNG in base64, or `boxes`, as JSON. A data frame's rows keep their index.
        """
        columns = self.column_maker(probabilities)
        chunks = ((chunk.ids, chunk.positions, chunk.outputs) for chunk in self.read(data, skip_corrupt))
        ids, positions, outputs = zip(*chunks, strict=True)
        index = data.index.take([*chain(*positions)]) if isinstance(data, pd.DataFrame | pd.Series) else None
        return pd.DataFrame({"id": [*chain(*ids)], **columns(np.concatenate(outputs))}, index, copy=False)

    def column_maker(self, with_classes: bool) -> Callable[[Array], dict[str, Array]]:
        """Return the function that turns outputs into a table's columns, after `id`."""
        if not with_classes:
            return self.task.outputs.whole_columns
        if not self.classes:
            raise InputError(f"A model for {self.task.name} has no classes to give probabilities of.")
        if self.task.outputs.writer:
            raise InputError(
                f"A model for {self.task.name} has no column for each class. Leave out `probabilities`."
            )
        taken = {*map(plain, self.classes)}
        names = []
        for name in self.classes:  # One that is named like another column gets a `_`.
            is_reserved = plain(name) in ("id", "label", "confidence")
            while is_reserved and plain(name) in taken:
                name += "_"
            names.append(name)
        return lambda found: self.task.outputs.columns(found) | dict(zip(names, found.T, strict=True))

    def stream(self, data: Any, *, skip_corrupt: bool = False) -> Iterator[tuple[list[str], Array]]:
        """Yield the ids and the probabilities of a few samples at a time."""
        return ((chunk.ids, chunk.outputs) for chunk in self.read(data, skip_corrupt))

    def read(
        self, data: Any, skip_corrupt: bool = False, on_page: Callable[[Samples], None] = lambda page: None
    ) -> Iterator[Chunk]:
        config = self.config
        is_ready = isinstance(data, kind_of(config.model).memory.unsaved)
        with nullcontext(data) if is_ready else as_place(data, "input", config) as place:
            reading = replace(config.data, skip_corrupt=skip_corrupt)
            yield from self.run(open_pages(place, reading, config.model), on_page)

    def run(
        self, pages: Iterable[Samples], on_page: Callable[[Samples], None] = lambda page: None
    ) -> Iterator[Chunk]:
        model = self.config.model
        with _meter(self.show_progress) as meter, self.encoding() as encode:
            for page in pages:
                on_page(page)
                meter.total = None if kind_of(model).reader.reads_pages else len(page.ids)
                positions = page.positions()
                rows = slice(0, 0)
                for encoded in page.chunks(model):
                    rows = slice(rows.stop, rows.stop + len(encoded))
                    features = encode(encoded)
                    outputs = self.head(encoded, features)
                    yield Chunk(page.ids[rows], positions[rows], encoded, features, outputs)
                    meter.update(len(encoded))

    @contextmanager
    def encoding(self) -> Iterator[Callable[[Array], Array | None]]:
        """Provide a function that gives any encoder's features, from the cache where it can."""
        encoder = self.encoder
        model = self.config.model
        if encoder is None or self.cache is None or not (model.frozen or model.last_blocks):
            yield encoder.encode if encoder else lambda samples: None
            return
        store = ArrayStore(Path(self.cache))
        parts = [(KnownFeatures(store, part.model, part.digest), part) for part in encoder.parts()]
        keeps = model.frozen and not model.network.levels  # Maps are many times larger than their pictures.

        def features(known: KnownFeatures, part: "Encoder", samples: Array) -> Array:
            return known.find(samples, lambda rows: part.encode(samples[rows]), keeps)

        try:
            yield lambda samples: np.hstack([features(*each, samples) for each in parts])
        finally:
            for known, _ in parts:
                known.flush()

    def head(self, encoded: Array, features: Array | None) -> Array:
        found = self.model.infer(encoded if features is None else features)
        return self.task.calibration.apply(found.outputs, self.config.temperature)

    def infer(self, encoded: Array) -> Array:
        return self.head(encoded, self.encoder.encode(encoded) if self.encoder else None)


def _meter(is_shown: bool) -> AbstractContextManager[Any]:
    if not is_shown:  # Even a hidden meter would be a part of one row's time.
        return nullcontext(SimpleNamespace(update=lambda count: None))
    from tqdm import tqdm

    pause = _QUIET_SECONDS[sys.stderr.isatty()]
    return tqdm(desc="Read", unit=" samples", delay=pause, mininterval=pause)


def _checked(device: str | None) -> Device:
    """Refuse a device that this machine lacks, even for a model that would not use it."""
    if device in (None, "cpu"):
        return device
    from shiftune_models.nets.devices import choose_device

    return choose_device(device)


def _admitted(config: Config, allowed: str | None) -> Config:
    """Import any factory. The allowed one builds a function's model, unless its spec named another."""
    if allowed and config.function and not config.model.factory:
        config = replace(config, model=config.model.with_architecture(Architecture("factory", allowed)))
    if config.model.factory:
        from shiftune_models.nets.factory import admit

        admit(config.model, allowed)
    return config


def _encoder(config: Config, weights: bytes, device: Device) -> "Encoder":
    from shiftune_models.inputs.networks import build_encoder
    from shiftune_models.nets.devices import choose_device
    from shiftune_models.nets.runtime import placed

    return placed(build_encoder(config.model, weights), choose_device(device))


def as_predictor(
    model: Predictor | PathLike,
    device: str | None,
    allowed: str | None,
    cache: PathLike | None = None,
    show_progress: bool = False,
) -> Predictor:
    found = model if isinstance(model, Predictor) else Predictor.load(model, device, allow_factory=allowed)
    return replace(found, cache=cache or found.cache, show_progress=show_progress)


@contextmanager
def as_place(data: Any, role: str, config: Config) -> Iterator[PathLike]:
    """Provide a path to the data. Data in memory is saved first, so that it is read just as files are."""
    if isinstance(data, str | os.PathLike):
        yield data
        return
    from shiftune_models.inputs.memory import write_data

    with tempfile.TemporaryDirectory() as scratch:
        place = write_data(data, role, Path(scratch), config)
        try:
            yield place
        except InputError as error:
            error.args = (str(error).replace(str(place), f"the {role} data"),)
            raise
