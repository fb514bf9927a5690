"""From a spec to prepared data and a search space. Bad input is refused here, before any trial."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shiftune.engine.stopping import with_rungs
from shiftune.records import Trial
from shiftune.selection.validators import Validator, find_validator
from shiftune.specs.space import Space
from shiftune.specs.spec import Spec, StoppingSpec
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config, Origin, TrainConfig
from shiftune_models.data.domains import Labelled
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, listed, unknown_name
from shiftune_models.inputs import trained_kind
from shiftune_models.inputs.base import ModelChoices
from shiftune_models.inputs.networks import find_backbone
from shiftune_models.inputs.opening import open_domains
from shiftune_models.io.spellings import name_finder
from shiftune_models.methods import METHODS, check_needs
from shiftune_models.methods.starts import usual_starts
from shiftune_models.methods.user_code import load_code
from shiftune_models.nets.factory import admit
from shiftune_models.tasks import TASKS
from shiftune_models.tasks.base import Task
from shiftune_models.training.augmenting import without_harm
from shiftune_models.training.preparation import PreparedData, prepare_data
from shiftune_models.training.resolution import choose_model, learner_of, resolve, settings_for
from shiftune_models.validation.scoring import MOST_ROWS, SKILL

DEFAULT_METHODS, _REGRESSION_METHODS = ("dann", "cdan", "mcc"), ("dann", "coral")
_FEWEST_TO_MIX = 4  # trials, with the ensemble


@dataclass(frozen=True)
class Plan:
    spec: Spec
    space: Space
    template: Config  # what every trial's config shares
    prepared: PreparedData
    validator: Validator
    stated_shares: Array | None  # the target's, if the spec states them
    may_mix: bool = False  # if it has enough trials, now or once it is extended
    checks_neighbours: bool = True  # on the source, before the score trusts them

    @property
    def validation_count(self) -> int:
        validation = self.prepared.domains.validation
        return min(len(validation.validation_rows), MOST_ROWS) if validation else 0

    @property
    def effective_count(self) -> float:
        """A mean of K strata's recalls is only as exact as the accuracy on K^2 / sum(1 / n) labels."""
        if (validation := self.prepared.domains.validation) is None or self.metric != "balanced_accuracy":
            return self.validation_count
        sizes = np.unique(validation.strata[validation.validation_rows[:MOST_ROWS]], return_counts=True)[1]
        return round(float(len(sizes) ** 2 / (1 / sizes).sum()), 2)

    @property
    def mixes(self) -> bool:
        """Its last trial is an ensemble."""
        return self.may_mix and self.spec.search.trials >= _FEWEST_TO_MIX

    @property
    def stopping(self) -> StoppingSpec:
        return with_rungs(self.spec.search.stopping, self.template.model.frozen)

    @property
    def metric(self) -> str:
        if not self.prepared.domains.labelled.task.has_classes:
            return SKILL
        is_skewed = self.prepared.domains.labelled.is_skewed
        return self.spec.selection.metric or ("balanced_accuracy" if is_skewed else "accuracy")

    def config(self, trial: Trial) -> Config:
        train = replace(self.template.train, seed=trial.seed, selected_step=trial.selected_step)
        train = replace(train, precision=trial.precision or train.precision)
        origin = Origin(self.spec.name, trial.number)
        config = replace(self.template, method=trial.method, params=trial.params, train=train, origin=origin)
        return replace(config, temperature=trial.measures.get("temperature", 1.0))


def make_plan(spec: Spec, store: ArrayStore, predates_checks: bool = False) -> tuple[Plan, list[str]]:
    """The plan, and the ids of the target's rows. Those can give labels away, so the plan leaves them out."""
    data, methods = spec.data.to_config(spec.task), methods_of(spec)
    find_validator(spec.selection.validator)  # before the slow part
    opened = open_domains(data)
    data = opened.data
    model = choose_model(ModelChoices(**dict(spec.model), predates_checks=predates_checks), opened, data)
    admit(model, spec.model.factory)
    prepared, model, target_ids = prepare_data(opened, data, model, store)
    if "augmentation" not in spec.search.space:
        model = without_harm(model, prepared.domains.labelled, store.open)
    backbone, labelled = find_backbone(model), prepared.domains.labelled
    train = TrainConfig(
        steps=spec.train.steps or backbone.steps,
        batch_size=spec.train.batch_size or backbone.batch_size,
        seed=spec.search.seed,
        precision=spec.train.precision,
        threads=max(int(spec.resources.cpus_per_trial), 1),
    )
    task = labelled.task
    if not task.has_classes:
        _refuse_class_keys(spec, task)
        methods = _REGRESSION_METHODS if methods is DEFAULT_METHODS else methods
    template = Config(methods[0], replace(data, hashes=prepared.hashes()), model, train)
    is_open, is_flat = not spec.method, trained_kind(model).is_flat and "source" in opened
    known = {key for name in methods for key in settings_for(name, model)}
    suited = {key: x for key, x in _suited_space(labelled, is_open).items() if key in known}
    # A user who brings a network wants that network.
    is_simple = is_open and is_flat and (model.frozen or not model.factory)
    starts = usual_starts(model, task) if is_simple else ()
    space = Space(methods, model, suited | spec.search.space, is_open, starts)
    for candidate in space.variants():
        config = resolve(replace(template, method=candidate.method, params=candidate.params))
        learner_of(config.method).check(config, prepared, store.open)
    validator, shares = find_validator(spec.selection.validator, task), spec.selection.class_shares
    if spec.selection.ensemble and not is_flat:
        raise InputError("selection.ensemble needs a source of tables, vectors, series or frozen features.")
    mixes = spec.selection.ensemble
    mixes = is_simple and spec.selection.validator == "default" if mixes is None else mixes
    return Plan(
        spec, space, template, prepared, validator, _stated_shares(shares, task.strata), mixes
    ), target_ids


def _suited_space(labelled: Labelled, is_open: bool) -> dict[str, Any]:
    """What the labels call for, where the spec is silent."""
    if labelled.task.has_classes:
        return {"sampling": {"choices": ["natural", "balanced"]}} if labelled.is_skewed else {}
    # Dropout before a regression's last layer is noise on its answer, and SGD often diverges on squares.
    tuned = {"optimizer": "adamw", "lambda_mcc": 0.0, "lambda_self_training": 0.0}
    return {"dropout": 0.0} | (tuned if is_open else {})


def _refuse_class_keys(spec: Spec, task: Task) -> None:
    for key in ("class_shares", "metric"):
        if getattr(spec.selection, key):
            raise InputError(f"There are no classes in {task.name}. Leave out selection.{key}.")


def _stated_shares(stated: Mapping[str, float] | None, names: tuple[str, ...]) -> Array | None:
    if stated is None:
        return None
    find, shares = name_finder(names), np.full(len(names), np.nan)
    for name, share in stated.items():
        if (index := find(name)) is None:
            raise unknown_name("class in selection.class_shares:", name, names)
        if not np.isnan(shares[index]):
            raise InputError(f"selection.class_shares gives {names[index]!r} twice. Keep one.")
        shares[index] = share
    if absent := [name for name, share in zip(names, shares, strict=True) if np.isnan(share)]:
        raise InputError(f"selection.class_shares lacks {listed(absent)}. Give 0 for a class that is absent.")
    if np.count_nonzero(shares) < 2:
        raise InputError("selection.class_shares must give at least two classes a share above 0.")
    return shares / shares.sum()


def check_settings(spec: Spec) -> None:
    methods = methods_of(spec)
    find_validator(spec.selection.validator)
    Space(methods, None, spec.search.space)


def methods_of(spec: Spec) -> Sequence[str]:
    roles = list(spec.data.to_config().places())
    load_code(spec.code, spec.model.factory)
    if spec.task:
        TASKS.find(spec.task)
    methods = spec.method or (("l2t_ww",) if spec.model.teachers else DEFAULT_METHODS)
    adapting = [name for name in methods if METHODS.find(name).needs_source]
    if adapting and len(adapting) < len(methods):
        other = next(name for name in methods if name not in adapting)
        raise InputError(
            f"{adapting[0]} adapts from a source, and {other} learns from target labels, so their trials do "
            "not compare. Give each a search of its own."
        )
    for name in methods:
        check_needs(name, roles, spec.model.teachers)
    if adapting and not {"target", "target_validation", "target_train"} & set(roles):
        raise InputError("A search scores its trials on the target. Give data.target.")
    return methods
