"""Fresh draws of a data set's random transforms, encoded as the saved draw was."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.data.batches import Redraw
from shiftune_models.data.draws import Draws
from shiftune_models.errors import InputError
from shiftune_models.inputs import kind_of
from shiftune_models.inputs.datasets import seeded
from shiftune_models.inputs.memory import as_array, write_data
from shiftune_models.inputs.opening import open_samples
from shiftune_models.inputs.records import parts_of
from shiftune_models.io.array_files import ArrayFile


def redrawing(draws: Draws | None, config: Config) -> Redraw | None:
    """Return what draws stored rows anew, or None for data without random transforms."""
    if draws is None:
        return None
    if draws.dataset is None:
        raise InputError(
            "The data came from a data set with random transforms, which no file can hold. Give each such "
            "data set again in Python: in the spec, or as in shiftune.train(config, source=dataset)."
        )
    return partial(_redraw, draws, config)


def _redraw(draws: Draws, config: Config, rows: Array, seed: tuple[int, ...]) -> Array:
    dataset = draws.dataset
    with seeded(int(np.random.SeedSequence(seed).generate_state(1)[0])):
        drawn = [parts_of(dataset[index], dataset)[0] for index in draws.items[rows].tolist()]
    if hasattr(drawn[0], "shape"):  # Arrays need no file.
        file = ArrayFile(Path("a draw of the data set"), {"x": np.stack([*map(as_array, drawn)])})
        samples = kind_of(config.model).reader.read(file, config.data)
        assert samples is not None
        return np.concatenate([*samples.chunks(config.model)])
    with tempfile.TemporaryDirectory() as scratch:
        samples = open_samples(write_data(drawn, "input", Path(scratch), config), "input", config.data)
        return np.concatenate([*samples.chunks(config.model)])
