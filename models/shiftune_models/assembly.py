"""From a config to its settings, network and method."""

from dataclasses import replace

from shiftune_models.config import Config
from shiftune_models.errors import unknown_name
from shiftune_models.methods import find_method
from shiftune_models.methods.base import Method
from shiftune_models.nets.catalogue import find_backbone
from shiftune_models.nets.classifier import Classifier
from shiftune_models.recipe import Recipe
from shiftune_models.settings import Params, Range, Setting, declared, take

# AdamW normalises its steps, and wants about a tenth of SGD's learning rate.
_ADAMW_LR_SCALE = 0.1


def settings_for(method: str, backbone: str, optimizer: str = "sgd") -> dict[str, Setting]:
    """Every setting of a run, with the defaults and ranges that suit its backbone and optimiser."""
    settings = (
        declared(find_method(method).Settings) | declared(Recipe) | dict(find_backbone(backbone).recipe)
    )
    if optimizer == "adamw":
        lr = settings["lr"]
        assert isinstance(lr.search, Range)
        default, low, high = (
            round(float(x) * _ADAMW_LR_SCALE, 12) for x in (lr.default, lr.search.low, lr.search.high)
        )
        settings["lr"] = replace(lr, default=default, search=Range(low, high, log=True))
    return settings


def complete_params(config: Config) -> Params:
    """The config's params, checked, with defaults for any that it leaves out."""
    settings = settings_for(config.method, config.model.backbone, take(Recipe, config.params).optimizer)
    for name in config.params:
        if name not in settings:
            raise unknown_name(f"setting of {config.method}:", name, settings)
    return {name: item.check(name, config.params.get(name, item.default)) for name, item in settings.items()}


def recipe_of(config: Config) -> Recipe:
    recipe = take(Recipe, complete_params(config))
    if recipe.batch_norm == "per_domain" and not find_method(config.method).needs_target:
        return replace(recipe, batch_norm="joint")  # there is only one domain
    return recipe


def build_network(config: Config, class_count: int) -> Classifier:
    return Classifier(config.model, recipe_of(config), class_count)


def build_method(config: Config, class_count: int) -> Method:
    method = find_method(config.method)
    return method(build_network(config, class_count), take(method.Settings, complete_params(config)))
