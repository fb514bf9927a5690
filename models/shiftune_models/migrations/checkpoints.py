"""The names of `train`'s checkpoints, which must not change when configs gain keys."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from shiftune_models.migrations.backbones import as_first_stored

_FIRST_SETTINGS = """
alpha_max alpha_schedule alpha_warmup augmentation backbone_lr_scale batch_norm centre_momentum
discriminator_layer discriminator_width discriminators dropout entropy_weights inner_steps input_norm
lambda_confusion lambda_difference lambda_domain lambda_mcc lambda_reconstruction lambda_self_training
lambda_separation lambda_target_label lambda_transfer lr lr_schedule mcc_temperature meta_interval meta_lr
meta_weight_decay momentum optimizer pairs reconstruction sampling self_training_threshold separation_pairs
similarity similarity_temperature source_share target_weights warmup weight_decay
"""


def checkpoint_names(config: dict[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """Return the name that each version gives this config's checkpoint, today's first.

    `defaults` holds those of the built-in settings. One that was added later counts only where it differs.
    """
    later = {name: value for name, value in defaults.items() if name not in _FIRST_SETTINGS.split()}
    params = dict(config["params"].items() - later.items())
    config = config | {"params": params, "model": as_first_stored(config["model"])}
    texts = (json.dumps(config | {"version": n}, sort_keys=True) for n in range(config["version"], 0, -1))
    return [f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.safetensors" for text in texts]
