"""Methods that minimise a distance between the domains' features, with no discriminator."""

from dataclasses import dataclass

from shiftune_models.configuration.settings import NON_NEGATIVE, Range, setting
from shiftune_models.data.batches import Batch
from shiftune_models.methods import losses
from shiftune_models.methods.base import Losses, Method
from shiftune_models.nets.network import Outputs
from shiftune_models.nets.runtime import widened

_PREDICTION_DEVIATION = 0.92


@dataclass(frozen=True)
class MmdSettings:
    lambda_domain: float = setting(1.0, NON_NEGATIVE, search=Range(0.1, 10, log=True))


@dataclass(frozen=True)
class CoralSettings:
    # The loss is divided by 4 D^2, so it takes large weights to be felt.
    lambda_domain: float = setting(1.0, NON_NEGATIVE, search=Range(1, 3000, log=True))


class Dan(Method):
    """Deep Adaptation Networks (Long et al., ICML 2015): MMD^2 under a sum of Gaussian kernels."""

    name = "dan"
    replayable = True
    Settings = MmdSettings

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        return {"domain": losses.mmd(losses.adaptive_kernel(widened(outputs.features)), len(batch.labels))}


class Jan(Method):
    """Joint Adaptation Networks (Long et al., ICML 2017): DAN's kernel times one on the predictions."""

    name = "jan"
    tasks = ("classification",)
    replayable = True
    Settings = MmdSettings

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        distances = losses.squared_distances(outputs.logits.softmax(1))
        kernel = losses.gaussian_kernel(distances, [_PREDICTION_DEVIATION**2])
        joint = kernel * losses.adaptive_kernel(widened(outputs.features))
        return {"domain": losses.mmd(joint, len(batch.labels))}


class Coral(Method):
    """Deep CORAL (Sun and Saenko, 2016): the distance between the domains' covariances."""

    name = "coral"
    replayable = True
    Settings = CoralSettings

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        features = widened(outputs.features)
        return {"domain": losses.coral(batch.source(features), batch.target(features))}
