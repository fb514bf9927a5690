"""From a spec to prepared data and a search space. Bad input is refused here, before any trial."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shiftune.engine.backbones import Machine, Option, Sample, choose, fetch_options
from shiftune.engine.portfolio import starts_for, with_nearest
from shiftune.engine.reading import open_as_before
from shiftune.engine.stopping import with_rungs
from shiftune.records import Earlier, Trial
from shiftune.selection.validators import Validator, find_validator
from shiftune.specs.space import BACKBONE, Space
from shiftune.specs.spec import DecisionSpec, Spec, StoppingSpec
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config, Origin, TrainConfig
from shiftune_models.configuration.decision import read_decision
from shiftune_models.configuration.recipe import SOURCES
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, listed, unknown_name
from shiftune_models.inputs import kind_of, trained_kind
from shiftune_models.inputs.networks import find_backbone
from shiftune_models.io.spellings import name_finder
from shiftune_models.methods import METHODS, check_needs
from shiftune_models.methods.simple import VIEWS, Names
from shiftune_models.methods.user_code import load_code
from shiftune_models.tasks import TASKS
from shiftune_models.tasks.base import Task
from shiftune_models.training.preparation import PreparedData
from shiftune_models.training.resolution import learner_of, resolve, settings_for
from shiftune_models.validation.scoring import MOST_ROWS, SKILL, as_measured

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
    earlier_rungs: list[float] | None = None
    source_metric: str | None = None  # for the score's part on the source, if the spec names one

    @property
    def validation_count(self) -> int:
        validation = self.prepared.domains.validation
        return min(len(validation.validation_rows), MOST_ROWS) if validation else 0

    @property
    def effective_count(self) -> float:
        validation = self.prepared.domains.validation
        is_balanced = self.metric not in ("accuracy", SKILL, "mae")
        return validation.effective_count(MOST_ROWS, is_balanced) if validation else 0

    @property
    def mixes(self) -> bool:
        """Its last trial is an ensemble."""
        return self.may_mix and self.spec.search.trials >= _FEWEST_TO_MIX

    @property
    def is_flat(self) -> bool:
        return trained_kind(self.template.model).is_flat

    @property
    def stopping(self) -> StoppingSpec:
        rules = self.spec.search.stopping
        if rules.rungs is None and self.earlier_rungs is not None:
            rules = rules.model_copy(update={"rungs": self.earlier_rungs})
        return with_rungs(rules, self.template.model.frozen, self.is_flat)

    @property
    def metric(self) -> str:
        """What target labels choose by. A threshold comes afterwards, so a rule wants the best ranking."""
        labelled, named = self.prepared.domains.labelled, self.spec.selection.metric
        if not labelled.task.has_classes:
            return "mae" if named == "mae" else SKILL
        usual = "balanced_accuracy" if labelled.is_skewed else "accuracy"
        return named or ("auroc" if self.template.decision else usual)

    def config(self, trial: Trial) -> Config:
        train = replace(self.template.train, seed=trial.seed, selected_step=trial.selected_step)
        train = replace(train, precision=trial.precision or train.precision)
        origin = Origin(self.spec.name, trial.number)
        params = {name: value for name, value in trial.params.items() if name != BACKBONE}
        config = replace(self.template, method=trial.method, params=params, train=train, origin=origin)
        if BACKBONE in trial.params:
            model = config.model.variant(str(trial.params[BACKBONE]))
            hashes = config.data.hashes | {"backbone": self.prepared.weights_of(model)}
            config = replace(config, model=model, data=replace(config.data, hashes=hashes))
        return as_measured(config, trial.measures)


def make_plan(spec: Spec, store: ArrayStore, earlier: Earlier | None = None) -> tuple[Plan, list[str]]:
    """With the last of its backbones, and the ids of the target's rows.

    Those can give labels away, so the plan leaves them out.
    """
    earlier = earlier or Earlier()
    option = prepare_options(spec, store, earlier)[-1]
    return plan_with(spec, option, earlier), option.target_ids


def prepare_options(
    spec: Spec, store: ArrayStore, earlier: Earlier, machine: Machine | None = None
) -> list[Option]:
    """The data as each of the spec's backbones reads it."""
    methods_of(spec)
    find_validator(spec.selection.validator)  # before the slow part
    opened = open_as_before(spec, earlier)
    options = fetch_options(spec, opened, store, earlier, machine or Machine.here())
    for option in options:  # before any sample is encoded
        _check_methods(plan_with(spec, option, earlier), store)
    return options


def chosen_plan(
    spec: Spec, options: Sequence[Option], store: ArrayStore, earlier: Earlier, sample: Sample
) -> tuple[Plan, list[str]]:
    """With the best of its backbones, and the ids of the target's rows."""
    chosen = choose(spec, options, store, earlier, sample)
    if Names.name in (spec.method or ()) and chosen.prepared.names is None:
        raise InputError(
            "The method names needs a frozen vision-language backbone, such as SigLIP, and classes whose "
            "names say what they show."
        )
    return plan_with(spec, chosen, earlier), chosen.target_ids


def plan_with(spec: Spec, option: Option, earlier: Earlier) -> Plan:
    model, prepared, methods = option.model, option.prepared, methods_of(spec)
    backbone, labelled = find_backbone(model), prepared.domains.labelled
    has_trend = option.data.task == "regression" and kind_of(model).holds_causes
    train = TrainConfig(
        steps=spec.train.steps or backbone.steps,
        batch_size=spec.train.batch_size or backbone.batch_size,
        seed=spec.search.seed,
        precision=spec.train.precision,
        threads=max(int(spec.resources.cpus_per_trial), 1),
        extrapolates=earlier.extrapolates and has_trend,
    )
    task = labelled.task
    _check_task_keys(spec, task)
    if not task.has_classes:
        methods = _REGRESSION_METHODS if methods is DEFAULT_METHODS else methods
    template = Config(methods[0], replace(option.data, hashes=prepared.hashes()), model, train)
    if spec.decision != DecisionSpec():
        rule = read_decision(task.strata if task.has_classes else (), **dict(spec.decision))
        template = replace(template, decision=rule)
    is_flat = trained_kind(model).is_flat and prepared.domains.source is not None
    is_tuned = spec.search.recipe == "tuned" and not (earlier.predates_recipe and spec.method)
    known = {key for name in methods for key in settings_for(name, model)}
    suited = {key: x for key, x in _suited_space(spec, prepared, is_tuned).items() if key in known}
    # A user who brings a network wants that network.
    is_simple = not spec.method and is_flat and (model.frozen or not model.factory)
    starts = starts_for(model, prepared, methods if is_tuned else (), is_simple)
    overrides = suited | spec.search.space
    if (
        isinstance(ways := overrides.get("sources"), Mapping)
        and "nearest" in str(ways.get("choices")).lower()
    ):
        starts = with_nearest(starts)
    # A user who asks for DANN wants its loss, and no other's.
    space = Space(methods, model, overrides, is_tuned, starts, {*DEFAULT_METHODS} <= {*methods})
    validator, shares = find_validator(spec.selection.validator, task), spec.selection.class_shares
    is_small = backbone.is_small and prepared.domains.source is not None
    if spec.selection.ensemble and not (is_flat or is_small):
        raise InputError(
            "selection.ensemble needs a source of tables, vectors, series or frozen features, or of images "
            "with the backbone glyphs or digits."
        )
    if (mixes := spec.selection.ensemble) is None:
        mixes = (is_simple or (is_small and not spec.method)) and spec.selection.validator == "default"
    stated = _stated_shares(shares, task.strata)
    plan = Plan(spec, space, template, prepared, validator, stated, mixes)
    return replace(plan, earlier_rungs=earlier.rungs, source_metric=spec.selection.metric)


def _check_methods(plan: Plan, store: ArrayStore) -> None:
    for candidate in plan.space.variants():
        config = resolve(plan.config(Trial(0, False, candidate.method, candidate.params)))
        learner_of(config.method).check(config, plan.prepared, store.open)


def _suited_space(spec: Spec, prepared: PreparedData, is_tuned: bool) -> dict[str, Any]:
    """What the data calls for, where the spec is silent."""
    labelled, found = prepared.domains.labelled, dict[str, Any]()
    # Without labels the score cannot tell which sources help, and trying did harm on drifting sensors.
    if labelled.origins is not None and labelled.source_weights is None and prepared.domains.validation:
        found["sources"] = {"choices": list(SOURCES.options)}
    if not labelled.task.has_classes:
        # Dropout before a regression's last layer is noise on its answer, and SGD often diverges on squares.
        found["view"] = {"choices": [view for view in VIEWS.options if view != "rebalanced"]}
        return found | {"dropout": 0.0} | ({"optimizer": "adamw"} if is_tuned else {})
    if labelled.is_skewed or spec.selection.metric in ("balanced_accuracy", "macro_f1"):
        found["sampling"] = {"choices": ["natural", "balanced"]}
    return found | ({"use_names": True} if prepared.names is not None else {})


def _check_task_keys(spec: Spec, task: Task) -> None:
    if spec.selection.class_shares and not task.has_classes:
        raise InputError(f"There are no classes in {task.name}. Leave out selection.class_shares.")
    if spec.selection.metric not in (None, *task.metrics):
        raise unknown_name(f"selection.metric for {task.name}:", spec.selection.metric, task.metrics)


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
