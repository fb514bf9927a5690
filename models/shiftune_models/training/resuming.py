"""The checkpoint from which an interrupted `train` goes on."""

import hashlib
import json
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from safetensors import SafetensorError

from shiftune_models.configuration.config import Config
from shiftune_models.errors import InputError
from shiftune_models.io.files import write_bytes
from shiftune_models.methods import METHODS
from shiftune_models.training.learner import Learner
from shiftune_models.training.resolution import settings_for, with_defaults

logger = logging.getLogger(__name__)

_SETTINGS_OF_VERSION_1 = """
alpha_max alpha_schedule alpha_warmup augmentation backbone_lr_scale batch_norm centre_momentum
discriminator_layer discriminator_width discriminators dropout entropy_weights inner_steps input_norm
lambda_confusion lambda_difference lambda_domain lambda_mcc lambda_reconstruction lambda_self_training
lambda_separation lambda_target_label lambda_transfer lr lr_schedule mcc_temperature meta_interval meta_lr
meta_weight_decay momentum optimizer pairs reconstruction sampling self_training_threshold separation_pairs
similarity similarity_temperature source_share target_weights warmup weight_decay
"""


class CheckpointFile:
    """Beside the model folder, and named by the config, with the data's hashes in place of its paths."""

    def __init__(self, output: Path, learner: Learner) -> None:
        config = replace(learner.config, data=learner.config.data.moved(lambda place: ""))
        described = json.dumps(_as_in_version_1(config).to_dict(), sort_keys=True)
        self._folder, self._learner = Path(f"{output.resolve()}.checkpoint"), learner
        self._file = self._folder / f"{hashlib.sha256(described.encode()).hexdigest()[:16]}.safetensors"

    def restore(self) -> None:
        if not self._file.exists():
            if any(self._folder.glob("[!.]*")):
                logger.warning("%s is of another config or data, so training starts anew.", self._folder)
            return
        try:
            self._learner.restore(self._file.read_bytes())
        except (SafetensorError, RuntimeError, KeyError):
            raise InputError(f"The checkpoint {self._file} is damaged. Delete it to start anew.") from None
        logger.warning("Resuming from step %d, in %s.", self._learner.steps_done, self._folder)

    def save(self) -> None:
        write_bytes(self._file, self._learner.checkpoint())

    def discard(self) -> None:
        self._file.unlink(missing_ok=True)
        with suppress(OSError):  # another config's is kept
            self._folder.rmdir()


def _as_in_version_1(config: Config) -> Config:
    """Without later keys that change nothing, so that adding one renames no checkpoint."""
    later = {name for method in METHODS.built_in for name in settings_for(method, None)}
    later -= set(_SETTINGS_OF_VERSION_1.split())
    kept = {name: value for name, value in config.params.items() if name not in later}
    usual = with_defaults(config.method, config.model, kept)
    params = kept | dict(config.params.items() - usual.items())
    origin = config.origin and replace(config.origin, search_id=None)
    return replace(config, train=replace(config.train, selected_as=()), params=params, origin=origin)
