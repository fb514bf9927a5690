"""What the methods with a gradient reversal layer share."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from shiftune_models.configuration.schedules import ALPHA_SCHEDULES, alpha_at
from shiftune_models.configuration.settings import FRACTION, NON_NEGATIVE, Choice, Range, setting
from shiftune_models.data.batches import Batch
from shiftune_models.methods.base import Method, Unused
from shiftune_models.nets.network import Outputs
from shiftune_models.nets.reversal import reverse_gradient

SCHEDULES = Choice(tuple(ALPHA_SCHEDULES))
WIDTHS = Range(1, 8192)
ALPHA = ("alpha_max", "alpha_schedule", "alpha_warmup")
WITHOUT_REVERSAL: Unused = {("lambda_domain", 0): ALPHA, ("alpha_max", 0): ALPHA[1:]}


@dataclass(frozen=True)
class AdversarialSettings:
    """The settings that adversarial methods share. Subclass it to add those of your own."""

    alpha_max: float = setting(1.0, NON_NEGATIVE, search=Range(0.01, 10, log=True))
    alpha_schedule: str = setting("sigmoid", SCHEDULES, search=SCHEDULES)
    alpha_warmup: float = setting(0.0, FRACTION)
    lambda_domain: float = setting(1.0, NON_NEGATIVE, search=Range(0.3, 3, log=True))
    discriminator_layer: str = setting("features")
    discriminator_width: int = setting(256, WIDTHS)


class Adversarial(Method):
    """lambda_domain scales the gradient of both the discriminator and the features; alpha only the latter."""

    settings: AdversarialSettings
    warmups: ClassVar[tuple[str, ...]] = ("alpha_warmup",)
    _held_alpha: Tensor | None = None

    def alpha(self, progress: float) -> float:
        settings = self.settings
        return alpha_at(progress, settings.alpha_max, settings.alpha_schedule, settings.alpha_warmup)

    def hold(self, progress: float, device: torch.device) -> None:
        if self._held_alpha is None:
            self._held_alpha = torch.zeros((), device=device)
        self._held_alpha.fill_(self.alpha(progress))

    def reverse(self, features: Tensor, alpha: float | Tensor) -> Tensor:
        """The reversal layer. `shiftune doctor` tests it, also where a subclass brings its own."""
        return reverse_gradient(features, alpha)

    def discriminator_input(self, outputs: Outputs) -> Tensor:
        return outputs.layers[self.settings.discriminator_layer]

    def reversed_features(self, outputs: Outputs, progress: float) -> Tensor:
        alpha = self.alpha(progress) if self._held_alpha is None else self._held_alpha
        return self.reverse(self.discriminator_input(outputs), alpha)

    def logged(self, progress: float) -> dict[str, float]:
        return {"alpha": self.alpha(progress), "domain_chance": math.log(2)}

    def domain_loss(self, logits: Tensor, batch: Batch, weights: Tensor | None = None) -> Tensor:
        """Binary cross-entropy against the true domains. The reversal layer supplies the opposition."""
        domains = batch.domains()
        self.measures["domain_accuracy"] = ((logits > 0) == domains).float().mean()
        return functional.binary_cross_entropy_with_logits(logits, domains, weights)
