"""Domain-adversarial training (Ganin et al., JMLR 2016)."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from shiftune_models.data.batches import Batch
from shiftune_models.methods.base import Losses, Method
from shiftune_models.nets.classifier import Classifier, Outputs
from shiftune_models.nets.heads import Discriminator
from shiftune_models.nets.reversal import reverse_gradient
from shiftune_models.schedules import ALPHA_SCHEDULES, alpha_at
from shiftune_models.settings import FRACTION, NON_NEGATIVE, Choice, Range, setting

_SCHEDULES = Choice(tuple(ALPHA_SCHEDULES))


@dataclass(frozen=True)
class DannSettings:
    alpha_max: float = setting(1.0, NON_NEGATIVE, search=Range(0.01, 10, log=True))
    alpha_schedule: str = setting("sigmoid", _SCHEDULES, search=_SCHEDULES)
    alpha_warmup: float = setting(0.0, FRACTION)
    lambda_domain: float = setting(1.0, NON_NEGATIVE, search=Range(0.3, 3, log=True))
    discriminator_layer: str = setting("features")
    discriminator_width: int = setting(256, Range(1, 8192))


class Dann(Method):
    """L = CE(G_y(f), y) + lambda_domain * BCE(G_d(R(f)), d), where R reverses the gradient.

    lambda_domain scales the gradient of both the discriminator and the features; alpha only the features'.
    """

    name = "dann"
    Settings = DannSettings
    settings: DannSettings

    def __init__(self, network: Classifier, settings: DannSettings) -> None:
        super().__init__(network, settings)
        self.discriminator = Discriminator(
            network.width(settings.discriminator_layer), settings.discriminator_width
        )

    def alpha(self, progress: float) -> float:
        return alpha_at(
            progress, self.settings.alpha_max, self.settings.alpha_schedule, self.settings.alpha_warmup
        )

    def scheduled(self, progress: float) -> dict[str, float]:
        return {"alpha": self.alpha(progress)}

    def discriminator_input(self, outputs: Outputs) -> Tensor:
        return outputs.layers[self.settings.discriminator_layer]

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        logits = self.discriminator(reverse_gradient(self.discriminator_input(outputs), self.alpha(progress)))
        domains = batch.domains()
        self.measures["domain_accuracy"] = ((logits > 0) == domains).float().mean()
        return {"domain": functional.binary_cross_entropy_with_logits(logits, domains)}
