"""Adversarial discriminative domain adaptation (Tzeng et al., CVPR 2017)."""

import copy
import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from shiftune_models.configuration.settings import NON_NEGATIVE, Range, setting
from shiftune_models.data.batches import Batch
from shiftune_models.methods.adversarial import WIDTHS
from shiftune_models.methods.base import Losses, Method, Unused
from shiftune_models.nets.heads import Discriminator
from shiftune_models.nets.network import Network, Outputs


@dataclass(frozen=True)
class AddaSettings:
    lambda_domain: float = setting(1.0, NON_NEGATIVE, search=Range(0.3, 3, log=True))
    lambda_confusion: float = setting(1.0, NON_NEGATIVE, search=Range(0.01, 3, log=True))
    source_share: float = setting(0.25, Range(0.01, 0.99))  # of the run, for the first stage
    discriminator_width: int = setting(256, WIDTHS)


class Adda(Method):
    """First the network learns the source, and a frozen copy becomes the source encoder.

    Then, with no label loss, the discriminator tells that copy's source features from the network's target
    features, and the network minimises -ln P(source | its target features).
    """

    name = "adda"
    replayable = True
    Settings = AddaSettings
    settings: AddaSettings
    warmups = ("source_share",)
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

    def logged(self, progress: float) -> dict[str, float]:
        return {"domain_chance": math.log(2)}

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
        logits, domains = self.discriminator(torch.cat([source, target.detach()])), batch.domains()
        self.measures["domain_accuracy"] = ((logits > 0) == domains).float().mean()
        # Each player is held still in the other's loss, so one backward pass serves both.
        held = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        return {
            "domain": functional.binary_cross_entropy_with_logits(logits, domains),
            "confusion": functional.softplus(functional_call(self.discriminator, held, target)).mean(),
        }
