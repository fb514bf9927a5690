"""A trained model with its preprocessing and its task."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError, first_words
from shiftune_models.inference.model import Model
from shiftune_models.inference.model_folder import (
    BACKBONE,
    WEIGHTS,
    Description,
    model_files,
    read_description,
    write_model,
)
from shiftune_models.inference.models import MODELS
from shiftune_models.inputs.memory import save_data
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.inputs.opening import open_pages
from shiftune_models.io.files import PathLike
from shiftune_models.nets.devices import choose_device
from shiftune_models.nets.factory import admit
from shiftune_models.nets.pretrained import Encoder
from shiftune_models.nets.runtime import placed
from shiftune_models.tasks.base import Task


@dataclass(frozen=True)
class Predictor:
    """Its methods take a path, or data in memory, from the target domain. They answer in input order."""

    config: Config
    task: Task
    model: Model
    encoder: Encoder | None = None  # such as a frozen backbone, whose features the model reads

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.strata if self.task.has_classes else ()

    @classmethod
    def load(
        cls, folder: PathLike, device: str | None = None, *, allow_factory: str | None = None
    ) -> "Predictor":
        """No code runs, except a factory that `allow_factory` names."""
        folder, chosen, encoder = Path(folder), choose_device(device), None
        described = read_description(folder)
        config, task, found = described.config, described.task, MODELS.find(described.model_name)
        admit(config.model, allow_factory)
        try:
            model = found.load(config, task, (folder / WEIGHTS).read_bytes(), chosen)
            if config.model.has_encoder:
                encoder = placed(build_encoder(config.model, (folder / BACKBONE).read_bytes()), chosen)
        except (SafetensorError, RuntimeError, KeyError, TypeError) as error:
            raise InputError(
                f"The weights in {folder} are damaged, or are another network's ({first_words(error)}). Pull "
                "or train the model again."
            ) from None
        return cls(config, task, model, encoder)

    def save(self, folder: PathLike) -> None:
        files = model_files(Description(self.config, self.task, self.model.name), self.model.weights())
        write_model(Path(folder), files | ({BACKBONE: self.encoder.weights} if self.encoder else {}))

    def probabilities(self, data: Any, *, skip_corrupt: bool = False) -> Array:
        """One row a sample, and one column a class."""
        return np.concatenate([found for _, found in self.stream(data, skip_corrupt=skip_corrupt)])

    def predict(self, data: Any, *, skip_corrupt: bool = False) -> pd.DataFrame:
        """The columns are `id`, `label` and `confidence`, or for regression `id`, `value`, `low` and `high`.

        A data frame's rows keep their index.
        """
        ids, positions, parts = list[str](), list[int](), list[Array]()
        with self._pages(data, skip_corrupt) as pages:
            for page in pages:
                ids += page.ids
                positions += page.positions()
                parts += [found for _, found in self.run(page)]
        index = data.index[positions] if isinstance(data, pd.DataFrame | pd.Series) else None
        return pd.DataFrame({"id": ids, **self.task.columns(np.concatenate(parts))}, index)

    def stream(self, data: Any, *, skip_corrupt: bool = False) -> Iterator[tuple[list[str], Array]]:
        """The ids and the probabilities of a few samples at a time."""
        with self._pages(data, skip_corrupt) as pages:
            for page in pages:
                yield from self.run(page)

    @contextmanager
    def _pages(self, data: Any, skip_corrupt: bool) -> Iterator[Iterator[Samples]]:
        with as_place(data, "input", self.config) as place:
            yield open_pages(place, replace(self.config.data, skip_corrupt=skip_corrupt), self.config.model)

    def run(self, samples: Samples) -> Iterator[tuple[list[str], Array]]:
        start = 0
        for chunk in samples.chunks(self.config.model):
            yield samples.ids[start : start + len(chunk)], self.infer(chunk)
            start += len(chunk)

    def infer(self, encoded: Array) -> Array:
        found = self.model.infer(self.encoder.encode(encoded) if self.encoder else encoded)
        return self.task.tempered(found.probabilities, self.config.temperature)


def as_predictor(model: Predictor | PathLike, device: str | None, allowed: str | None) -> Predictor:

    return model if isinstance(model, Predictor) else Predictor.load(model, device, allow_factory=allowed)


@contextmanager
def as_place(data: Any, role: str, config: Config) -> Iterator[PathLike]:
    """Data in memory goes through the readers of files, so that the two cannot differ."""
    if isinstance(data, str | os.PathLike):
        yield data
        return
    with tempfile.TemporaryDirectory() as scratch:
        place = save_data(data, role, Path(scratch), config)
        try:
            yield place
        except InputError as error:
            raise InputError(str(error).replace(str(place), f"the {role} data")) from None
