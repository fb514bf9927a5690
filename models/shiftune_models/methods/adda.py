"""Adversarial discriminative domain adaptation (Tzeng et al., CVPR 2017)."""

import copy
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from shiftune_models.configuration.recipe import WIDTHS
from shiftune_models.configuration.settings import Range, Role, loss_weight, setting
from shiftune_models.data.batches import Batch
from shiftune_models.methods.adversarial import Discriminating, Discriminator
from shiftune_models.methods.base import Losses, Unused
from shiftune_models.nets.network import Network, Outputs


@dataclass(frozen=True)
class AddaSettings:
    lambda_domain: float = loss_weight(1.0, 0.3, 3)
    lambda_confusion: float = loss_weight(1.0, 0.01, 3)
    source_share: float = setting(0.25, Range(0.01, 0.99), role=Role.WARMUP)  # the first stage's length
    discriminator_width: int = setting(256, WIDTHS)


class Adda(Discriminating):
    """First the network learns the source, and a frozen copy becomes the source encoder.

    Then, with no label loss, the discriminator tells that copy's source features from the network's target
    features, and the network minimises -ln P(source | its target features).
    """

    name = "adda"
    replayable = True
    Settings = AddaSettings
    settings: AddaSettings
    network: Network
    runs_network = True
    unused: ClassVar[Unused] = {("lambda_confusion", 0): ("lambda_domain",)}

    def __init__(self, network: Network, settings: AddaSettings) -> None:
        super().__init__(network, settings)
        self.source_encoder = copy.deepcopy(network).requires_grad_(False)
        self.discriminator = Discriminator(network.width("features"), settings.discriminator_width)
        self.copied = False

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.copied)

    def set_extra_state(self, state: Tensor) -> None:
        self.copied = bool(state)

    def label_weight(self, progress: float) -> float:
        return float(progress < self.settings.source_share)

    def discriminator_input(self, outputs: Outputs) -> Tensor:
        return outputs.features

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        if progress < self.settings.source_share:
            return {}
        if not self.copied:
            self.source_encoder.load_state_dict(self.network.state_dict())
            self.copied = True
        source = self.source_encoder.eval()(batch.source(batch.inputs), len(batch.labels)).features
        target = batch.target(outputs.features)
        logits = self.discriminator(torch.cat([source, target.detach()]))
        # Each player is held still in the other's loss, so one backward pass serves both.
        held = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        return {
            "domain": self.domain_loss(logits, batch),
            "confusion": functional.softplus(functional_call(self.discriminator, held, target)).mean(),
        }
