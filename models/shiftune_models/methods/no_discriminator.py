"""The methods that add at most one term to the label loss, and have no networks of their own."""

from dataclasses import dataclass

from shiftune_models.configuration.settings import NON_NEGATIVE, Range, loss_weight, setting
from shiftune_models.data.batches import Batch
from shiftune_models.methods import losses
from shiftune_models.methods.base import Losses, Method
from shiftune_models.nets.network import Outputs
from shiftune_models.nets.runtime import widened

_PREDICTION_DEVIATION = 0.92


class SourceOnly(Method):
    """It does not adapt, and is the baseline that every method has to beat."""

    name = "source_only"
    replayable = True
    needs_target = False


@dataclass(frozen=True)
class MmdSettings:
    lambda_domain: float = loss_weight(1.0, 0.1, 10)


@dataclass(frozen=True)
class CoralSettings:
    # The loss is divided by 4 D^2, so it takes large weights to be felt.
    lambda_domain: float = loss_weight(1.0, 1, 3000)


class Dan(Method):
    """Deep Adaptation Networks (Long et al., ICML 2015) add MMD^2 under a sum of Gaussian kernels."""

    name = "dan"
    replayable = True
    Settings = MmdSettings

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        return {"domain": losses.mmd(losses.adaptive_kernel(widened(outputs.features)), len(batch.labels))}


class Jan(Method):
    """Joint Adaptation Networks (Long et al., ICML 2017) multiply DAN's kernel by one on predictions."""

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
    """Deep CORAL (Sun and Saenko, 2016) adds the distance between the domains' covariances."""

    name = "coral"
    replayable = True
    Settings = CoralSettings

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        features = widened(outputs.features)
        return {"domain": losses.coral(batch.source(features), batch.target(features))}


@dataclass(frozen=True)
class MccSettings:
    lambda_mcc: float = setting(1.0, NON_NEGATIVE, search=Range(0.1, 5, log=True))
    mcc_temperature: float = setting(2.5, Range(0.01, 100), search=Range(1, 4))


class Mcc(Method):
    """Minimum class confusion (Jin et al., ECCV 2020) is an added term, which these settings turn on."""

    name = "mcc"
    tasks = ("classification",)
    replayable = True
    Settings = MccSettings
