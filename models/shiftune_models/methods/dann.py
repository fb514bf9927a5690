"""Domain-adversarial training (Ganin et al., JMLR 2016)."""

from shiftune_models.data.batches import Batch
from shiftune_models.methods.adversarial import WITHOUT_REVERSAL, Adversarial, AdversarialSettings
from shiftune_models.methods.base import Losses
from shiftune_models.nets.heads import Discriminator
from shiftune_models.nets.network import Network, Outputs


class Dann(Adversarial):
    """L = CE(G_y(f), y) + lambda_domain * BCE(G_d(R(f)), d), where R reverses the gradient."""

    name = "dann"
    replayable = True
    unused = WITHOUT_REVERSAL
    Settings = AdversarialSettings

    def __init__(self, network: Network, settings: AdversarialSettings) -> None:
        super().__init__(network, settings)
        inputs = network.width(settings.discriminator_layer)
        self.discriminator = Discriminator(inputs, settings.discriminator_width)

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        logits = self.discriminator(self.reversed_features(outputs, progress))
        return {"domain": self.domain_loss(logits, batch)}
