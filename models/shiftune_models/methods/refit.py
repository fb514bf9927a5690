"""The method that trains on a few target labels."""

from dataclasses import dataclass

from shiftune_models.configuration.settings import setting
from shiftune_models.methods.simple import Ensemble


class Refit(Ensemble):
    """It learns a few target labels, on top of the mean output of its config's `members`."""

    name = "refit"
    learner = "refit"

    @dataclass(frozen=True)
    class Settings(Ensemble.Settings):
        metric: str = setting("accuracy")  # that it serves
        learns_target_train: bool = setting(False)  # Otherwise the members learn data.target_train.
