"""The settings that this learner's methods share."""

from dataclasses import dataclass, replace
from typing import Any

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import SHARED, SOURCES
from shiftune_models.configuration.schedules import LR_SCHEDULES
from shiftune_models.configuration.settings import (
    NON_NEGATIVE,
    Choice,
    Range,
    Role,
    Setting,
    declared,
    setting,
)
from shiftune_models.data.scene_maps import GRID
from shiftune_models.data.styles import STYLES
from shiftune_models.nets.decoder import DecoderSettings

_STYLES = Choice(("none", *STYLES))
_UNADAPTED_NORMS = Choice(("per_image", "fixed"))
# A discriminator reads hundreds of narrow cells. A strong reversal gained nothing over a weak one.
_ON_CELLS: dict[str, dict[str, Any]] = {
    "discriminator_width": {"default": 64},
    "discriminator_layer": {"allowed": Choice(("features",))},
    "alpha_max": {"default": 0.1, "search": Range(0.01, 1, log=True)},
}


@dataclass(frozen=True)
class DenseRecipe(DecoderSettings):
    style: str = setting("none", _STYLES, search=_STYLES)
    lr: float = setting(0.03, NON_NEGATIVE, search=Range(0.01, 0.06, log=True), role=Role.LEARNING_RATE)
    lr_schedule: str = setting("cosine", Choice(LR_SCHEDULES))
    weight_decay: float = setting(0.01, NON_NEGATIVE)
    dropout: float = setting(0.1, Range(0, 0.95))  # of whole channels of the feature maps
    jitter: float = setting(0.3, Range(0, 2))  # of each channel's scale and mean, in deviations
    crop: int = setting(80, Choice(range(2 * GRID, 1025, GRID)))
    sources: str = setting("pooled", SOURCES)


def dense_settings(
    method: Any, model: ModelConfig | None, optimizer: str | None, tuned: bool
) -> dict[str, Setting]:
    own = {name: replace(x, **_ON_CELLS.get(name, {})) for name, x in declared(method.Settings).items()}
    shared = declared(DenseRecipe) | {"lambda_target_label": SHARED["lambda_target_label"]}
    if not method.needs_target:
        del shared["style"]
        shared["input_norm"] = Setting("per_image", _UNADAPTED_NORMS, _UNADAPTED_NORMS)
    return own | shared
