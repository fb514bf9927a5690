"""A method of your own: DANN that also minimises the entropy of its target predictions."""

from dataclasses import dataclass

from torch import nn

from shiftune_models import Adversarial, AdversarialSettings, Range, register, setting


@dataclass(frozen=True)
class Settings(AdversarialSettings):
    # The default, the values allowed, and the range that a search tries.
    lambda_entropy: float = setting(0.1, Range(0, 100), search=Range(0.01, 1, log=True))


@register
class EntropyDann(Adversarial):
    name = "entropy_dann"
    Settings = Settings

    def __init__(self, network, settings):
        super().__init__(network, settings)
        inputs, width = network.width(settings.discriminator_layer), settings.discriminator_width
        self.critic = nn.Sequential(nn.Flatten(), nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, 1))

    def losses(self, batch, outputs, progress):
        logits = self.critic(self.reversed_features(outputs, progress)).squeeze(1)
        logs = batch.target(outputs.logits).log_softmax(1)
        # A loss named x is weighted by the setting lambda_x. The label loss is added for you.
        return {"domain": self.domain_loss(logits, batch), "entropy": -(logs.exp() * logs).sum(1).mean()}
