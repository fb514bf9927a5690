"""Keeping an augmentation that harms the source's own accuracy out of a model's defaults."""

import logging
from dataclasses import replace

from shiftune_models.arrays import OpenArray
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import Choice
from shiftune_models.data.domains import Labelled
from shiftune_models.errors import listed
from shiftune_models.inputs import kind_of
from shiftune_models.inputs.networks import find_backbone

logger = logging.getLogger(__name__)


def without_harm(model: ModelConfig, labelled: Labelled, open_array: OpenArray) -> ModelConfig:
    """Test each augmentation that would be used unasked, and then each that takes a harmful one's place."""
    model = replace(model, harmful_augmentations=())
    tried = {"none"}
    if tried.issuperset(_unasked(model)):
        return model
    harms = kind_of(model).augmentations.harm_test(open_array(labelled.digest), labelled.strata)
    while not tried.issuperset(_unasked(model)):
        names = [name for name in _unasked(model) if name not in tried]
        tried.update(names)
        model = replace(model, harmful_augmentations=(*model.harmful_augmentations, *filter(harms, names)))
    if model.harmful_augmentations:
        logger.warning(
            "With the augmentation %s, the labelled data's own classes are mistaken for each other, so %s is "
            "used instead. To overrule that, set `augmentation`.",
            *(listed(model.harmful_augmentations), listed(_unasked(model))),
        )
    return model


def _unasked(model: ModelConfig) -> list[str]:
    setting = find_backbone(model).recipe.get("augmentation")
    if setting is None:
        return []
    searched = setting.search.options if isinstance(setting.search, Choice) else ()
    return list(dict.fromkeys(map(str, (setting.default, *searched))))
