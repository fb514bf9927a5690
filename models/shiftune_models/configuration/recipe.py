"""The settings that every method shares: optimiser, normalisation and augmentation."""

from dataclasses import dataclass, replace
from typing import Any

from shiftune_models.configuration.schedules import LR_SCHEDULES
from shiftune_models.configuration.settings import NON_NEGATIVE, Choice, Range, Setting, declared, setting

INPUT_NORMS = Choice(("fixed", "per_image"))
BATCH_NORMS = Choice(("per_domain", "joint", "none"))
SOURCES = Choice(("pooled", "equal", "nearest"))


@dataclass(frozen=True)
class Recipe:
    """A backbone or a method may replace these defaults and ranges with ones that suit it."""

    optimizer: str = setting("sgd", Choice(("sgd", "adamw")))
    lr: float = setting(0.01, NON_NEGATIVE, search=Range(0.003, 0.1, log=True))
    backbone_lr_scale: float = setting(1.0, NON_NEGATIVE)
    lr_schedule: str = setting("inverse", Choice(tuple(LR_SCHEDULES)))
    momentum: float = setting(0.9, Range(0, 0.999))
    weight_decay: float = setting(5e-4, NON_NEGATIVE)
    dropout: float = setting(0.5, Range(0, 0.95))
    input_norm: str = setting("fixed", INPUT_NORMS, search=INPUT_NORMS)
    batch_norm: str = setting("per_domain", BATCH_NORMS, search=BATCH_NORMS)
    sampling: str = setting("natural", Choice(("natural", "balanced")))
    sources: str = setting("pooled", SOURCES)
    augmentation: str = setting("none")  # each kind of input has its own


def recipe_with(**changes: dict[str, Any]) -> dict[str, Setting]:
    """Some of the settings, each with another `default`, `allowed` or `search`."""
    shared = declared(Recipe)
    return {name: replace(shared[name], **change) for name, change in changes.items()}
