"""A DANN trainer on random images, from `shiftune_models` alone."""

from pathlib import Path

import numpy as np
import torch

from peers.plain import CLASSES
from shiftune_models.configuration.config import Config, DataConfig, ModelConfig, TrainConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.opening import open_domains
from shiftune_models.training.preparation import prepare_data
from shiftune_models.training.resolution import start_learner


def synthetic_trainer(folder, model: ModelConfig, train: TrainConfig, device: str, rows=2000, **params):
    random, (channels, *sides) = np.random.default_rng(0), model.input_shape
    places = [str(Path(folder, f"{role}.npz")) for role in ("source", "target")]
    for place in places:
        images = random.integers(256, size=(rows, *sides, channels), dtype=np.uint8)
        np.savez(place, x=images, y=np.arange(rows) % CLASSES)
    data, store = DataConfig(*places), ArrayStore(Path(folder, "store"))
    prepared, model, _ = prepare_data(open_domains(data), data, model, store)
    config = Config("dann", data, model, train, {"augmentation": "none"} | params)
    return start_learner(config, prepared, store.open, torch.device(device))
