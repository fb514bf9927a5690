"""Networks that read a backbone's layers during training, and are not part of the saved model."""

import torch
from torch import Tensor, nn

from shiftune_models.nets.runtime import widened


class Discriminator(nn.Sequential):
    """One logit a sample: positive for the target."""

    def __init__(self, inputs: int, width: int) -> None:
        hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        super().__init__(nn.Flatten(), *hidden, nn.Linear(width, 1))

    def forward(self, features: Tensor) -> Tensor:
        return widened(super().forward(features).squeeze(1))


class ClassDiscriminators(nn.Module):
    """Several discriminators with weights of their own. Each layer is one batched product."""

    def __init__(self, count: int, inputs: int, width: int) -> None:
        super().__init__()
        sizes = [(inputs, width), (width, width), (width, 1)]

        def like_linear(fan_in: int, *shape: int) -> nn.Parameter:
            return nn.Parameter((torch.rand(count, *shape) * 2 - 1) / fan_in**0.5)

        self.weights = nn.ParameterList(like_linear(rows, rows, columns) for rows, columns in sizes)
        self.biases = nn.ParameterList(like_linear(rows, 1, columns) for rows, columns in sizes)

    def forward(self, features: Tensor, scales: Tensor | None = None) -> Tensor:
        """One logit a sample and discriminator. Discriminator k reads `scales[:, k] * features`."""
        weights, biases = self.weights, self.biases
        hidden = torch.bmm(features.flatten(1).expand(len(weights[0]), -1, -1), weights[0])
        if scales is not None:  # scaling the product is the same, and far smaller than scaling the inputs
            hidden = hidden * scales.T[:, :, None]
        hidden = torch.baddbmm(biases[1], (hidden + biases[0]).relu(), weights[1]).relu()
        return widened(torch.baddbmm(biases[2], hidden, weights[2]).squeeze(2).T)
