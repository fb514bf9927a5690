"""What the methods with a domain classifier share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.configuration.recipe import AdversarialSettings
from shiftune_models.configuration.schedules import ALPHA_CURVE, alpha_at
from shiftune_models.data.batches import Batch
from shiftune_models.methods.base import Method, Unused
from shiftune_models.nets.network import Outputs
from shiftune_models.nets.reversal import reverse_gradient
from shiftune_models.nets.runtime import widened

ALPHA = ("alpha_max", "alpha_schedule", "alpha_warmup")
WITHOUT_REVERSAL: Unused = {("lambda_domain", 0): ALPHA, ("alpha_max", 0): ALPHA[1:]}


class Discriminator(nn.Sequential):
    """It gives one logit for each sample, which is positive for the target."""

    def __init__(self, inputs: int, width: int) -> None:
        hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        super().__init__(nn.Flatten(), *hidden, nn.Linear(width, 1))

    def forward(self, features: Tensor) -> Tensor:
        return widened(super().forward(features).squeeze(1))


class Discriminating(Method):
    """Such a method trains a domain classifier."""

    def logged(self, progress: float) -> dict[str, float]:
        return {"domain_chance": math.log(2)}

    def domain_loss(self, logits: Tensor, batch: Batch, weights: Tensor | None = None) -> Tensor:
        """Return the binary cross-entropy against the true domains, and measure the accuracy."""
        domains = batch.domains()
        self.measures["domain_accuracy"] = ((logits > 0) == domains).float().mean()
        return functional.binary_cross_entropy_with_logits(logits, domains, weights)


class Adversarial(Discriminating):
    """Such a method has a gradient reversal layer between the features and its domain classifier.

    lambda_domain scales the gradient of both, and alpha only that of the features.
    """

    settings: AdversarialSettings
    _held_alpha: Tensor | None = None

    def alpha(self, progress: float) -> float:
        settings = self.settings
        return alpha_at(progress, settings.alpha_max, settings.alpha_schedule, settings.alpha_warmup)

    def hold(self, progress: float, device: torch.device) -> None:
        if self._held_alpha is None:
            self._held_alpha = torch.zeros((), device=device)
        self._held_alpha.fill_(self.alpha(progress))

    def reverse(self, features: Tensor, alpha: float | Tensor) -> Tensor:
        """Apply the reversal layer. `shiftune doctor` tests it, also where a subclass brings its own."""
        return reverse_gradient(features, alpha)

    def discriminator_input(self, outputs: Outputs) -> Tensor:
        return outputs.layers[self.settings.discriminator_layer]

    def reversed_features(self, outputs: Outputs, progress: float) -> Tensor:
        alpha = self.alpha(progress) if self._held_alpha is None else self._held_alpha
        return self.reverse(self.discriminator_input(outputs), alpha)

    def logged(self, progress: float) -> dict[str, float]:
        return {ALPHA_CURVE: self.alpha(progress)} | super().logged(progress)
