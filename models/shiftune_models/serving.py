"""A model as MLflow's pyfunc flavour loads it. It reads raw inputs, and needs nothing from MLflow."""

import base64
import binascii
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftune_models.errors import InputError
from shiftune_models.model_folder import read_description
from shiftune_models.predictor import Predictor


class Served:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        return self.predictor.predict(self._samples(model_input))

    def _samples(self, given: Any) -> Any:
        """From whichever form JSON, CSV or Python gave them."""
        model = self.predictor.config.model
        if model.columns:
            return pd.DataFrame(given.tolist() if isinstance(given, np.ndarray) else given)
        if isinstance(given, dict | pd.DataFrame):
            frame = pd.DataFrame(given)
            given = (
                frame.iloc[:, 0] if frame.shape[1] == 1 and len(model.input_shape) == 3 else frame.to_numpy()
            )
        if isinstance(given, np.ndarray) and given.dtype.kind in "buif":
            return given
        return [_content(sample) for sample in ([given] if isinstance(given, str | bytes | Path) else given)]


def _content(sample: Any) -> Any:
    """Text is never a path: a request must not make a server open its own files."""
    if not isinstance(sample, str):
        return sample.read_bytes() if isinstance(sample, Path) else sample
    try:
        return base64.b64decode("".join(sample.rpartition("base64,")[2].split()), validate=True)
    except (binascii.Error, ValueError):
        raise InputError(
            f"{sample!r:.60} is not an image in base64. Send the file's content; in Python, its bytes or a "
            "pathlib.Path."
        ) from None


def _load_pyfunc(path: str) -> Served:
    """MLflow's entry point. Whoever registered the model allowed its factory, whose code is stored too."""
    config, _ = read_description(Path(path))
    return Served(Predictor.load(path, allow_factory=config.model.factory))
