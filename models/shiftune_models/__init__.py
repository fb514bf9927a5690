"""The learning half of shiftune. It needs neither Ray, Optuna, MLflow nor pydantic."""

from typing import TYPE_CHECKING

from shiftune_models.config import Config
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.lazy import lazy_attributes
from shiftune_models.schedules import alpha_at, lr_at
from shiftune_models.settings import Choice, Range, setting

if TYPE_CHECKING:
    from shiftune_models.evaluation import Evaluation, evaluate
    from shiftune_models.exporting import export
    from shiftune_models.losses import domain_loss
    from shiftune_models.methods import register
    from shiftune_models.methods.adversarial import Adversarial, AdversarialSettings
    from shiftune_models.methods.base import Method
    from shiftune_models.nets.reversal import GradientReversal, reverse_gradient
    from shiftune_models.prediction_files import predict
    from shiftune_models.predictor import Predictor
    from shiftune_models.production import train

__all__ = [
    "Adversarial",
    "AdversarialSettings",
    "Choice",
    "Config",
    "Evaluation",
    "GradientReversal",
    "InputError",
    "Method",
    "Predictor",
    "Range",
    "ShiftuneError",
    "alpha_at",
    "domain_loss",
    "evaluate",
    "export",
    "lr_at",
    "predict",
    "register",
    "reverse_gradient",
    "setting",
    "train",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "Adversarial": "shiftune_models.methods.adversarial",
        "AdversarialSettings": "shiftune_models.methods.adversarial",
        "Method": "shiftune_models.methods.base",
        "register": "shiftune_models.methods",
        "Evaluation": "shiftune_models.evaluation",
        "GradientReversal": "shiftune_models.nets.reversal",
        "Predictor": "shiftune_models.predictor",
        "domain_loss": "shiftune_models.losses",
        "evaluate": "shiftune_models.evaluation",
        "export": "shiftune_models.exporting",
        "predict": "shiftune_models.prediction_files",
        "reverse_gradient": "shiftune_models.nets.reversal",
        "train": "shiftune_models.production",
    },
)
