"""From a spec to prepared data and a search space. Bad input is refused here, before any trial."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from shiftune.engine import functions
from shiftune.engine.backbones import Inputs, Machine, choose, prepare_options
from shiftune.engine.kept import Kept
from shiftune.engine.portfolio import starts_for, with_nearest
from shiftune.engine.stopping import with_rungs
from shiftune.migrations.searches import with_column_roles
from shiftune.records import Trial
from shiftune.selection.mixing import Mixer
from shiftune.selection.validators import Validator, find_validator
from shiftune.specs.space import BACKBONE, Space
from shiftune.specs.spec import DecisionSpec, Spec, StoppingSpec
from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import ROLES, Config, Origin, TrainConfig, one_or_several
from shiftune_models.configuration.decision import read_decision
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import SOURCES
from shiftune_models.data.splits import with_floor
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, listed, unknown_name
from shiftune_models.functions.inspection import Inspection
from shiftune_models.functions.learner import FunctionLearner
from shiftune_models.inputs import kind_of, reads_columns, trained_kind
from shiftune_models.inputs.networks import find_backbone
from shiftune_models.inputs.opening import OpenedDomains, open_domains
from shiftune_models.io.spellings import name_finder
from shiftune_models.methods import METHODS, check_needs
from shiftune_models.methods.simple import VIEWS
from shiftune_models.methods.user_code import load_code, make_importable
from shiftune_models.nets.backbone import ShortSearch
from shiftune_models.tasks import task_named
from shiftune_models.tasks.base import Task
from shiftune_models.training.features import FeatureCache
from shiftune_models.training.learner import Learner
from shiftune_models.training.preparation import PreparedData, prepare_data, with_names
from shiftune_models.training.resolution import learner_of, resolve, settings_for, start_learner
from shiftune_models.validation.scoring import as_measured, most_rows

logger = logging.getLogger(__name__)

_FEWEST_TO_MIX = 4  # trials, with the ensemble
StartLearner = Callable[[Config, PreparedData, OpenArray, torch.device], Learner]
EncodeWith = Callable[[PreparedData, ModelConfig, str, Array], Iterable[Array]]  # an executor's `encode`


@dataclass(frozen=True)
class Plan:
    spec: Spec
    kept: Kept
    space: Space
    template: Config  # what every trial's config shares
    prepared: PreparedData
    validator: Validator
    stopping: StoppingSpec
    stated_shares: Array | None  # the target's, if the spec states them
    may_mix: bool  # if it has enough trials, now or once it is extended
    start_learner: StartLearner = start_learner
    inspection: Inspection | None = None  # of a user's function
    is_light: bool = False  # It ends sooner in the driver's own process than Ray would start.

    @property
    def task(self) -> Task:
        return self.prepared.domains.labelled.task

    @property
    def metric(self) -> str:
        """Return the metric that target labels choose by."""
        defaults, is_skewed = self.task.defaults, self.prepared.domains.labelled.is_skewed
        named = self.spec.selection.metric or defaults.metric_for(self.task.labels)
        return defaults.metric(named, is_skewed, bool(self.template.decision))

    @property
    def validation_count(self) -> int:
        validation = self.prepared.domains.validation
        return min(len(validation.validation_rows), most_rows(self.task)) if validation else 0

    @property
    def effective_count(self) -> float:
        validation = self.prepared.domains.validation
        is_balanced = self.metric in self.task.metrics.balanced
        count = validation.effective_count(most_rows(self.task), is_balanced) if validation else 0
        return count * self.task.defaults.budget.label_worth

    @property
    def mixes(self) -> bool:
        """Return whether its last trial is an ensemble."""
        return self.may_mix and self.spec.search.trials >= _FEWEST_TO_MIX

    @property
    def mixer(self) -> Mixer:
        model = self.template.model
        return Mixer(
            self.task,
            self.effective_count,
            are_columns=reads_columns(model),
            are_pixels=not trained_kind(model).networks.suits_simple_learners,
            are_features=model.frozen,
        )

    def config(self, trial: Trial) -> Config:
        train = replace(self.template.train, seed=trial.seed, selected_step=trial.selected_step)
        train = replace(train, precision=trial.precision or train.precision)
        origin = Origin(self.spec.name, trial.number)
        config = replace(
            self.template, method=trial.method, params=dict(trial.params), train=train, origin=origin
        )
        if config.model.joined and BACKBONE in config.params:
            model = config.model.variant(str(config.params.pop(BACKBONE)))
            hashes = config.data.hashes | {"backbone": self.prepared.weights_of(model)}
            config = replace(config, model=model, data=replace(config.data, hashes=hashes))
        return as_measured(config, trial.measures)


def make_plan(
    spec: Spec,
    store: ArrayStore,
    kept: Kept | None = None,
    machine: Machine | None = None,
    encode: EncodeWith | None = None,
) -> tuple[Plan, list[str]]:
    """Return the plan, and the ids of the target's rows. Those can give labels away, so no plan has them.

    Without `encode`, no backbone is run, and so the last one of a list is taken.
    """
    kept = kept or Kept()
    methods_of(spec)  # These two are refused before the slow part.
    find_validator(spec.selection.validator)
    if spec.function:
        return _plan_function(spec, store, kept)
    inputs = _read_inputs(spec, store, kept, machine or Machine(), encode)
    plan = _plan_for(spec, inputs, kept)
    for candidate in plan.space.variants():
        config = resolve(plan.config(Trial(0, False, candidate.method, candidate.params)))
        learner_of(config.method, config.model).check(config, plan.prepared, store.open)
        if encode and METHODS.find(config.method).needs_names and plan.prepared.names is None:
            raise InputError(
                f"The method {config.method} needs a frozen vision-language backbone, such as SigLIP, and "
                "classes whose names say what they show."
            )
    return plan, inputs.target_ids


def plan_of(spec: Spec, config: Config, store: ArrayStore) -> tuple[Plan, list[str]]:
    """Return the plan and the target's ids for one more trial of a search that has ended."""
    opened = open_domains(config.data, config.model)
    prepared, _, target_ids = prepare_data(opened, config.data, config.model, store)
    if any(METHODS.find(x.method).needs_names or x.params.get("use_names") for x in config.members):
        prepared = with_names(prepared, config.model, store)
    config = replace(config, data=replace(config.data, hashes=prepared.hashes()))
    space = Space([config.method], config.model, {})
    return _plan(spec, Kept(), space, config, prepared, StoppingSpec(enabled=False), False), target_ids


def _read_inputs(
    spec: Spec, store: ArrayStore, kept: Kept, machine: Machine, encode: EncodeWith | None
) -> Inputs:
    """Read the data that the spec names. Nothing after this step knows where the samples came from."""
    options = prepare_options(spec, _open(spec, kept), store, kept, machine)
    if encode and len(options) > 1:  # A misspelt setting is refused before the backbones are ranked.
        Space(_methods(spec, options[0].data.task), None, spec.search.space)

    def sample(option: Inputs, digest: str) -> Array:
        assert encode is not None
        cache = FeatureCache(option.prepared, store, partial(encode, option.prepared))
        return cache.sample(option.model.as_frozen(), digest)

    inputs = choose(spec, options, store, kept, sample) if encode else options[-1]
    if kept.scores_repeats:
        domains = inputs.prepared.domains.with_repeats_counted()
        return replace(inputs, prepared=replace(inputs.prepared, domains=domains))
    return inputs


def _open(spec: Spec, kept: Kept) -> OpenedDomains:
    stated = spec.data.to_config(spec.task)
    if not stated.text_column and kept.text_columns is not None:  # An empty tuple keeps it from guessing.
        stated = replace(stated, text_column=one_or_several(kept.text_columns))
    opened = open_domains(stated)
    if kept.column_roles:
        opened = open_domains(with_column_roles(opened.data, stated, kept.column_roles), guesses=False)
    data = replace(opened.data, text_column=opened.data.text_column or None)
    opened.data = with_floor(opened, data, spec.data.label_floor, kept.label_floor)
    return opened


def _plan_for(spec: Spec, inputs: Inputs, kept: Kept) -> Plan:
    model, prepared, selection = inputs.model, inputs.prepared, spec.selection
    task, backbone = prepared.domains.labelled.task, find_backbone(model)
    short = _short_search(spec, inputs, kept)
    if short and not spec.search.time_budget and "trials" not in spec.search.model_fields_set:
        spec = spec.searching(trials=short.trials)
    train = TrainConfig(
        steps=spec.train.steps or kept.steps or (short or backbone).steps,
        batch_size=spec.train.batch_size or backbone.batch_size,
        seed=spec.search.seed,
        precision=spec.train.precision,
        threads=max(int(spec.resources.cpus_per_trial), 1),
        extrapolates=kept.extrapolates and task.amounts is not None and kind_of(model).views.are_measurements,
    )
    data = replace(inputs.data, hashes=prepared.hashes())
    template = Config(_methods(spec, data.task)[0], data, model, train)

    is_flat = trained_kind(model).networks.suits_simple_learners
    has_source = prepared.domains.source is not None
    # A user who names a method or brings a network wants that one.
    adds_simple = is_flat and has_source and not spec.method and (model.frozen or not model.factory)
    is_small = backbone.is_small or model.frozen
    if selection.ensemble and not (has_source and (is_flat or is_small)):
        raise InputError(
            "selection.ensemble needs a source of tables, vectors, series or frozen features, or of images "
            "with the backbone glyphs or digits."
        )
    may_mix = selection.ensemble
    if may_mix is None:
        is_cheap = adds_simple or (is_small and has_source and not spec.method)
        may_mix = is_cheap and selection.validator == "default"

    space = _space_for(spec, inputs, kept, adds_simple, short.settings if short else {})
    stopping = with_rungs(spec.search.stopping, model.frozen, is_flat, _rungs(task, kept))
    plan = _plan(spec, kept, space, template, prepared, stopping, may_mix and kept.may_mix)
    is_light = short and short.is_light and spec.may_be_light and spec.search.trials <= short.trials
    return replace(plan, is_light=bool(is_light))


def _short_search(spec: Spec, inputs: Inputs, kept: Kept) -> ShortSearch | None:
    """Return the short search that suits the data, unless this one asks for another or began as another."""
    short = find_backbone(inputs.model).short_search_of(len(inputs.prepared.domains.labelled.labels))
    return short if short and spec.is_usual and kept.steps in (None, short.steps) else None


def _rungs(task: Task, kept: Kept) -> list[float] | None:
    """Return the rungs that the search has kept, or else the task's own if it has any."""
    own = task.defaults.budget.rungs
    return list(own) if kept.rungs is None and own is not None else kept.rungs


def _plan_function(spec: Spec, store: ArrayStore, kept: Kept) -> tuple[Plan, list[str]]:
    found = functions.inspect(spec, store)
    if found.follows_seed and spec.search.baseline_seeds > 1:
        logger.warning(
            "The function's data changes with the run's seed, so the baseline is run on one seed only, and "
            "the verdict is less sure. Draw or split the data with a seed of its own."
        )
        spec = spec.searching(baseline_seeds=1)
    space = functions.space_of(spec, found.offers, found.domains.labelled.task, found.width)
    stopping = functions.stopping_of(spec, _rungs(found.domains.labelled.task, kept))
    plan = _plan(spec, kept, space, found.config, PreparedData(found.domains), stopping, may_mix=False)
    places = {role: getattr(found.config.data, role) for role in ROLES} | {"audit": spec.data.audit}
    plan = replace(plan, start_learner=partial(FunctionLearner, places=places), inspection=found)
    return plan, found.target_ids


def _plan(
    spec: Spec,
    kept: Kept,
    space: Space,
    template: Config,
    prepared: PreparedData,
    stopping: StoppingSpec,
    may_mix: bool,
) -> Plan:
    """Add the spec's keys that only the task can check or fill in."""
    task, selection = prepared.domains.labelled.task, spec.selection
    counts = task.defaults.budget.counts
    spec = spec.filling_its_time() if kept.fills_time_budget else spec
    spec = spec.searching(**{key: x for key, x in counts.items() if key not in spec.search.model_fields_set})
    if selection.metric not in (None, *task.metrics.names):
        raise unknown_name(f"selection.metric for {task.name}:", selection.metric, task.metrics.names)
    if spec.decision != DecisionSpec():
        template = replace(template, decision=read_decision(task.labels.classes, **dict(spec.decision)))
    if task.defaults.budget.label_form and (selection.class_shares or selection.validator == "reverse"):
        key = "class_shares" if selection.class_shares else "validator: reverse"
        raise InputError(f"selection.{key} cannot serve {task.name}. Leave it out.")
    validator = find_validator(selection.validator, task)
    shares = None if selection.class_shares is None else _stated_shares(selection.class_shares, task)
    return Plan(spec, kept, space, template, prepared, validator, stopping, shares, may_mix)


def _space_for(spec: Spec, inputs: Inputs, kept: Kept, adds_simple: bool, fixed: Mapping[str, int]) -> Space:
    model, prepared, labelled = inputs.model, inputs.prepared, inputs.prepared.domains.labelled
    methods, defaults = _methods(spec, inputs.data.task), labelled.task.defaults
    is_tuned = spec.search.recipe == "tuned" and (kept.tunes_named_methods or not spec.method)

    suited: dict[str, Any] = dict(defaults.space(spec.selection.metric, labelled.is_skewed, is_tuned))
    suited |= fixed
    # Without labels the score cannot tell which sources help, and trying did harm on drifting sensors.
    if labelled.origins is not None and labelled.source_weights is None and prepared.domains.validation:
        suited["sources"] = {"choices": list(SOURCES.options)}
    if defaults.unsuited_views:
        suited["view"] = {"choices": [x for x in VIEWS.options if x not in defaults.unsuited_views]}
    if prepared.names is not None:
        suited["use_names"] = True
    known = {key for name in methods for key in settings_for(name, model)}
    overrides = {key: value for key, value in suited.items() if key in known} | spec.search.space

    starts = starts_for(model, prepared, methods if is_tuned else (), adds_simple)
    sources = overrides.get("sources")
    if isinstance(sources, Mapping) and "nearest" in str(sources.get("choices")).lower():
        starts = with_nearest(starts)
    # A user who asks for DANN wants its loss and no other, so terms are added only to the usual methods.
    adds_terms = {*task_named(None).defaults.methods} <= {*methods}
    starts = starts if kept.uses_portfolio else []
    return Space(methods, model, overrides, is_tuned, starts, adds_terms, None, bool(defaults.portfolio))


def _stated_shares(stated: Mapping[str, float], task: Task) -> Array:
    names = task.labels.classes
    if not names:
        raise InputError(f"There are no classes in {task.name}. Leave out selection.class_shares.")
    find, shares = name_finder(names), np.full(len(names), np.nan)
    for name, share in stated.items():
        index = find(name)
        if index is None:
            raise unknown_name("class in selection.class_shares:", name, names)
        if not np.isnan(shares[index]):
            raise InputError(f"selection.class_shares gives {names[index]!r} twice. Keep one.")
        shares[index] = share
    absent = [name for name, share in zip(names, shares, strict=True) if np.isnan(share)]
    if absent:
        raise InputError(f"selection.class_shares lacks {listed(absent)}. Give 0 for a class that is absent.")
    if np.count_nonzero(shares) < 2:
        raise InputError("selection.class_shares must give at least two classes a share above 0.")
    return shares / shares.sum()


def check_settings(spec: Spec) -> None:
    """Refuse what is wrong whatever the data is."""
    methods = methods_of(spec)
    if spec.function:
        functions.own_settings(spec)
    else:
        Space(methods, None, spec.search.space)
    find_validator(spec.selection.validator)


def _methods(spec: Spec, task: str | None) -> Sequence[str]:
    usual = task_named(task).defaults.methods
    return spec.method or (("l2t_ww",) if spec.model.teachers else usual)


def methods_of(spec: Spec) -> Sequence[str]:
    """Load the user's code, and return the methods to search as far as the spec alone shows them."""
    load_code([place for place in spec.code if place != spec.function_code], spec.model.factory)
    methods = _methods(spec, spec.task)
    if spec.function_code:
        make_importable(spec.function_code, is_first=True)
    if spec.function:  # It brings its own data, and its module may register methods.
        return methods
    roles = list(spec.data.to_config().places())
    adapting = [name for name in methods if METHODS.find(name).needs_source]
    others = [name for name in methods if name not in adapting]
    if adapting and others:
        raise InputError(
            f"{adapting[0]} adapts from a source, and {others[0]} learns from target labels, so their trials "
            "do not compare. Give each a search of its own."
        )
    for name in methods:
        check_needs(name, roles, spec.model.teachers)
    if adapting and not {"target", "target_validation", "target_train"} & set(roles):
        raise InputError("A search scores its trials on the target. Give data.target.")
    return methods
