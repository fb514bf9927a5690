"""A model as MLflow's pyfunc flavour loads it. It reads raw inputs, and needs nothing from MLflow."""

from pathlib import Path
from typing import Any

import pandas as pd

from shiftune_models.inference.model_folder import read_description
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs import kind_of


class Served:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        config = self.predictor.config
        samples = kind_of(config.model).memory.from_request(model_input, config)
        found = self.predictor.predict(samples, probabilities=bool((params or {}).get("probabilities")))
        if isinstance(model_input, pd.DataFrame | pd.Series) and not isinstance(samples, pd.DataFrame):
            return found.set_axis(model_input.index)
        return found


def _load_pyfunc(path: str) -> Served:
    """MLflow calls this. Whoever registered the model allowed its factory, whose code is stored too."""
    config = read_description(Path(path)).config
    return Served(Predictor.load(path, allow_factory=config.model.factory))
