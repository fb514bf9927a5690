"""DANN (Ganin et al., JMLR 2016), and its conditional form, CDAN (Long et al., NeurIPS 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from shiftune_models.configuration.recipe import AdversarialSettings
from shiftune_models.configuration.settings import setting
from shiftune_models.data.batches import Batch
from shiftune_models.methods.adversarial import WITHOUT_REVERSAL, Adversarial, Discriminator
from shiftune_models.methods.base import Losses
from shiftune_models.methods.losses import certainty_weights
from shiftune_models.nets.network import NetworkShape, Outputs

_LARGEST_PRODUCT = 4096
_PROJECTED = 1024


class Dann(Adversarial):
    """L = CE(G_y(f), y) + lambda_domain * BCE(G_d(R(f)), d), where R reverses the gradient."""

    name = "dann"
    replayable = True
    unused = WITHOUT_REVERSAL
    Settings = AdversarialSettings

    def __init__(self, network: NetworkShape, settings: AdversarialSettings) -> None:
        super().__init__(network, settings)
        inputs = network.width(settings.discriminator_layer)
        self.discriminator = Discriminator(inputs, settings.discriminator_width)

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        logits = self.discriminator(self.reversed_features(outputs, progress))
        return {"domain": self.domain_loss(logits, batch)}


@dataclass(frozen=True)
class CdanSettings(AdversarialSettings):
    entropy_weights: bool = setting(True)


class Cdan(Adversarial):
    """This is DANN with a discriminator that reads the outer product of the prediction and the features.

    Past 4,096 values it reads (f R_f) * (p R_p) / sqrt(1024), with fixed Gaussian matrices.
    """

    name = "cdan"
    tasks = ("classification",)
    replayable = True
    unused = WITHOUT_REVERSAL
    Settings = CdanSettings
    settings: CdanSettings
    feature_projection: Tensor
    class_projection: Tensor

    def __init__(self, network: NetworkShape, settings: CdanSettings) -> None:
        super().__init__(network, settings)
        width, classes = network.width(settings.discriminator_layer), network.class_count
        self.projects = width * classes > _LARGEST_PRODUCT
        if self.projects:
            self.register_buffer("feature_projection", torch.randn(width, _PROJECTED))
            self.register_buffer("class_projection", torch.randn(classes, _PROJECTED))
        inputs = _PROJECTED if self.projects else width * classes
        self.discriminator = Discriminator(inputs, settings.discriminator_width)

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        features = self.reversed_features(outputs, progress).flatten(1)
        predictions = outputs.logits.detach().softmax(1)
        if self.projects:
            joint = (features @ self.feature_projection) * (predictions @ self.class_projection)
            joint = joint / _PROJECTED**0.5
        else:
            joint = predictions[:, :, None] * features[:, None]
        weights = certainty_weights(outputs.logits) if self.settings.entropy_weights else None
        return {"domain": self.domain_loss(self.discriminator(joint), batch, weights)}
