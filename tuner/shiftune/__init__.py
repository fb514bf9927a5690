"""Search domain-adaptation settings, and pick a winner without target labels."""

from typing import TYPE_CHECKING

from shiftune_models import Config, InputError, ShiftuneError
from shiftune_models.lazy import lazy_attributes

if TYPE_CHECKING:
    from shiftune.diagnosis.examination import doctor
    from shiftune.diagnosis.findings import Diagnosis
    from shiftune.quickstart import demo
    from shiftune.records import Best, TrialRecord
    from shiftune.results import best, pull, trials
    from shiftune.runner import search
    from shiftune.tracking.server import ui
    from shiftune_models import Evaluation, Predictor, evaluate, train

__all__ = [
    "Best",
    "Config",
    "Diagnosis",
    "Evaluation",
    "InputError",
    "Predictor",
    "ShiftuneError",
    "TrialRecord",
    "best",
    "demo",
    "doctor",
    "evaluate",
    "pull",
    "search",
    "train",
    "trials",
    "ui",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "Best": "shiftune.records",
        "Diagnosis": "shiftune.diagnosis.findings",
        "Evaluation": "shiftune_models",
        "Predictor": "shiftune_models",
        "TrialRecord": "shiftune.records",
        "best": "shiftune.results",
        "demo": "shiftune.quickstart",
        "doctor": "shiftune.diagnosis.examination",
        "evaluate": "shiftune_models",
        "pull": "shiftune.results",
        "search": "shiftune.runner",
        "train": "shiftune_models",
        "trials": "shiftune.results",
        "ui": "shiftune.tracking.server",
    },
)
