"""Multi-adversarial domain adaptation (Pei et al., AAAI 2018)."""

import math
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from shiftune_models.configuration.settings import setting
from shiftune_models.data.batches import Batch
from shiftune_models.methods.adversarial import WIDTHS, WITHOUT_REVERSAL, Adversarial, AdversarialSettings
from shiftune_models.methods.base import Losses
from shiftune_models.nets.heads import ClassDiscriminators
from shiftune_models.nets.network import Network, Outputs


@dataclass(frozen=True)
class MadaSettings(AdversarialSettings):
    discriminator_width: int = setting(64, WIDTHS)  # narrow, since every class has one


class MultiAdversarial(Adversarial):
    def class_losses(self, logits: Tensor, batch: Batch, weights: Tensor) -> Tensor:
        """Each discriminator's loss on each sample. `weights` say whose answer counts toward accuracy."""
        domains = batch.domains()[:, None].expand_as(logits)
        self.measures["domain_accuracy"] = (((logits > 0) == domains) * weights).sum(1).mean()
        return functional.binary_cross_entropy_with_logits(logits, domains, reduction="none")


class Mada(MultiAdversarial):
    """L = CE + lambda_domain * mean_x sum_k BCE(G_d^k(R(p_k f)), d), with no gradient into p."""

    name = "mada"
    tasks = ("classification",)
    replayable = True
    unused = WITHOUT_REVERSAL
    Settings = MadaSettings

    def __init__(self, network: Network, settings: MadaSettings) -> None:
        super().__init__(network, settings)
        inputs = network.width(settings.discriminator_layer)
        self.discriminators = ClassDiscriminators(network.class_count, inputs, settings.discriminator_width)

    def logged(self, progress: float) -> dict[str, float]:
        return super().logged(progress) | {"domain_chance": self.network.class_count * math.log(2)}

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        predictions = outputs.logits.detach().softmax(1)
        logits = self.discriminators(self.reversed_features(outputs, progress), predictions)
        return {"domain": self.class_losses(logits, batch, predictions).sum(1).mean()}
