"""What a backbone is: a network of named layers, and the way it likes to be trained."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import Tensor, nn

from shiftune_models.data.pixels import Shape
from shiftune_models.recipe import Recipe
from shiftune_models.settings import Setting

Layers = dict[str, Tensor]


class Stages(nn.ModuleDict):
    """Runs its modules in order, and returns each one's output by name."""

    def forward(self, inputs: Tensor) -> Layers:
        layers = {}
        for name, stage in self.items():
            inputs = layers[name] = stage(inputs)
        return layers


@dataclass(frozen=True)
class Backbone:
    # The module returns its named layers; "features" is the vector that the label head reads.
    build: Callable[[Shape, Recipe], nn.Module]
    steps: int
    batch_size: int = 64
    image_sizes: tuple[int, ...] = ()  # the sides it prefers, ascending; none if it reads vectors
    smallest_image: int = 1
    recipe: Mapping[str, Setting] = field(default_factory=dict)  # replaces the shared defaults and ranges
    tuned: Mapping[str, Setting] = field(default_factory=dict)  # replaces those, where no method is named
