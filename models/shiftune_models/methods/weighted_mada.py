"""The weighted multi-adversarial network of Ma, Wen and Jia (2023), reconstructed from the paper's prose.

Its equations could not be obtained. The class centres, the separation loss, the similarity vector and the
linear blend are our forms of what the prose describes.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.configuration.settings import NON_NEGATIVE, Choice, Range, setting
from shiftune_models.data.batches import Batch
from shiftune_models.methods.adversarial import WITHOUT_REVERSAL
from shiftune_models.methods.base import Losses, Unused
from shiftune_models.methods.losses import separation
from shiftune_models.methods.mada import MadaSettings, MultiAdversarial
from shiftune_models.nets.heads import ClassDiscriminators
from shiftune_models.nets.network import Network, Outputs

_SMALLEST_DISTANCES = 5
_WEIGHTING = ("similarity_temperature", "target_weights")


@dataclass(frozen=True)
class WeightedMadaSettings(MadaSettings):
    lambda_domain: float = setting(0.5, NON_NEGATIVE, search=Range(0.3, 3, log=True))
    lambda_separation: float = setting(1.0, NON_NEGATIVE, search=Range(0.05, 10, log=True))
    similarity_temperature: float = setting(0.1, Range(0.001, 100), search=Range(0.03, 0.3, log=True))
    discriminators: str = setting("per_class", Choice(("per_class", "single")))
    target_weights: str = setting("blend", Choice(("blend", "prediction", "similarity")))
    separation_pairs: str = setting("nearest", Choice(("nearest", "closest", "all")))
    centre_momentum: float = setting(0.7, Range(0, 0.999))


class ClassCentres(nn.Module):
    """Running means of each class's features, since one batch cannot cover every class."""

    centres: Tensor
    known: Tensor

    def __init__(self, classes: int, width: int, momentum: float) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("centres", torch.zeros(classes, width))
        self.register_buffer("known", torch.zeros(classes, dtype=torch.bool))

    def forward(self, features: Tensor, members: Tensor) -> Tensor:
        """The centres after this batch, with the gradient of its share. `members` is one-hot."""
        counts = members.sum(0)[:, None]
        means = members.T @ features / counts.clamp(min=1)
        share = (counts > 0) * (1 - self.momentum * self.known[:, None].to(counts.dtype))
        centres = (1 - share) * self.centres + share * means
        self.centres, self.known = centres.detach(), self.known | (counts[:, 0] > 0)
        return centres


class WeightedMada(MultiAdversarial):
    """L = CE + lambda_domain * mean_x sum_k w_k BCE(G_d^k(R(f)), d) + lambda_separation * L_f.

    w is the label on the source. On the target it is (1 - t) softmax(cos(f, centres) / tau) + t p.
    """

    name = "weighted_mada"
    tasks = ("classification",)
    Settings = WeightedMadaSettings
    settings: WeightedMadaSettings
    unused: ClassVar[Unused] = {
        **{switch: (*names, *_WEIGHTING) for switch, names in WITHOUT_REVERSAL.items()},
        ("discriminators", "single"): _WEIGHTING,
        ("target_weights", "prediction"): ("similarity_temperature",),
        ("lambda_separation", 0): ("separation_pairs",),
    }

    def __init__(self, network: Network, settings: WeightedMadaSettings) -> None:
        super().__init__(network, settings)
        count = network.class_count if settings.discriminators == "per_class" else 1
        inputs = network.width(settings.discriminator_layer)
        self.discriminators = ClassDiscriminators(count, inputs, settings.discriminator_width)
        self.source, self.target = (
            ClassCentres(network.class_count, network.width("features"), settings.centre_momentum)
            for _ in range(2)
        )

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        features, predictions = outputs.features, batch.target(outputs.logits.detach()).softmax(1)
        classes = torch.arange(self.network.class_count, device=features.device)
        labels = (batch.labels[:, None] == classes).to(predictions.dtype)
        predicted = (predictions.argmax(1, keepdim=True) == classes).to(predictions.dtype)
        centres = self.source(batch.source(features), labels)
        self.target(batch.target(features.detach()), predicted)
        blended = self._target_weights(batch.target(features.detach()), predictions, progress)
        weights = torch.cat([labels, blended])
        # A single discriminator's loss is spread over weights that sum to 1, which is DANN's.
        logits = self.discriminators(self.reversed_features(outputs, progress))
        return {
            "domain": (self.class_losses(logits, batch, weights) * weights).sum(1).mean(),
            "separation": separation(centres, self.source.known, self.settings.separation_pairs),
        }

    def _target_weights(self, features: Tensor, predictions: Tensor, progress: float) -> Tensor:
        cosines = functional.normalize(features) @ functional.normalize(self.source.centres).T
        scores = cosines.to(predictions.dtype) / self.settings.similarity_temperature
        similarity = scores.masked_fill(~self.source.known, -torch.inf).softmax(1)
        share = {"blend": progress, "prediction": 1.0, "similarity": 0.0}[self.settings.target_weights]
        return (1 - share) * similarity + share * predictions

    def logged(self, progress: float) -> dict[str, float]:
        """The paper's two measures. The target's centres are those of its predicted classes."""
        centres = self.target.centres.cpu()[self.target.known.cpu()]  # MPS has no pdist
        between = functional.pdist(centres.float()).sort().values
        gaps = (self.source.centres - self.target.centres).norm(dim=1).tolist()
        both = (self.source.known & self.target.known).tolist()
        return (
            super().logged(progress)
            | {f"centre_distance/{n}": x for n, x in enumerate(between[:_SMALLEST_DISTANCES].tolist(), 1)}
            | {f"centre_gap/class_{label}": gap for label, gap in enumerate(gaps) if both[label]}
        )
