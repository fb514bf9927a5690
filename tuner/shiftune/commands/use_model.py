"""The commands that need only a model. They are the learning package's own."""

from shiftune_models import Evaluation, Predictor, evaluate, export, predict

__all__ = ["Evaluation", "Predictor", "evaluate", "export", "predict"]
