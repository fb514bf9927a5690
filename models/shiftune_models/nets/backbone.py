"""What a backbone is: a network of named layers, and the way it likes to be trained."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shiftune_models.arrays import Shape
from shiftune_models.configuration.recipe import Recipe, recipe_with
from shiftune_models.configuration.settings import Choice, Range, Setting
from shiftune_models.nets.layers import FEATURE_WIDTH

if TYPE_CHECKING:
    from torch import nn

# The module returns its named layers; "features" is the vector that the label head reads.
Build = Callable[[Shape, Recipe], "nn.Module"]


@dataclass(frozen=True)
class ShortSearch:
    """A default search needs only so much: it starts from good settings, and mixes the trials that finish."""

    steps: int
    trials: int
    settings: Mapping[str, int] = field(default_factory=dict)  # These replace the methods' defaults.
    most_rows: float = math.inf  # of a source that it suits
    is_light: bool = False  # All of its trials take less time than Ray and one worker take to start.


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
    short_search: ShortSearch | None = None
    reads_on_host: bool = False  # its inputs decide the shapes of its work, so it sends them to the device
    dense_layers: tuple[str, ...] = ()  # If it is a `perceptron` of these, a CPU runs it without torch.

    def short_search_of(self, rows: int) -> ShortSearch | None:
        """Return the short search for a source of so many rows, if there is one."""
        return self.short_search if self.short_search and rows <= self.short_search.most_rows else None


def perceptron(*layers: str) -> Build:
    """Return what builds dense layers of these names."""

    def build(shape: Shape, recipe: Recipe) -> "nn.Module":
        from shiftune_models.nets.dense import Stages, dense  # slow to import

        inputs = dict.fromkeys(layers, FEATURE_WIDTH) | {layers[0]: shape[0]}
        return Stages({name: dense(width, FEATURE_WIDTH, recipe) for name, width in inputs.items()})

    return build


NOT_SEARCHED = {"search": None}
NO_AUGMENTATION = {"default": "none", "allowed": Choice(("none",))}
TUNED = recipe_with(optimizer={"default": "adamw"}, lr_schedule={"default": "cosine"})  # of every search
# For a network from a random start. The rate is in SGD's terms, like every range.
ADAMW = TUNED | recipe_with(lr={"default": 0.03, "search": Range(0.01, 0.1, log=True)})
NORMED = recipe_with(batch_norm={"search": Choice(("per_domain", "joint"))})
FINE_TUNING = recipe_with(backbone_lr_scale={"default": 0.1}, lr={"search": Range(0.001, 0.03, log=True)})
FROZEN_HEAD = Backbone(
    perceptron("features"),
    steps=600,
    batch_size=32,
    recipe=recipe_with(
        augmentation=NO_AUGMENTATION,
        input_norm={"default": "per_image", **NOT_SEARCHED},  # scaling each feature would blow up rare ones
        lr={"search": Range(0.001, 0.1, log=True)},
    ),
    tuned=ADAMW,
)
