"""A trained network with its preprocessing and class names."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
from safetensors import SafetensorError

from shiftune_models.assembly import build_network
from shiftune_models.config import Config
from shiftune_models.data.memory import save_data
from shiftune_models.data.pixels import Array
from shiftune_models.data.readers import open_pages
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError, first_words
from shiftune_models.files import PathLike
from shiftune_models.model_folder import BACKBONE, WEIGHTS, model_files, read_description, write_model
from shiftune_models.nets.classifier import Classifier
from shiftune_models.nets.factory import admit
from shiftune_models.nets.fetching import dump_weights
from shiftune_models.nets.pretrained import Encoder
from shiftune_models.runtime import RandomStream, choose_device


@dataclass(frozen=True)
class Predictor:
    """Its methods take a path, or data in memory, from the target domain. They answer in input order."""

    config: Config
    classes: tuple[str, ...]
    network: Classifier
    encoder: Encoder | None = None  # a frozen backbone, whose features the network reads

    @classmethod
    def load(
        cls, folder: PathLike, device: str | None = None, *, allow_factory: str | None = None
    ) -> "Predictor":
        """No code runs, except a factory that `allow_factory` names."""
        folder, chosen = Path(folder), choose_device(device)
        config, classes = read_description(folder)
        admit(config.model, allow_factory)
        try:
            with RandomStream(0, choose_device("cpu")).active():  # leaves the caller's random numbers alone
                network = build_network(config, len(classes))
            network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
            encoder = Encoder(config.model, (folder / BACKBONE).read_bytes()) if config.model.frozen else None
        except (SafetensorError, RuntimeError, KeyError, TypeError) as error:
            raise InputError(
                f"The weights in {folder} are damaged, or are another network's ({first_words(error)}). Pull "
                "or train the model again."
            ) from None
        return cls(config, classes, network.to(chosen).eval(), encoder and encoder.to(chosen))

    def save(self, folder: PathLike) -> None:
        files = model_files(self.config, self.classes, dump_weights(self.network))
        write_model(Path(folder), files | ({BACKBONE: self.encoder.weights} if self.encoder else {}))

    def probabilities(self, data: Any, *, skip_corrupt: bool = False) -> Array:
        """One row a sample, and one column a class."""
        return np.concatenate([found for _, found in self.stream(data, skip_corrupt=skip_corrupt)])

    def predict(self, data: Any, *, skip_corrupt: bool = False) -> pd.DataFrame:
        """The columns are `id`, `label` and `confidence`."""
        ids, parts = zip(*self.stream(data, skip_corrupt=skip_corrupt), strict=True)
        found = np.concatenate(parts)
        labels = [self.classes[index] for index in found.argmax(axis=1)]
        names = [name for part in ids for name in part]
        return pd.DataFrame({"id": names, "label": labels, "confidence": found.max(axis=1)})

    def stream(self, data: Any, *, skip_corrupt: bool = False) -> Iterator[tuple[list[str], Array]]:
        """The ids and the probabilities of a few samples at a time."""
        reading = replace(self.config.data, skip_corrupt=skip_corrupt)
        with as_place(data, "input") as place:
            for page in open_pages(place, reading, self.config.model.columns):
                yield from self.classify(page)

    def classify(self, samples: Samples) -> Iterator[tuple[list[str], Array]]:
        samples.check_fits(self.config.model.input_shape)
        start = 0
        for chunk in samples.chunks(self.config.model.input_shape):
            inputs = self.encoder.encode(chunk) if self.encoder else chunk
            yield samples.ids[start : start + len(chunk)], self.network.infer(inputs).probabilities
            start += len(chunk)


def as_predictor(model: Predictor | PathLike, device: str | None, allow_factory: str | None) -> Predictor:
    return (
        model if isinstance(model, Predictor) else Predictor.load(model, device, allow_factory=allow_factory)
    )


@contextmanager
def as_place(data: Any, role: str) -> Iterator[PathLike]:
    """Data in memory goes through the readers of files, so that the two cannot differ."""
    if isinstance(data, str | os.PathLike):
        yield data
        return
    with tempfile.TemporaryDirectory() as scratch:
        place = save_data(data, role, Path(scratch))
        try:
            yield place
        except InputError as error:
            raise InputError(str(error).replace(str(place), f"the {role} data")) from None
