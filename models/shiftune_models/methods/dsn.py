"""Domain Separation Networks (Bousmalis et al., NeurIPS 2016)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.recipe import SCHEDULES, AdversarialSettings
from shiftune_models.configuration.settings import Choice, Range, Role, loss_weight, setting
from shiftune_models.data.batches import Batch
from shiftune_models.data.pictures import Grid, Picture
from shiftune_models.methods import losses
from shiftune_models.methods.adversarial import ALPHA, WITHOUT_REVERSAL, Adversarial, Discriminator
from shiftune_models.methods.base import Losses, Unused
from shiftune_models.nets.network import NetworkShape, Outputs
from shiftune_models.nets.runtime import widened

_LARGEST_SIDE = 64
_SHOWN = 8


@dataclass(frozen=True)
class Autoencoder:
    # From a sample's shape and a code's width, it builds each domain's private encoder, and the decoder.
    build: Callable[[Shape, int], Sequence[nn.Module]]
    as_image: Callable[[Array], Array]


@dataclass(frozen=True)
class DsnSettings(AdversarialSettings):
    alpha_schedule: str = setting("constant", SCHEDULES, search=SCHEDULES)
    lambda_domain: float = loss_weight(0.25, 0.1, 3)
    lambda_reconstruction: float = loss_weight(0.01, 0.01, 1)
    lambda_difference: float = loss_weight(0.075, 0.01, 10)
    reconstruction: str = setting("scale_invariant", Choice(("scale_invariant", "mse")))
    similarity: str = setting("dann", Choice(("dann", "mmd")))
    warmup: float = setting(0.1, Range(0, 0.9), role=Role.WARMUP)  # Until then, only labels are learnt.


class Dsn(Adversarial):
    """The decoder rebuilds each sample from the sum of its shared code and its domain's private code.

    `reconstruction` and `difference` add one term for each domain. `domain` is the paper's similarity loss.
    """

    name = "dsn"
    replayable = True
    Settings = DsnSettings
    settings: DsnSettings
    network: Any  # Only `pictures` runs it.
    loop_inputs = ("decoder",)
    unused: ClassVar[Unused] = {
        ("similarity", "mmd"): (*ALPHA, "discriminator_width"),
        **WITHOUT_REVERSAL,
        ("lambda_reconstruction", 0): ("reconstruction",),
    }

    def __init__(self, network: NetworkShape, settings: DsnSettings, autoencoder: Autoencoder) -> None:
        super().__init__(network, settings)
        channels, *size = network.input_shape
        self.shape = (channels, *(min(side, _LARGEST_SIDE) for side in size))
        width, inputs = network.width("features"), network.width(settings.discriminator_layer)
        self._as_image = autoencoder.as_image
        self.source_encoder, self.target_encoder, self.decoder = autoencoder.build(self.shape, width)
        if settings.similarity == "dann":
            self.discriminator = Discriminator(inputs, settings.discriminator_width)
        self.to(memory_format=torch.channels_last)

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        if progress < self.settings.warmup:
            return {}
        wanted, private = self._encode(batch)
        rebuilt = self.decoder(outputs.features + private).to(wanted.dtype)
        error = functional.mse_loss if self.settings.reconstruction == "mse" else losses.scale_invariant_mse
        source, target = batch.source, batch.target
        shared, private = widened(outputs.features), widened(private)
        return {
            "domain": self._similarity(batch, outputs, progress),
            "reconstruction": error(source(rebuilt), source(wanted)) + error(target(rebuilt), target(wanted)),
            "difference": losses.difference(source(shared), source(private))
            + losses.difference(target(shared), target(private)),
        }

    def logged(self, progress: float) -> dict[str, float]:
        return super().logged(progress) if self.settings.similarity == "dann" else {}

    def pictures(self, batch: Batch) -> dict[str, Picture]:
        wanted, private = self._encode(batch)
        shared = self.network(batch.inputs, len(batch.labels)).features
        codes = {"rebuilt": shared + private, "shared only": shared, "private only": private}
        views = {"input": wanted} | {name: self.decoder(code) for name, code in codes.items()}
        rows = {
            f"{domain}: {name}": np.stack([*map(self._as_image, rows_of(view)[:_SHOWN].cpu().numpy())])
            for domain, rows_of in (("source", batch.source), ("target", batch.target))
            for name, view in views.items()
        }
        return {"reconstructions": Grid(rows)}

    def _encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return what is to be rebuilt, and its private codes."""
        wanted = self.network.input_norm(batch.inputs)
        if wanted.shape[1:] != self.shape:
            wanted = losses.shrunk(wanted, self.shape[1:])
        codes = [self.source_encoder(batch.source(wanted)), self.target_encoder(batch.target(wanted))]
        return wanted, torch.cat(codes)

    def _similarity(self, batch: Batch, outputs: Outputs, progress: float) -> Tensor:
        if self.settings.similarity == "dann":
            return self.domain_loss(self.discriminator(self.reversed_features(outputs, progress)), batch)
        features = widened(self.discriminator_input(outputs).flatten(1))
        kernel = losses.gaussian_kernel(losses.squared_distances(features), losses.DSN_VARIANCES)
        return losses.mmd(kernel, len(batch.labels), biased=True).clamp(min=1e-4)
