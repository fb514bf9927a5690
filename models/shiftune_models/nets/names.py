"""The classes' names as a teacher of a network on frozen features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.arrays import Array


class NameTeacher(nn.Module):
    """What `NamePrior.weighed` does, on the network's device. Nothing of it is stored."""

    directions: Tensor
    is_named: Tensor

    def __init__(self, directions: Array, is_named: Array) -> None:
        super().__init__()
        self.register_buffer("directions", torch.tensor(directions).float(), persistent=False)
        self.register_buffer("is_named", torch.tensor(is_named), persistent=False)

    def forward(self, logits: Tensor, features: Tensor) -> Tensor:
        found = logits.log_softmax(1)
        named = found.masked_fill(~self.is_named, -torch.inf)
        by_name = functional.normalize(features * self.directions.any(1)) @ self.directions
        product = (named + by_name).log_softmax(1) + named.logsumexp(1, keepdim=True)
        return torch.where(self.is_named, product, found)
