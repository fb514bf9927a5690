"""Multi-adversarial domain adaptation (Pei et al., AAAI 2018), and its weighted form (Ma et al., 2023).

The weighted form's equations could not be obtained. The class centres, the separation loss, the similarity
vector and the linear blend are our forms of what that paper's prose describes.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.configuration.recipe import WIDTHS, AdversarialSettings
from shiftune_models.configuration.settings import Choice, Range, loss_weight, setting
from shiftune_models.data.batches import Batch
from shiftune_models.methods.adversarial import WITHOUT_REVERSAL, Adversarial
from shiftune_models.methods.base import Losses, Unused
from shiftune_models.methods.losses import separation
from shiftune_models.nets.network import NetworkShape, Outputs
from shiftune_models.nets.runtime import widened

_SMALLEST_DISTANCES = 5
_WEIGHTING = ("similarity_temperature", "target_weights")


class ClassDiscriminators(nn.Module):
    """It holds several discriminators with weights of their own. Each layer is one batched product."""

    def __init__(self, count: int, inputs: int, width: int) -> None:
        super().__init__()
        sizes = [(inputs, width), (width, width), (width, 1)]

        def like_linear(fan_in: int, *shape: int) -> nn.Parameter:
            return nn.Parameter((torch.rand(count, *shape) * 2 - 1) / fan_in**0.5)

        self.weights = nn.ParameterList(like_linear(rows, rows, columns) for rows, columns in sizes)
        self.biases = nn.ParameterList(like_linear(rows, 1, columns) for rows, columns in sizes)

    def forward(self, features: Tensor, scales: Tensor | None = None) -> Tensor:
        """Return a logit for each sample and discriminator. The kth reads `scales[:, k] * features`."""
        weights, biases = self.weights, self.biases
        hidden = torch.bmm(features.flatten(1).expand(len(weights[0]), -1, -1), weights[0])
        if scales is not None:  # Scaling the product is the same as scaling the inputs, and far cheaper.
            hidden = hidden * scales.T[:, :, None]
        hidden = torch.baddbmm(biases[1], (hidden + biases[0]).relu(), weights[1]).relu()
        return widened(torch.baddbmm(biases[2], hidden, weights[2]).squeeze(2).T)


@dataclass(frozen=True)
class MadaSettings(AdversarialSettings):
    discriminator_width: int = setting(64, WIDTHS)  # It is narrow, since every class has one.


class MultiAdversarial(Adversarial):
    def class_losses(self, logits: Tensor, batch: Batch, weights: Tensor) -> Tensor:
        """Return each discriminator's loss on each sample. `weights` say whose answer counts as accuracy."""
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

    def __init__(self, network: NetworkShape, settings: MadaSettings) -> None:
        super().__init__(network, settings)
        inputs = network.width(settings.discriminator_layer)
        self.discriminators = ClassDiscriminators(network.class_count, inputs, settings.discriminator_width)

    def logged(self, progress: float) -> dict[str, float]:
        return super().logged(progress) | {"domain_chance": self.network.class_count * math.log(2)}

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        predictions = outputs.logits.detach().softmax(1)
        logits = self.discriminators(self.reversed_features(outputs, progress), predictions)
        return {"domain": self.class_losses(logits, batch, predictions).sum(1).mean()}


@dataclass(frozen=True)
class WeightedMadaSettings(MadaSettings):
    lambda_domain: float = loss_weight(0.5, 0.3, 3)
    lambda_separation: float = loss_weight(1.0, 0.05, 10)
    similarity_temperature: float = setting(0.1, Range(0.001, 100), search=Range(0.03, 0.3, log=True))
    discriminators: str = setting("per_class", Choice(("per_class", "single")))
    target_weights: str = setting("blend", Choice(("blend", "prediction", "similarity")))
    separation_pairs: str = setting("nearest", Choice(("nearest", "closest", "all")))
    centre_momentum: float = setting(0.7, Range(0, 0.999))


class ClassCentres(nn.Module):
    """It keeps running means of each class's features, since one batch cannot cover every class."""

    centres: Tensor
    known: Tensor

    def __init__(self, classes: int, width: int, momentum: float) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("centres", torch.zeros(classes, width))
        self.register_buffer("known", torch.zeros(classes, dtype=torch.bool))

    def forward(self, features: Tensor, members: Tensor) -> Tensor:
        """Return the centres after this batch, with the gradient of its share. `members` is one-hot."""
        counts = members.sum(0)[:, None]
        means = members.T @ features / counts.clamp(min=1)
        share = (counts > 0) * (1 - self.momentum * self.known[:, None].to(counts.dtype))
        centres = (1 - share) * self.centres + share * means
        self.centres = centres.detach()
        self.known = self.known | (counts[:, 0] > 0)
        return centres


class WeightedMada(MultiAdversarial):
    """L = CE + lambda_domain * mean_x sum_k w_k BCE(G_d^k(R(f)), d) + lambda_separation * L_f.

    w is the label on the source. On the target it is (1 - t) softmax(cos(f, centres) / tau) + t p.
    """

    name = "weighted_mada"
    loop_inputs = ("labels",)
    tasks = ("classification",)
    Settings = WeightedMadaSettings
    settings: WeightedMadaSettings
    unused: ClassVar[Unused] = {
        **{switch: (*names, *_WEIGHTING) for switch, names in WITHOUT_REVERSAL.items()},
        ("discriminators", "single"): _WEIGHTING,
        ("target_weights", "prediction"): ("similarity_temperature",),
        ("lambda_separation", 0): ("separation_pairs",),
    }

    def __init__(self, network: NetworkShape, settings: WeightedMadaSettings) -> None:
        super().__init__(network, settings)
        count = network.class_count if settings.discriminators == "per_class" else 1
        inputs = network.width(settings.discriminator_layer)
        self.discriminators = ClassDiscriminators(count, inputs, settings.discriminator_width)
        self.source, self.target = (
            ClassCentres(network.class_count, network.width("features"), settings.centre_momentum)
            for _ in range(2)
        )

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        features = outputs.features
        predictions = batch.target(outputs.logits.detach()).softmax(1)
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
        """Add the paper's two measures. The target's centres are those of its predicted classes."""
        centres = self.target.centres.cpu()[self.target.known.cpu()]  # MPS has no pdist
        between = functional.pdist(centres.float()).sort().values
        gaps = (self.source.centres - self.target.centres).norm(dim=1).tolist()
        both = (self.source.known & self.target.known).tolist()
        return (
            super().logged(progress)
            | {f"centre_distance/{n}": x for n, x in enumerate(between[:_SMALLEST_DISTANCES].tolist(), 1)}
            | {f"centre_gap/class_{label}": gap for label, gap in enumerate(gaps) if both[label]}
        )
