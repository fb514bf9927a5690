"""Short runs on a small sample of a spec's data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from shiftune.engine.plan import Plan
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.settings import Params, Role, Value, with_role
from shiftune_models.data.domains import Domains, Labelled, Unlabelled, whole_counts
from shiftune_models.data.splits import validation_mask
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.nets.devices import choose_device
from shiftune_models.nets.runtime import placed
from shiftune_models.tasks.strata import round_robin
from shiftune_models.training.features import encode_here
from shiftune_models.training.gradient.trainer import Trainer
from shiftune_models.training.learner import Learner
from shiftune_models.training.preparation import PreparedData
from shiftune_models.training.resolution import resolve, settings_for, start_learner

_STEPS, _BATCH_SIZE, _HELD_OUT = 400, 32, 0.25
_ROWS, _ROWS_TO_ENCODE = 2000, 400
_SCENES, _SCENES_HELD_OUT = 32, 1 / 3


@dataclass(frozen=True)
class ShortRuns:
    config: Config
    prepared: PreparedData
    store: ArrayStore
    params: Params  # the spec's first trial

    @classmethod
    def of(cls, plan: Plan, stored: ArrayStore, scratch: ArrayStore) -> "ShortRuns":
        """A pretrained backbone is always frozen here: fine-tuning it six times would be no cheap check."""
        template, domains = plan.template, plan.prepared.domains
        labelled = domains.labelled
        has_maps = bool(template.model.network.levels)
        model = template.model.as_frozen() if template.model.pretrained or has_maps else template.model
        rows = max(_ROWS_TO_ENCODE if model.frozen else _ROWS, 12 * len(labelled.task.labels.strata))
        rows = _SCENES if has_maps else rows
        taken = np.sort(round_robin(labelled.strata)[:rows]) if labelled.is_skewed else slice(rows)
        samples = stored.open(labelled.digest)[taken]
        groups = np.cumsum([False, *(not np.array_equal(a, b) for a, b in pairwise(samples))])
        held_out = validation_mask(
            labelled.strata[taken], groups, _SCENES_HELD_OUT if has_maps else _HELD_OUT
        )
        weights = None if labelled.weights is None else labelled.weights[taken]
        few = Labelled(
            scratch.put(samples), labelled.labels[taken], held_out, labelled.task, column_weights=weights
        )
        parts: dict[str, Any] = {"source" if domains.source else "target_train": few}
        if domains.source and domains.target:
            parts["target"] = Unlabelled(scratch.put(stored.open(domains.target.digest)[:rows]))
        prepared = PreparedData(Domains(**parts))
        backbone = plan.prepared.backbone_weights
        if model.frozen and backbone:
            encoder = placed(build_encoder(model, stored.open(backbone).tobytes()), choose_device(None))
            prepared = encode_here(replace(prepared, backbone_weights=backbone), encoder, scratch)
        steps, batch_size = min(template.train.steps, _STEPS), min(template.train.batch_size, _BATCH_SIZE)
        train = replace(template.train, steps=steps, batch_size=batch_size)
        params = plan.space.published(plan.space.methods[0]).params
        if labelled.is_skewed:
            params |= {"sampling": "balanced"}
        if has_maps:  # The spec's settings may be for fine-tuning, or read views that are not stored here.
            params = {}
        elif model.frozen:
            params |= {"augmentation": "none", "backbone_lr_scale": 1.0, "discriminator_layer": "features"}
        return cls(replace(template, model=model, train=train), prepared, scratch, params)

    def has_discriminator(self, method: str) -> bool:
        reverses = with_role(settings_for(method, self.config.model), Role.ALPHA_CEILING)
        return bool(reverses) and "domain_chance" in self.trainer(method).method.logged(1)

    def both_domains(self) -> list[Array]:
        domains = self.prepared.domains
        return [self.store.open(part.digest) for part in (domains.labelled, domains.target) if part]

    def learner(self, method: str) -> Learner:
        config = replace(self.config, method=method, params=self.params)
        return start_learner(config, self.prepared, self.store.open, choose_device(None))

    def trainer(self, method: str, by_role: Mapping[Role, Value] | None = None) -> Trainer:
        """Return a trainer without any added terms, whose settings in these roles have these values."""
        settings = settings_for(method, self.config.model)
        params = {name: value for name, value in self.params.items() if name in settings}
        for role, value in {Role.TERM_WEIGHT: 0.0, **(by_role or {})}.items():
            params |= dict.fromkeys(with_role(settings, role), value)
        config = replace(self.config, method=method, params=params)
        device = choose_device(None)
        return Trainer(resolve(config, device), self.prepared, self.store.open, device)


def validate(learner: Learner) -> tuple[Array, Array]:
    """Return the predictions for the held-out samples, and their labels."""
    labelled = learner.prepared.domains.labelled
    rows = labelled.validation_rows
    weights = labelled.weights_of(rows)
    if weights is not None:
        rows = np.repeat(rows, whole_counts(weights / weights.mean()))
    outputs = learner.model.infer(learner.open_array(labelled.digest)[rows], from_source=True).outputs
    return learner.task.outputs.predict(outputs), labelled.labels[rows]
