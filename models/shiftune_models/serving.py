"""A model as MLflow's pyfunc flavour loads it. It reads raw inputs, and needs nothing from MLflow."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from shiftune_models.configuration.config import Column, Config
from shiftune_models.inference.model_folder import read_description
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs import kind_of


class Served:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        samples = kind_of(self.predictor.config.model).from_request(model_input)
        found = self.predictor.predict(samples)
        has_lost_index = isinstance(model_input, pd.DataFrame | pd.Series) and not isinstance(
            samples, pd.DataFrame
        )
        return found.set_axis(model_input.index) if has_lost_index else found


def example_request(config: Config) -> Any:
    """One made-up sample, from nothing but what the model itself holds."""
    if (model := config.model).columns:
        named = {config.data.id_column: ["example"]} if config.data.id_column else {}
        return pd.DataFrame(named | {column.name: [_example_cell(column)] for column in model.columns})
    if not kind_of(model).has_thumbnails:
        return np.zeros((1, *model.input_shape), np.float32)
    picture = io.BytesIO()
    Image.linear_gradient("L").resize((model.input_shape[2], model.input_shape[1])).save(picture, "png")
    return [base64.b64encode(picture.getvalue()).decode()]


def _example_cell(column: Column) -> Any:
    if column.categories is not None:
        return column.categories[0]
    return column.median if column.length == 1 else [column.median] * column.length


def _load_pyfunc(path: str) -> Served:
    """MLflow's entry point. Whoever registered the model allowed its factory, whose code is stored too."""
    config = read_description(Path(path)).config
    return Served(Predictor.load(path, allow_factory=config.model.factory))
