"""Networks that read a backbone's layers during training, and are not part of the saved model."""

from torch import Tensor, nn


class Discriminator(nn.Sequential):
    """One logit a sample: positive for the target."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(
            nn.Flatten(),
            nn.Linear(inputs, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features).squeeze(1).float()
