"""From a spec to prepared data and a search space. Bad input is refused here, before any trial."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from shiftune.records import SearchData, Trial
from shiftune.searching.messages import Workload
from shiftune.selection.outputs import OutputShelf
from shiftune.selection.pool import Pool, Reverse
from shiftune.selection.standing import baseline_runs, by_score
from shiftune.selection.validators import Validator, find_validator
from shiftune.space import Space
from shiftune.spec import ModelSpec, Spec, StoppingSpec
from shiftune.spec_values import seconds
from shiftune.stopping import with_rungs
from shiftune_models.assembly import build_method, build_network, check_needs, completed
from shiftune_models.config import ROLES, Config, ModelConfig, Origin, TrainConfig
from shiftune_models.data.domains import Unlabelled, is_imbalanced
from shiftune_models.data.labels import class_finder, listed
from shiftune_models.data.pixels import Array, Shape
from shiftune_models.data.readers import open_domains
from shiftune_models.data.samples import Samples
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.materials import Materials, prepare_materials
from shiftune_models.methods import find_method, holds_factory, load_code
from shiftune_models.nets.catalogue import BACKBONES, default_backbone, find_backbone, input_shape
from shiftune_models.nets.factory import FACTORIES, admit
from shiftune_models.nets.fetching import describe_backbone
from shiftune_models.runtime import RandomStream, choose_device
from shiftune_models.scoring import MOST_ROWS, labelled_validation, sample_size
from shiftune_models.survey import Survey

DEFAULT_METHODS = ("dann", "cdan", "mcc")
_DEFAULT_STUDENT = "vgg9"
_LARGEST_OWN_SIDE = 224


@dataclass(frozen=True)
class Plan:
    spec: Spec
    space: Space
    template: Config  # what every trial's config shares
    materials: Materials
    validator: Validator
    class_shares: Array | None  # the target's, if the spec states them

    @property
    def stopping(self) -> StoppingSpec:
        return with_rungs(self.spec.search.stopping, self.template.model.frozen)

    @property
    def metric(self) -> str:
        is_skewed = is_imbalanced(self.materials.domains.labelled.class_shares)
        return self.spec.selection.metric or ("balanced_accuracy" if is_skewed else "accuracy")

    def config(self, trial: Trial) -> Config:
        train = replace(self.template.train, seed=trial.seed, selected_step=trial.selected_step)
        train = replace(train, precision=trial.precision or train.precision)
        origin = Origin(self.spec.name, trial.number)
        return replace(self.template, method=trial.method, params=trial.params, train=train, origin=origin)

    def workload(self, audit_inputs: Unlabelled | None) -> Workload:
        methods = [find_method(name) for name in self.space.methods]
        baselines = [find_method(name) for method in methods for name in method.baselines]
        models = [self.template.model, *(teacher.model for teacher in self.materials.teachers)]
        factories = {model.factory: FACTORIES[model.factory] for model in models if model.factory}
        return Workload(
            self.materials,
            audit_inputs,
            self.stopping,
            self.validator,
            self.metric,
            (*methods, *baselines),
            seconds(self.spec.search.checkpoint_every),
            tuple(x for x in self.spec.code if Path(x).is_dir() or holds_factory(x, models[0].factory)),
            factories,
        )

    def naming(self, places: Mapping[str, str]) -> "Plan":
        """With other names for some inputs in its configs: an upload is gone when its job ends."""
        data, model = self.template.data, self.template.model
        data = data.moved(lambda place: places.get(place, place))
        backbone, *teachers = (places.get(name, name) for name in (model.backbone, *model.teachers))
        model = replace(model, backbone=backbone, teachers=tuple(teachers))
        model = replace(model, weights=model.weights and places.get(model.weights, model.weights))
        return replace(self, template=replace(self.template, data=data, model=model))

    def pool(
        self, trials: Sequence[Trial], shelf: OutputShelf, survey: Survey | None, reverse: Reverse | None
    ) -> Pool:
        validation = labelled_validation(self.materials.domains)
        return Pool(
            by_score(trials),
            baseline_runs(trials),
            lambda trial: shelf[trial.number],
            self.spec.selection.finalists,
            survey,
            min(len(validation.validation_rows), MOST_ROWS) if validation else 0,
            reverse,
        )

    def describe_data(self, target_ids: Sequence[str]) -> SearchData:
        labelled, scored = self.materials.domains.labelled, list(target_ids[: sample_size(self.template)])
        shares, metric = labelled.class_shares.tolist(), self.metric
        return SearchData(list(labelled.classes), shares, scored, len(target_ids), metric)

    def identity(self) -> dict[str, Any]:
        """What has to stay the same for trials to be compared, and so for a search to be continued."""
        data, model, train = self.template.data, self.template.model, self.template.train
        return {
            "model.backbone": Path(model.backbone).name,  # a folder may move: its content counts below
            "model.pretrained": model.pretrained,
            "model.frozen": model.frozen,
            **{
                f"model.{key}": model.architecture.get(key)
                for key in ("args", "mean", "std")
                if model.factory
            },
            "the columns": [column.name for column in model.columns],
            "data.validation_fraction": data.validation_fraction,
            "data.group_column": data.group_column,
            "data.time_column": data.time_column,
            "the input shape": list(model.input_shape),
            "the list of inputs": list(data.hashes),
            **{f"the content of the {role}": found for role, found in data.hashes.items()},
            "train.steps": train.steps,
            "train.batch_size": train.batch_size,
            "train.precision": train.precision,
            "search.seed": train.seed,
            "search.stopping.rungs": self.stopping.rungs,
            "selection.validator": self.spec.selection.validator,
            "selection.metric": self.metric,
            "selection.class_shares": self.spec.selection.class_shares,
        }


def make_plan(spec: Spec, store: ArrayStore) -> tuple[Plan, list[str]]:
    """The plan, and the ids of the target's rows. Those can hold class names, so the plan leaves them out."""
    data = spec.data.to_config()
    methods = _methods(spec, list(data.places()))
    validator = find_validator(spec.selection.validator)
    opened = open_domains(data)
    model = model_for(spec.model, opened)
    admit(model, spec.model.factory)
    materials, model, target_ids = prepare_materials(opened, data, model, store)
    backbone = find_backbone(model)
    train = TrainConfig(
        steps=spec.train.steps or backbone.steps,
        batch_size=spec.train.batch_size or backbone.batch_size,
        seed=spec.search.seed,
        precision=spec.train.precision,
        threads=max(int(spec.resources.cpus_per_trial), 1),
    )
    template = Config(methods[0], replace(data, hashes=materials.hashes()), model, train)
    is_skewed = is_imbalanced(materials.domains.labelled.class_shares)
    both_ways = {"sampling": {"choices": ["natural", "balanced"]}} if is_skewed else {}
    space = Space(methods, model, both_ways | spec.search.space, tuned=not spec.method)
    shares = _stated_shares(spec.selection.class_shares, materials.domains.labelled.classes)
    plan = Plan(spec, space, template, materials, validator, shares)
    _try_building(plan, store)
    return plan, target_ids


def check_settings(spec: Spec) -> None:
    """What can be checked without the data."""
    methods = _methods(spec, [role for role in ROLES if getattr(spec.data, role)])
    find_validator(spec.selection.validator)
    Space(methods, ModelConfig("digits", (1, 28, 28)), spec.search.space)  # its recipe allows the most


def _methods(spec: Spec, roles: Sequence[str]) -> Sequence[str]:
    load_code(spec.code, spec.model.factory)
    methods = spec.method or (("l2t_ww",) if spec.model.teachers else DEFAULT_METHODS)
    adapting = [name for name in methods if find_method(name).needs_source]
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


def _stated_shares(stated: Mapping[str, float] | None, classes: Sequence[str]) -> Array | None:
    if stated is None:
        return None
    find, shares = class_finder(classes), np.full(len(classes), np.nan)
    for name, share in stated.items():
        if (index := find(name)) is None:
            raise unknown_name("class in selection.class_shares:", name, classes)
        if not np.isnan(shares[index]):
            raise InputError(f"selection.class_shares gives {classes[index]!r} twice. Keep one.")
        shares[index] = share
    if absent := [name for name, share in zip(classes, shares, strict=True) if np.isnan(share)]:
        raise InputError(f"selection.class_shares lacks {listed(absent)}. Give 0 for a class that is absent.")
    if np.count_nonzero(shares) < 2:
        raise InputError("selection.class_shares must give at least two classes a share above 0.")
    return shares / shares.sum()


def model_for(given: ModelSpec, opened: Mapping[str, Samples]) -> ModelConfig:
    shapes, is_student = [samples.natural_shape() for samples in opened.values()], "source" not in opened
    is_image = len(shapes[0]) == 3
    name = given.backbone or (_DEFAULT_STUDENT if is_student and is_image else default_backbone(shapes))
    teachers = tuple(given.teachers)
    if is_student and (given.pretrained or given.frozen or given.weights):
        raise InputError(
            "A student starts from random weights. Leave out model.pretrained, frozen and weights."
        )
    if given.factory:
        return _own_model(given, given.factory, shapes)
    if name in BACKBONES:
        shape = input_shape(name, shapes, given.image_size)
        return ModelConfig(name, shape, bool(given.pretrained), bool(given.frozen), teachers)
    side = given.image_size or describe_backbone(name)["image_size"]
    pretrained = not is_student and given.pretrained is not False
    frozen = pretrained and not given.backbone if given.frozen is None else given.frozen
    return ModelConfig(name, (3, side, side) if is_image else shapes[0], pretrained, frozen, teachers)


def _own_model(given: ModelSpec, factory: str, shapes: Sequence[Shape]) -> ModelConfig:
    shape = shapes[0]
    if len(shape) == 3:
        side = given.image_size or min(max(shape[1:]), _LARGEST_OWN_SIDE)
        shape = (len(given.mean) or max(own[0] for own in shapes if len(own) == 3), side, side)
    if given.mean and (len(given.mean) != shape[0] or (len(shape) == 3 and shape[0] not in (1, 3))):
        wanted = "1 value for grey images, or 3 for colour" if len(shape) == 3 else f"{shape[0]} values"
        raise InputError(f"model.mean and model.std have {len(given.mean)} values each. Give {wanted}.")
    architecture: dict[str, Any] = {"library": "factory", "name": factory, "args": given.args}
    architecture |= {"mean": given.mean, "std": given.std} if given.mean else {}
    pretrained, teachers = bool(given.weights or given.pretrained), tuple(given.teachers)
    return ModelConfig(factory, shape, pretrained, bool(given.frozen), teachers, architecture, given.weights)


def _try_building(plan: Plan, store: ArrayStore) -> None:
    """A method refuses a layer or a network that it cannot use when it is built."""
    with RandomStream(0, choose_device("cpu")).active():
        teachers = [teacher.build(store.open) for teacher in plan.materials.teachers]
        for candidate in plan.space.variants():
            config = completed(replace(plan.template, method=candidate.method, params=candidate.params))
            build_method(
                config, build_network(config, len(plan.materials.domains.labelled.classes)), teachers
            )
