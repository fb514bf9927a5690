"""Search domain-adaptation settings, and pick a winner without target labels."""

from typing import TYPE_CHECKING

from shiftune_models import Config, InputError, ShiftuneError
from shiftune_models.lazy import lazy_attributes

if TYPE_CHECKING:
    from shiftune.diagnosis.examination import doctor
    from shiftune.diagnosis.findings import Diagnosis
    from shiftune.drafting.draft import init
    from shiftune.jobs.following import logs, status, stop
    from shiftune.jobs.status import Status
    from shiftune.jobs.submitting import submit
    from shiftune.promoting import Promotion, promote
    from shiftune.quickstart import demo
    from shiftune.records import Best, TrialRecord
    from shiftune.reporting.page import report
    from shiftune.results import best, pull, suggest_labels, trials
    from shiftune.retraining import train
    from shiftune.runner import search
    from shiftune.selection.pool import Pool
    from shiftune.selection.validators import Validator, register_validator
    from shiftune.tracking.server import ui
    from shiftune_models import Evaluation, Predictor, evaluate, export, predict
    from shiftune_models.scoring import Evidence

__all__ = [
    "Best",
    "Config",
    "Diagnosis",
    "Evaluation",
    "Evidence",
    "InputError",
    "Pool",
    "Predictor",
    "Promotion",
    "ShiftuneError",
    "Status",
    "TrialRecord",
    "Validator",
    "best",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "init",
    "logs",
    "predict",
    "promote",
    "pull",
    "register_validator",
    "report",
    "search",
    "status",
    "stop",
    "submit",
    "suggest_labels",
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
        "Evidence": "shiftune_models.scoring",
        "Pool": "shiftune.selection.pool",
        "Predictor": "shiftune_models",
        "Promotion": "shiftune.promoting",
        "Status": "shiftune.jobs.status",
        "TrialRecord": "shiftune.records",
        "Validator": "shiftune.selection.validators",
        "best": "shiftune.results",
        "demo": "shiftune.quickstart",
        "doctor": "shiftune.diagnosis.examination",
        "evaluate": "shiftune_models",
        "export": "shiftune_models",
        "init": "shiftune.drafting.draft",
        "logs": "shiftune.jobs.following",
        "predict": "shiftune_models",
        "promote": "shiftune.promoting",
        "pull": "shiftune.results",
        "register_validator": "shiftune.selection.validators",
        "report": "shiftune.reporting.page",
        "search": "shiftune.runner",
        "status": "shiftune.jobs.following",
        "stop": "shiftune.jobs.following",
        "submit": "shiftune.jobs.submitting",
        "suggest_labels": "shiftune.results",
        "train": "shiftune.retraining",
        "trials": "shiftune.results",
        "ui": "shiftune.tracking.server",
    },
)
