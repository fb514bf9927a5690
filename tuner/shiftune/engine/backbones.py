"""Which backbones a search has to choose from, and which of those it keeps."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import joblib

from shiftune.records import Earlier
from shiftune.specs.spec import Spec
from shiftune.specs.values import seconds
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import leading_role
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, Unavailable
from shiftune_models.inputs import KINDS, kind_of
from shiftune_models.inputs.base import InputKind, ModelChoices
from shiftune_models.inputs.opening import OpenedDomains
from shiftune_models.nets.devices import find_gpu
from shiftune_models.nets.factory import admit
from shiftune_models.training.augmenting import without_harm
from shiftune_models.training.preparation import PreparedData, joined_weights, prepare_data, with_names
from shiftune_models.training.resolution import choose_model
from shiftune_models.validation.names import NamePrior
from shiftune_models.validation.transfer import transferability

logger = logging.getLogger(__name__)

_CORE_RATE, _ENCODING_SECONDS = 80e9, 30 * 60  # operations a second, and the most that a default may take
_MOST_JOINED, _NEARLY_AS_GOOD = 2, 0.1


@dataclass(frozen=True)
class Machine:
    cores: float
    has_gpu: bool | None = None  # None is this machine, which is asked only if that matters

    @classmethod
    def here(cls) -> "Machine":
        return cls(joblib.cpu_count())


@dataclass(frozen=True)
class Option:
    """The data, as one backbone reads it, or several that are joined."""

    data: DataConfig
    model: ModelConfig
    prepared: PreparedData
    target_ids: list[str]


Sample = Callable[[Option, str], Array]  # its frozen features of the first rows of the samples at a digest


def default_backbones(spec: Spec, opened: OpenedDomains, machine: Machine) -> Sequence[str]:
    """The best list whose features take at most half an hour, or half of the time_budget. It may be empty."""
    model, kind = spec.model, KINDS[opened[leading_role(opened)].kind]
    is_free = not (model.factory or model.image_size or model.last_blocks)
    if not is_free or model.frozen is False or model.pretrained is False:
        return ()
    budget = spec.search.time_budget
    allowed = min(_ENCODING_SECONDS, seconds(budget) / 2 if budget else math.inf)
    count = sum(len(samples.ids) for samples in opened.values())
    if not kind.usual_backbones(opened, math.inf):
        return ()
    has_gpu = spec.resources.gpus_per_trial != 0 and (
        find_gpu() if machine.has_gpu is None else machine.has_gpu
    )
    affordable = math.inf if has_gpu else allowed * machine.cores * _CORE_RATE / count
    return next(iter(kind.usual_backbones(opened, affordable)), ())


def _names(spec: Spec, opened: OpenedDomains, earlier: Earlier, machine: Machine) -> Sequence[str]:
    given = spec.model.backbone
    if not earlier.backbones:
        return given or default_backbones(spec, opened, machine)
    usual = KINDS[opened[leading_role(opened)].kind].usual_backbones(opened, math.inf)
    known = {Path(name).name: name for name in given or (name for names in usual for name in names)}
    if not set(earlier.backbones) <= set(known):
        return given or ()  # another default, or a change that is refused later
    if given and len(given) > len(earlier.backbones):
        kept = " and ".join(earlier.backbones)
        logger.warning("The search goes on with %s. To rank the list again, give it a new name.", kept)
    return [known[label] for label in earlier.backbones]


def fetch_options(
    spec: Spec, opened: OpenedDomains, store: ArrayStore, earlier: Earlier, machine: Machine
) -> list[Option]:
    """A default that cannot be downloaded is left out."""
    kind, names = KINDS[opened[leading_role(opened)].kind], _names(spec, opened, earlier, machine)
    given = ModelChoices(
        **spec.model.choices(), predates_checks=earlier.predates_checks, architecture=earlier.architecture
    )
    if not spec.model.backbone and earlier.backbones and earlier.backbones[0] in kind.backbones:
        return [_option(spec, replace(given, backbone=earlier.backbones[0]), opened, store)]
    is_listed, options = len(names) > 1 or earlier.is_listed, []
    own = (
        replace(given, frozen=not given.last_blocks)
        if given.frozen is None and (is_listed or not spec.model.backbone)
        else given
    )
    if is_listed and spec.model.backbone:
        own = _for_a_list(own, spec.model.backbone, kind)
    for name in names:
        try:
            is_part = is_listed and kind.joins and bool(own.frozen)
            options.append(_option(spec, replace(own, backbone=name, is_part=is_part), opened, store))
        except Unavailable as error:
            if spec.model.backbone or earlier.backbones:
                raise
            logger.warning("The search goes without a default backbone. %s", error)
    return options or [_option(spec, given, opened, store)]


def _for_a_list(given: ModelChoices, names: Sequence[str], kind: InputKind) -> ModelChoices:
    if built_in := [name for name in names if name in kind.backbones]:
        raise InputError(
            f"A list as model.backbone is ranked by pretrained features, and {built_in[0]} has none. Leave "
            "it out, or give it a search of its own."
        )
    if given.image_size or not (kind.joins and given.frozen):
        return given
    return replace(given, image_size=min(kind.architecture(name)["image_size"] for name in names))


def _option(spec: Spec, given: ModelChoices, opened: OpenedDomains, store: ArrayStore) -> Option:
    model = choose_model(given, opened, opened.data)
    admit(model, spec.model.factory)
    prepared, model, target_ids = prepare_data(opened, opened.data, model, store)
    if "augmentation" not in spec.search.space:
        model = without_harm(model, prepared.domains.labelled, store.open)
    return Option(opened.data, model, prepared, target_ids)


def choose(
    spec: Spec, options: Sequence[Option], store: ArrayStore, earlier: Earlier, sample: Sample
) -> Option:
    """The best on a sample, joined to any that is nearly as good. It has class names that mean something."""
    if len(options) > 1 and not earlier.backbones:
        options = _best(options, sample)
    chosen = _joined(options, store) if len(options) > 1 else options[0]
    reader = next((x for x in options if kind_of(x.model).reads_names(x.model)), None)
    if not reader or not spec.model.class_names or spec.data.unknown_classes or earlier.uses_names is False:
        return chosen
    if not earlier.uses_names and not _names_help(reader, store, sample):
        return chosen
    return replace(chosen, prepared=with_names(chosen.prepared, chosen.model, store))


def _best(options: Sequence[Option], sample: Sample) -> list[Option]:
    scores = []
    for option in options:
        source, target = option.prepared.domains.source, option.prepared.domains.target
        assert source is not None and target is not None
        ours, theirs = (option.model.trained_part(sample(option, x.digest)) for x in (source, target))
        scores.append(transferability(ours, source.labels[: len(ours)], theirs, source.task))
    order = sorted(range(len(options)), key=lambda n: -scores[n])
    most = _MOST_JOINED if options[0].model.offset is not None else 1
    kept = [options[n] for n in sorted(order[:most]) if scores[n] >= max(scores) - _NEARLY_AS_GOOD]
    logger.info(
        "On a sample, the backbones score: %s. The search keeps %s.",
        ", ".join(f"{options[n].model.label} {scores[n]:.2f}" for n in order),
        " and ".join(option.model.label for option in kept),
    )
    return kept


def _joined(options: Sequence[Option], store: ArrayStore) -> Option:
    parts = {option.model.label: option.prepared.weights_of(option.model) for option in options}
    prepared = replace(options[0].prepared, backbone_weights=joined_weights(parts, store), part_weights=parts)
    return replace(options[0], model=ModelConfig.joining([x.model for x in options]), prepared=prepared)


def _names_help(reader: Option, store: ArrayStore, sample: Sample) -> bool:
    try:
        names = with_names(reader.prepared, reader.model, store).names
    except InputError as error:
        logger.warning("The classes' names are not used. %s", error)
        return False
    if names is None or (source := reader.prepared.domains.source) is None:
        return False
    features = sample(reader, source.digest)
    if NamePrior.fit(names, features, source.labels[: len(features)]):
        return True
    logger.warning("The classes' names do not tell the source's classes apart, so they are not used.")
    return False
