"""Minimum class confusion (Jin et al., ECCV 2020)."""

from dataclasses import dataclass

from shiftune_models.configuration.settings import NON_NEGATIVE, Range, setting
from shiftune_models.methods.base import Method


@dataclass(frozen=True)
class MccSettings:
    lambda_mcc: float = setting(1.0, NON_NEGATIVE, search=Range(0.1, 5, log=True))
    mcc_temperature: float = setting(2.5, Range(0.01, 100), search=Range(1, 4))


class Mcc(Method):
    """The label loss and the MCC term. Any method can add that term, so these settings only turn it on."""

    name = "mcc"
    tasks = ("classification",)
    replayable = True
    Settings = MccSettings
