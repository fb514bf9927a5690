"""The settings that methods share: the recipe of a network, gradient reversal, and the added terms."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from shiftune_models.configuration.schedules import ALPHA_SCHEDULES, LR_SCHEDULES
from shiftune_models.configuration.settings import (
    FRACTION,
    NON_NEGATIVE,
    Choice,
    Range,
    Role,
    Setting,
    declared,
    loss_weight,
    setting,
)

INPUT_NORMS = Choice(("fixed", "per_image"))
BATCH_NORMS = Choice(("per_domain", "joint", "none"))
SAMPLINGS = Choice(("natural", "balanced"))
SOURCES = Choice(("pooled", "equal", "nearest"))
SCHEDULES = Choice(ALPHA_SCHEDULES)
WIDTHS = Range(1, 8192)


@dataclass(frozen=True)
class Recipe:
    """A backbone or a method may replace these defaults and ranges with ones that suit it."""

    optimizer: str = setting("sgd", Choice(("sgd", "adamw")))
    lr: float = setting(0.01, NON_NEGATIVE, search=Range(0.003, 0.1, log=True), role=Role.LEARNING_RATE)
    backbone_lr_scale: float = setting(1.0, NON_NEGATIVE)
    lr_schedule: str = setting("inverse", Choice(LR_SCHEDULES))
    momentum: float = setting(0.9, Range(0, 0.999))
    weight_decay: float = setting(5e-4, NON_NEGATIVE)
    dropout: float = setting(0.5, Range(0, 0.95))
    input_norm: str = setting("fixed", INPUT_NORMS, search=INPUT_NORMS)
    batch_norm: str = setting("per_domain", BATCH_NORMS, search=BATCH_NORMS)
    sampling: str = setting("natural", SAMPLINGS)
    sources: str = setting("pooled", SOURCES)
    augmentation: str = setting("none")  # Each kind of input has its own.


@dataclass(frozen=True)
class AdversarialSettings:
    """Adversarial methods share these settings. Subclass it to add those of your own."""

    alpha_max: float = setting(1.0, NON_NEGATIVE, search=Range(0.01, 10, log=True), role=Role.ALPHA_CEILING)
    alpha_schedule: str = setting("sigmoid", SCHEDULES, search=SCHEDULES, role=Role.ALPHA_SCHEDULE)
    alpha_warmup: float = setting(0.0, FRACTION, role=Role.WARMUP)
    lambda_domain: float = loss_weight(1.0, 0.3, 3)
    discriminator_layer: str = setting("features")
    discriminator_width: int = setting(256, WIDTHS)


@dataclass(frozen=True)
class Terms:
    """Any method can add these losses on the target. A weight of 0 turns one off."""

    lambda_mcc: float = setting(0.0, NON_NEGATIVE, role=Role.TERM_WEIGHT)
    mcc_temperature: float = setting(2.5, Range(0.01, 100))
    lambda_self_training: float = setting(0.0, NON_NEGATIVE, role=Role.TERM_WEIGHT)
    self_training_threshold: float = setting(0.95, FRACTION)
    self_training_warmup: float = setting(0.0, FRACTION)
    self_training_guard: bool = setting(False)
    use_names: bool = setting(False)  # The classes' names contribute to self-training's guesses.
    lambda_target_label: float = setting(1.0, NON_NEGATIVE, role=Role.LOSS_WEIGHT)  # of data.target_train


SHARED = declared(Recipe) | declared(AdversarialSettings) | declared(Terms)


def recipe_with(**changes: dict[str, Any]) -> dict[str, Setting]:
    """Return some of the shared settings, each with another `default`, `allowed` or `search`."""
    return {name: replace(SHARED[name], **change) for name, change in changes.items()}


def role_of(name: str) -> Role | None:
    """Return the role of a setting that states none. The setting `lambda_x` always weights the loss `x`."""
    if name in SHARED:
        return SHARED[name].role
    return Role.LOSS_WEIGHT if name.startswith("lambda_") else None


def by_role(names: Iterable[str]) -> list[str]:
    """Sort settings for a reader: alpha's ceiling, then the weights of losses, then the rest."""
    ranks: dict[Role | None, int] = {Role.ALPHA_CEILING: 0, Role.LOSS_WEIGHT: 1, Role.TERM_WEIGHT: 1}
    return sorted(names, key=lambda name: ranks.get(role_of(name), 2))
