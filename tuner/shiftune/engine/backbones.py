"""Which backbones a search has to choose from, and which of those it keeps."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import joblib

from shiftune.engine.kept import Kept
from shiftune.specs.spec import Spec
from shiftune.specs.values import seconds
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, Unavailable
from shiftune_models.inputs import kind_of_data, reads_names
from shiftune_models.inputs.base import InputKind, ModelChoices
from shiftune_models.inputs.networks import choose_model
from shiftune_models.inputs.opening import OpenedDomains
from shiftune_models.nets.devices import find_gpu
from shiftune_models.nets.factory import admit
from shiftune_models.training.augmenting import without_harm
from shiftune_models.training.preparation import PreparedData, joined_weights, prepare_data, with_names
from shiftune_models.validation.names import NamePrior

logger = logging.getLogger(__name__)

_CORE_OPERATIONS_PER_SECOND = 80e9
_MOST_ENCODING_SECONDS = 30 * 60  # for a default backbone
_MOST_JOINED = 2
_NEARLY_AS_GOOD = 0.1


@dataclass(frozen=True)
class Machine:
    cores: float = field(default_factory=joblib.cpu_count)
    has_gpu: bool | None = None  # With None, this machine is asked, and only if the answer matters.


@dataclass(frozen=True)
class Inputs:
    """This is the data as one backbone reads it, or as several do that are joined."""

    data: DataConfig
    model: ModelConfig
    prepared: PreparedData
    target_ids: list[str]


Sample = Callable[[Inputs, str], Array]  # gives the frozen features of the first rows at a digest


def _uses_gpu(spec: Spec, machine: Machine) -> bool:
    if spec.resources.gpus_per_trial == 0:
        return False
    return bool(find_gpu()) if machine.has_gpu is None else machine.has_gpu


def default_backbones(spec: Spec, opened: OpenedDomains, machine: Machine) -> Sequence[str]:
    """Return the best list whose features take at most half an hour, and half of the time budget."""
    model, joining = spec.model, kind_of_data(opened).joining
    is_decided = model.factory or model.image_size or model.last_blocks
    is_refused = False in (model.frozen, model.pretrained)
    if is_decided or is_refused or not joining or not joining.usual_backbones(opened, math.inf):
        return ()
    budget = spec.search.time_budget
    allowed = min(_MOST_ENCODING_SECONDS, seconds(budget) / 2 if budget else math.inf)
    count = sum(len(samples.ids) for samples in opened.values())
    affordable = allowed * machine.cores * _CORE_OPERATIONS_PER_SECOND / count
    if _uses_gpu(spec, machine):
        affordable = math.inf
    return next(iter(joining.usual_backbones(opened, affordable)), ())


def backbone_names(spec: Spec, opened: OpenedDomains, kept: Kept, machine: Machine) -> Sequence[str]:
    """Return the backbones to choose from. Without any, the kind of input names one."""
    kind = kind_of_data(opened)
    given, joining = kind.networks.listed(spec.model.backbone or ()), kind.joining
    if not kept.backbones:
        return given or default_backbones(spec, opened, machine)
    usual = joining.usual_backbones(opened, math.inf) if joining else ()
    known = {Path(name).name: name for name in given or (name for names in usual for name in names)}
    if not set(kept.backbones) <= set(known):
        return given  # It had another default, or this is a change that is refused later.
    if len(given) > len(kept.backbones):
        chosen = " and ".join(kept.backbones)
        logger.warning("The search goes on with %s. To rank the list again, give it a new name.", chosen)
    return [known[label] for label in kept.backbones]


def prepare_options(
    spec: Spec, opened: OpenedDomains, store: ArrayStore, kept: Kept, machine: Machine
) -> list[Inputs]:
    """Prepare the data for each backbone. A default that cannot be downloaded is left out."""

    def prepare(choices: ModelChoices) -> Inputs:
        model = choose_model(choices, opened, opened.data)
        admit(model, spec.model.factory)
        prepared, model, target_ids = prepare_data(opened, opened.data, model, store)
        if "augmentation" not in spec.search.space:
            model = without_harm(model, prepared.domains.labelled, store.open)
        return Inputs(opened.data, model, prepared, target_ids)

    kind, named = kind_of_data(opened), spec.model.backbone
    given = ModelChoices(**spec.model.choices(), kept=kept.architecture)
    if given.frozen is None and kind.networks.tunes_on_gpu:
        given = replace(given, frozen=not _uses_gpu(spec, machine) if kept.frozen is None else kept.frozen)
    choices = given
    if (
        not named
        and kept.backbones
        and kept.backbones[0] in (*kind.networks.backbones, kind.networks.fallback)
    ):
        return [prepare(replace(given, backbone=kept.backbones[0]))]
    names = backbone_names(spec, opened, kept, machine)
    is_listed = len(names) > 1 or kept.is_listed
    if given.frozen is None and (is_listed or not named):
        choices = replace(choices, frozen=not given.last_blocks)
    if is_listed:
        choices = _for_a_list(choices, named or (), kind)
    options = []
    for name in names:
        try:
            options.append(prepare(replace(choices, backbone=name)))
        except Unavailable as error:
            if named or kept.backbones:
                raise
            logger.warning("The search goes without a default backbone. %s", error)
    try:
        return options or [prepare(given)]
    except Unavailable as error:
        if named or kept.backbones or not kind.networks.fallback:
            raise
        logger.warning(
            "The search goes on without pretrained weights, and so is far less accurate. %s", error
        )
        return [prepare(replace(given, backbone=kind.networks.fallback))]


def _for_a_list(given: ModelChoices, names: Sequence[str], kind: InputKind) -> ModelChoices:
    for name in names:
        if name in kind.networks.backbones:
            raise InputError(
                f"A list as model.backbone is ranked by pretrained features, and {name} has none. Leave "
                "it out, or give it a search of its own."
            )
    if not (kind.joining and given.frozen):
        return given
    size = given.image_size or min(map(kind.joining.image_size, names), default=None)
    return replace(given, image_size=size, is_part=True)


def choose(spec: Spec, options: Sequence[Inputs], store: ArrayStore, kept: Kept, sample: Sample) -> Inputs:
    """Return the best on a sample, joined to any that is nearly as good, with class names if they help."""
    if len(options) > 1 and not kept.backbones:
        options = _best(options, sample)
    chosen = _joined(options, store) if len(options) > 1 else options[0]
    reader = next((option for option in options if reads_names(option.model)), None)
    if not reader or not spec.model.class_names or spec.data.unknown_classes:
        return chosen
    if _names_help(reader, store, sample) if kept.uses_names is None else kept.uses_names:
        return replace(chosen, prepared=with_names(chosen.prepared, chosen.model, store))
    return chosen


def _best(options: Sequence[Inputs], sample: Sample) -> list[Inputs]:
    scores = []
    for option in options:
        source, target = option.prepared.domains.source, option.prepared.domains.target
        assert source is not None and target is not None
        ours, theirs = (option.model.trained_part(sample(option, x.digest)) for x in (source, target))
        scores.append(source.task.selector.transferability(ours, source.labels[: len(ours)], theirs))
    order = sorted(range(len(options)), key=lambda n: -scores[n])
    most = _MOST_JOINED if options[0].model.offset is not None else 1
    best = [options[n] for n in sorted(order[:most]) if scores[n] >= max(scores) - _NEARLY_AS_GOOD]
    logger.info(
        "On a sample, the backbones score: %s. The search keeps %s.",
        ", ".join(f"{options[n].model.label} {scores[n]:.2f}" for n in order),
        " and ".join(option.model.label for option in best),
    )
    return best


def _joined(options: Sequence[Inputs], store: ArrayStore) -> Inputs:
    parts = {option.model.label: option.prepared.weights_of(option.model) for option in options}
    prepared = replace(options[0].prepared, backbone_weights=joined_weights(parts, store), part_weights=parts)
    return replace(options[0], model=ModelConfig.joining([x.model for x in options]), prepared=prepared)


def _names_help(reader: Inputs, store: ArrayStore, sample: Sample) -> bool:
    try:
        names = with_names(reader.prepared, reader.model, store).names
    except InputError as error:
        logger.warning("The classes' names are not used. %s", error)
        return False
    source = reader.prepared.domains.source
    if names is None or source is None:
        return False
    features = sample(reader, source.digest)
    if NamePrior.fit(names, features, source.labels[: len(features)]):
        return True
    logger.warning("The classes' names do not tell the source's classes apart, so they are not used.")
    return False
