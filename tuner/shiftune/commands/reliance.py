"""The report's table of the columns that the winner relies on. It shows no sample."""

import math

import numpy as np

from shiftune.records import TrialRecord
from shiftune.system.home import data_cache
from shiftune.tracking.reader import StoredSearch
from shiftune_models.configuration.config import Config
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import ShiftuneError

_SAMPLES = 250
_MOST_VALUES = 40_000  # of a sample, times its columns


def column_importances(search: StoredSearch, trial: TrialRecord, config: Config) -> dict[str, float | None]:
    """Return nothing unless it is quick: the model is small, and this home's cache has both domains."""
    model, cache = config.model, ArrayStore(data_cache())
    cost = len(model.columns or model.array_columns) * math.prod(model.input_shape)
    if model.has_encoder or model.factory or config.function or not 0 < cost <= _MOST_VALUES:
        return {}
    try:
        domains = [cache.open(x) for x in (config.data.hashes.get("target", ""), search.data.source_digest)]
        stored = search.model(trial.number)
    except (OSError, ShiftuneError):
        return {}
    from shiftune_models.inference.models import load_model  # These are slow to import.
    from shiftune_models.inference.predictor import Predictor
    from shiftune_models.inference.reliance import importances
    from shiftune_models.nets.devices import choose_device

    target, source = (x[np.random.default_rng(0).permutation(len(x))[:_SAMPLES]] for x in domains)
    task = search.data.task
    predictor = Predictor(config, task, load_model(config, task, stored, choose_device("cpu")))
    return importances(predictor, target, source, _SAMPLES) if task.head.refitting else {}
