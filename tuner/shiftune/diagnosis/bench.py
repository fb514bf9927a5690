"""Short runs on a small sample of a spec's data."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from shiftune.searching.plan import Plan
from shiftune_models.assembly import settings_for
from shiftune_models.config import Config
from shiftune_models.data.domains import Domains, Labelled, Unlabelled, is_imbalanced
from shiftune_models.data.pixels import Array
from shiftune_models.data.splits import evenly_by_class, validation_mask
from shiftune_models.data.store import ArrayStore
from shiftune_models.materials import Materials, encode_here
from shiftune_models.nets.pretrained import Encoder
from shiftune_models.runtime import choose_device
from shiftune_models.settings import Params, Value
from shiftune_models.training import Trainer

_STEPS, _BATCH_SIZE, _HELD_OUT = 400, 32, 0.25
_ROWS, _ROWS_TO_ENCODE = 2000, 400


@dataclass(frozen=True)
class Bench:
    config: Config
    materials: Materials
    store: ArrayStore
    params: Params  # the spec's first trial

    @classmethod
    def of(cls, plan: Plan, prepared: ArrayStore, scratch: ArrayStore) -> "Bench":
        """A pretrained backbone is always frozen here: fine-tuning it six times would be no cheap check."""
        template, domains = plan.template, plan.materials.domains
        model = replace(template.model, frozen=template.model.frozen or template.model.pretrained)
        rows = max(_ROWS_TO_ENCODE if model.frozen else _ROWS, 12 * len(domains.labelled.classes))
        labels, is_skewed = domains.labelled.labels, is_imbalanced(domains.labelled.class_shares)
        taken = np.sort(evenly_by_class(labels)[:rows]) if is_skewed else slice(rows)
        labels, samples = labels[taken], prepared.open(domains.labelled.digest)[taken]
        groups = np.cumsum([False, *(not np.array_equal(a, b) for a, b in pairwise(samples))])
        held_out = validation_mask(labels, groups, _HELD_OUT)
        parts: dict[str, Any] = {
            "source" if domains.source else "target_train": Labelled(
                scratch.put(samples), labels, held_out, domains.labelled.classes
            )
        }
        if domains.source and domains.target:
            parts["target"] = Unlabelled(scratch.put(prepared.open(domains.target.digest)[:rows]))
        materials = Materials(Domains(**parts))
        if model.frozen and (weights := plan.materials.backbone_weights):
            encoder = Encoder(model, prepared.open(weights).tobytes()).to(choose_device(None))
            materials = encode_here(replace(materials, backbone_weights=weights), encoder, scratch)
        train = replace(
            template.train,
            steps=min(template.train.steps, _STEPS),
            batch_size=min(template.train.batch_size, _BATCH_SIZE),
        )
        params = plan.space.published(plan.space.methods[0]).params
        if is_skewed:
            params |= {"sampling": "balanced"}
        if model.frozen:
            params |= {"augmentation": "none", "backbone_lr_scale": 1.0, "discriminator_layer": "features"}
        return cls(replace(template, model=model, train=train), materials, scratch, params)

    def trainer(self, method: str, **changes: Value) -> Trainer:
        known = settings_for(method, self.config.model)
        terms_off = {"lambda_mcc": 0.0, "lambda_self_training": 0.0}
        params = {name: value for name, value in (self.params | terms_off | changes).items() if name in known}
        config = replace(self.config, method=method, params=params)
        return Trainer(config, self.materials, self.store.open, choose_device(None))

    def validate(self, trainer: Trainer) -> tuple[Array, Array]:
        """The predictions for the held-out samples, and their labels."""
        labelled = self.materials.domains.labelled
        samples = self.store.open(labelled.digest)[labelled.validation_rows]
        predictions = trainer.network.infer(samples, from_source=True).probabilities.argmax(axis=1)
        return predictions, labelled.labels[labelled.validation_rows]
