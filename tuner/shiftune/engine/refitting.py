"""The trial that trains on target labels once a search has ended. It needs neither Ray nor the study."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shiftune.engine.executor import InProcess
from shiftune.engine.messages import Outcome, Update
from shiftune.engine.plan import Plan, plan_of
from shiftune.engine.trial_run import TrialRun
from shiftune.engine.workload import prepare_workload
from shiftune.records import Trial
from shiftune.selection.labelled import Predicted
from shiftune.selection.outputs import SearchData
from shiftune.specs.spec import Spec
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import Domains, Unlabelled
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.inference.learnt import Learnt
from shiftune_models.inference.models import load_model
from shiftune_models.training.features import FeatureCache
from shiftune_models.training.learner import Combining, CrossFitted
from shiftune_models.training.refit.configs import leaves_samples_to_refit, pinned, refit_config
from shiftune_models.training.refit.labels import labelled_rows
from shiftune_models.validation.scoring import scored_rows

FIRST_REFIT = 10_001  # Such trials are numbered apart, since the search may be extended.
StoredModel = Callable[[int], tuple[str, bytes]]  # gives a trial's model: its name and its weights


def with_labels_held_back(plan: Plan) -> Plan:
    """Keep data.target_train from the trials of a search that mixes in simple learners, for a refit.

    Those labels can then judge the trials too. A named method, or a network on pixels, learns them itself.
    """
    config, domains = plan.template, plan.prepared.domains
    is_suited = plan.space.simple and leaves_samples_to_refit(config, plan.task)
    if not (domains.target_train and is_suited and plan.kept.holds_labels_back):
        return plan
    prepared = replace(plan.prepared, domains=replace(domains, target_train=None))
    data = replace(config.data, target_train=None, hashes=prepared.hashes())
    return replace(plan, template=replace(config, data=data), prepared=prepared)


@dataclass(frozen=True)
class Refitted:
    trial: Trial
    update: Update
    outcome: Outcome
    predicted: Predicted  # the labelled samples, by this trial and those that it is compared with
    learnt: Learnt


class Refitting:
    """It reads the data of `base`, which is the search's winner, and refuses any that has changed."""

    def __init__(self, spec: Spec, base: Config, number: int, data: SearchData, store: ArrayStore) -> None:
        self._executor = InProcess(spec, store, ExitStack())
        self._data, self._store = data, store
        held_back = None if base.data.target_train else spec.data.to_config().target_train
        self.plan, self.target_ids = self._read(refit_config(base, number, data.metric, None, held_back))
        self._held_back = self.plan.prepared.domains.target_train if held_back else None

    def _read(self, config: Config) -> tuple[Plan, list[str]]:
        plan, ids = plan_of(self._executor.spec, config, self._store)
        for role, found in plan.template.data.hashes.items():
            if config.data.hashes.get(role, found) != found:
                raise InputError(f"The {role} has changed since the search.")
        domains = plan.prepared.domains
        for each in (domains, domains.with_repeats_counted()):  # as the search counted them
            if [ids[row] for row in scored_rows(config, each, self._store.open)] == self._data.target_ids:
                return replace(plan, prepared=replace(plan.prepared, domains=each)), ids
        raise InputError("The target's samples have other ids than in the search.")

    def samples(self, labels: Mapping[str, Any]) -> Array:
        """Return the samples that training on these labels learns, with any that were held back."""
        target = self.plan.prepared.domains.target
        assert target is not None
        rows = [row for row, name in enumerate(self.target_ids) if name in labels]
        held_back = [self._store.open(self._held_back.digest)] if self._held_back else []
        return np.concatenate([self._store.open(target.digest)[rows], *held_back])

    def train(
        self,
        labels: Mapping[str, Any],
        rivals: Mapping[int, Config],
        models: StoredModel,
        audit: Unlabelled | None = None,
    ) -> Refitted:
        """Train on these labels, by id, and on any that were held back. The `rivals` predict them too."""
        task, samples, store = self.plan.task, self.plan.prepared.domains, self._store
        written = {name: task.labels.write(task.labels.from_json(label)) for name, label in labels.items()}
        config = replace(self.plan.template, labels=written or None)
        config = pinned(config, self.target_ids) if labels else config
        rows = labelled_rows(config, task, self.target_ids)
        plan = replace(self.plan, template=config, prepared=replace(self.plan.prepared, target_labels=rows))
        workload = prepare_workload(plan, store, self._executor.encode, audit)
        with closing(TrialRun(config, workload, store.open, self._executor.device)) as run:
            assert isinstance(run.learner, Combining) and isinstance(run.learner, CrossFitted)
            run.learner.combine(models)
            update = run.advance()
            if update.stop or not update.outcome:
                raise ShiftuneError("Its outputs are not finite.")
            outputs = {FIRST_REFIT: run.learner.out_of_fold()}
        for number, rival in rivals.items():
            outputs[number] = self._predict(rival, models(number), workload.prepared.domains, list(rows))
        held_back = [*map(task.labels.to_json, self._held_back.labels)] if self._held_back else []
        predicted = Predicted([*labels, *range(len(held_back))], outputs, held_back)
        trial = Trial(FIRST_REFIT, False, config.method, config.params, seed=config.train.seed, usable=True)
        trial = replace(trial, state="complete", steps=update.step, seconds=update.seconds)
        trial = replace(trial, measures=update.selected, labels=len(predicted.samples))
        learnt = Learnt.of_domains(config, samples, store.open, rows)
        return Refitted(trial, update, update.outcome, predicted, learnt)

    def _predict(self, config: Config, stored: tuple[str, bytes], domains: Domains, rows: list[int]) -> Array:
        own = self.plan.template
        if config.model.label not in [model.label for model in (own.model, *own.model.parts())]:
            # It reads another of the listed backbones.
            prepared = plan_of(self._executor.spec, replace(own, model=config.model), self._store)[0].prepared
            cache = FeatureCache(prepared, self._store, partial(self._executor.encode, prepared))
            domains = cache.converted(config.model).domains
        assert domains.target is not None
        parts = [self._store.open(domains.target.digest)[rows]]
        if self._held_back and domains.target_train:
            parts.append(self._store.open(domains.target_train.digest))
        model = load_model(config, self.plan.task, stored, self._executor.device)
        return self.plan.task.calibration.apply(
            model.infer(np.concatenate(parts)).outputs, config.temperature
        )
