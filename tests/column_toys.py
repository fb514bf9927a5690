"""A small table, and what a search makes of it."""

import numpy as np

from shiftune_models.configuration.config import Config, DataConfig, TrainConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.base import ModelChoices
from shiftune_models.inputs.networks import choose_model
from shiftune_models.inputs.opening import open_domains
from shiftune_models.training.preparation import prepare_data
from toys import readings

FRAME = readings(200, 0)
INPUTS = set(FRAME) - {"label"}
DAYS = np.random.default_rng(0).permutation(200)


def domains(folder, source, target=None, **keys):
    """Return the config and the prepared domains that a spec with two paths gives."""
    frames = {
        "source": source,
        "target": source.drop(columns="label", errors="ignore") if target is None else target,
    }
    for role, frame in frames.items():
        frame.to_csv(folder / f"{role}.csv", index=False)
    data = DataConfig(*(str(folder / f"{role}.csv") for role in frames), **{"decimal": "", **keys})
    opened = open_domains(data)
    model = choose_model(ModelChoices(), opened, opened.data)
    prepared, model, _ = prepare_data(opened, opened.data, model, ArrayStore(folder / "store"))
    return Config("source_only", opened.data, model, TrainConfig(60, batch_size=16)), prepared.domains


def inputs(config):
    return {column.name for column in config.model.columns}
