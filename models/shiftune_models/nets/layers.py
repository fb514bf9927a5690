"""What a backbone hands to the heads. Naming it needs no torch."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

Layers = dict[str, "Tensor"]
FEATURE_WIDTH = 256  # of the built-in networks
