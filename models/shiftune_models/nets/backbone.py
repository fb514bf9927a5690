"""What a backbone is: a network of named layers, and the way it likes to be trained."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import Tensor, nn

from shiftune_models.arrays import Shape
from shiftune_models.configuration.recipe import Recipe, recipe_with
from shiftune_models.configuration.settings import Choice, Range, Setting
from shiftune_models.nets.normalisation import batch_norm

Layers = dict[str, Tensor]
# The module returns its named layers; "features" is the vector that the label head reads.
Build = Callable[[Shape, Recipe], nn.Module]

FEATURE_WIDTH = 256


class Stages(nn.ModuleDict):
    """Runs its modules in order, and returns each one's output by name."""

    def forward(self, inputs: Tensor) -> Layers:
        layers = {}
        for name, stage in self.items():
            inputs = layers[name] = stage(inputs)
        return layers


@dataclass(frozen=True)
class Backbone:
    build: Build
    steps: int
    batch_size: int = 64
    sizes: tuple[int, ...] = ()  # the sides of a sample that it prefers, ascending
    smallest: int = 1
    recipe: Mapping[str, Setting] = field(default_factory=dict)  # replaces the shared defaults and ranges
    tuned: Mapping[str, Setting] = field(default_factory=dict)  # replaces those in a search
    settings: type[Recipe] = Recipe  # a subclass adds settings of its own, which `build` then gets
    is_small: bool = False  # several can run as an ensemble on a CPU, even on images
    reads_on_host: bool = False  # its inputs decide the shapes of its work, so it sends them to the device


class _Flatten(nn.Module):
    """Flattens in the order of channels-last memory, which needs no copy either way."""

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs.permute(0, 2, 3, 1) if inputs.ndim == 4 else inputs).flatten(1)


def dense(inputs: int, outputs: int, recipe: Recipe) -> nn.Module:
    norm = batch_norm(recipe.batch_norm, outputs, False)
    return nn.Sequential(_Flatten(), nn.Linear(inputs, outputs), norm, nn.ReLU())


def dense_encoder(values: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(values, width), nn.BatchNorm1d(width), nn.ReLU())


def dense_autoencoder(shape: Shape, width: int) -> tuple[nn.Module, nn.Module, nn.Module]:
    """Return two encoders of samples of any shape, and a decoder."""
    values = math.prod(shape)
    source, target = (dense_encoder(values, width) for _ in range(2))
    decoder = nn.Sequential(nn.Linear(width, FEATURE_WIDTH), nn.ReLU(), nn.Linear(FEATURE_WIDTH, values))
    if len(shape) == 1:
        return source, target, decoder
    source, target = (nn.Sequential(nn.Flatten(), encoder) for encoder in (source, target))
    return source, target, nn.Sequential(decoder, nn.Unflatten(1, shape))


NOT_SEARCHED = {"search": None}
NO_AUGMENTATION = {"default": "none", "allowed": Choice(("none",))}
TUNED = recipe_with(optimizer={"default": "adamw"}, lr_schedule={"default": "cosine"})  # of every search
# For a network from a random start. The rate is in SGD's terms, like every range.
ADAMW = TUNED | recipe_with(lr={"default": 0.03, "search": Range(0.01, 0.1, log=True)})
NORMED = recipe_with(batch_norm={"search": Choice(("per_domain", "joint"))})
FINE_TUNING = recipe_with(backbone_lr_scale={"default": 0.1}, lr={"search": Range(0.001, 0.03, log=True)})
FROZEN_HEAD = Backbone(
    lambda shape, recipe: Stages({"features": dense(shape[0], FEATURE_WIDTH, recipe)}),
    steps=600,
    batch_size=32,
    recipe=recipe_with(
        augmentation=NO_AUGMENTATION,
        input_norm={"default": "per_image", **NOT_SEARCHED},  # scaling each feature would blow up rare ones
        lr={"search": Range(0.001, 0.1, log=True)},
    ),
    tuned=ADAMW,
)
