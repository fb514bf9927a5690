"""Losses on the target that any method can add. A weight of 0 turns one off."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from shiftune_models.configuration.settings import FRACTION, NON_NEGATIVE, Range, Setting, setting
from shiftune_models.data.batches import Batch
from shiftune_models.methods import losses
from shiftune_models.nets.names import NameTeacher
from shiftune_models.nets.network import Network, Outputs

# The defaults and ranges of a search.
TERMS_ON = {
    "lambda_mcc": Setting(1.0, NON_NEGATIVE, Range(0.1, 5, log=True)),
    "lambda_self_training": Setting(1.0, NON_NEGATIVE, Range(0.1, 3, log=True)),
    # An untrained network's guesses are noise, and learning them makes that noise certain.
    "self_training_warmup": Setting(0.1, FRACTION),
    "self_training_guard": Setting(True),
}
TERM_WEIGHTS = ("lambda_mcc", "lambda_self_training")
UNUSED_TERMS = {
    ("lambda_mcc", 0): ("mcc_temperature",),
    ("lambda_self_training", 0): (
        "self_training_threshold",
        "self_training_warmup",
        "self_training_guard",
        "use_names",
    ),
}


@dataclass(frozen=True)
class Terms:
    tasks: ClassVar[tuple[str, ...]] = ("classification",)  # of MCC and self-training

    lambda_mcc: float = setting(0.0, NON_NEGATIVE)
    mcc_temperature: float = setting(2.5, Range(0.01, 100))
    lambda_self_training: float = setting(0.0, NON_NEGATIVE)
    self_training_threshold: float = setting(0.95, FRACTION)
    self_training_warmup: float = setting(0.0, FRACTION)
    self_training_guard: bool = setting(False)
    use_names: bool = setting(False)  # the classes' names weigh in on self-training's guesses
    lambda_target_label: float = setting(1.0, NON_NEGATIVE)  # of target_train, where that is given

    def losses(
        self,
        network: Network,
        batch: Batch,
        outputs: Outputs,
        progress: float,
        teacher: NameTeacher | None = None,
    ) -> dict[str, Tensor]:
        logits, found = batch.target(outputs.logits), {}
        if self.lambda_mcc:
            found["mcc"] = losses.class_confusion(logits, self.mcc_temperature)
        if self.lambda_self_training and progress >= self.self_training_warmup:
            # Labels come from the plain sample without dropout, and teach the augmented one.
            try:
                with torch.no_grad():
                    guide = network.eval()(batch.plain_target).logits
            finally:
                network.train()
            guide = teacher(guide, batch.plain_target) if teacher else guide
            found["self_training"] = losses.self_training(logits, guide, self.self_training_threshold)
            if self.self_training_guard:  # guesses that fall into one class would only be made certain
                found["self_training"] = found["self_training"] * losses.is_spread(guide, batch.labels)
        return found
