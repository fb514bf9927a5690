"""The kinds of input, by name. Each has a folder here, and no code outside it asks which kind it has."""

from dataclasses import replace

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Opened, leading_role
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import InputKind, centred_directions
from shiftune_models.registry import Registry

# Later kinds are asked first whether some data is theirs. Most import torch, which a table's model can spare.
KINDS = Registry[InputKind](
    "kind",
    vectors=f"{__name__}.vectors.kind:VECTORS",
    tables=f"{__name__}.tables.kind:TABLES",
    images=f"{__name__}.images.kind:IMAGES",
    series=f"{__name__}.series.kind:SERIES",
    text=f"{__name__}.text.kind:TEXT",
    scenes=f"{__name__}.scenes.kind:SCENES",
    tensors=f"{__name__}.tensors.kind:TENSORS",
)


def kind_of(model: ModelConfig) -> InputKind:
    if not model.kind:
        raise InputError(f"No kind of input has the model.input_shape {list(model.input_shape)}. Correct it.")
    return KINDS.find(model.kind)


def kind_of_data(opened: Opened) -> InputKind:
    return KINDS[opened[leading_role(opened)].kind]


def trained_kind(model: ModelConfig) -> InputKind:
    """Return the kind that the trained part reads. Most frozen backbones give it vectors."""
    kind = kind_of(model)
    return KINDS["vectors"] if model.frozen and not kind.networks.on_features else kind


def fit_encoding(model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
    """Return the model with what its encoding measures on this data."""
    fitted = kind_of_data(opened).encoding.fit(model, opened, data)
    # A model that was written by hand passes for one of vectors until it has been given a table's columns.
    return replace(fitted, kind="") if fitted.kind == "vectors" else fitted


def reads_columns(model: ModelConfig) -> bool:
    """Return whether the trained part reads the user's own measurements, and no features of them."""
    return kind_of(model).views.are_measurements and not model.frozen


def reads_names(model: ModelConfig) -> bool:
    """Return whether the backbone can read the names of classes."""
    names = kind_of(model).class_names
    return names is not None and names.reads_names(model)


def find_descriptors(model: ModelConfig, source: Array, target: Array) -> tuple[Array, Array]:
    """Return the descriptors of samples, or of their features where the backbone is pretrained or frozen."""
    # Of a pretrained network's features, and of the counts of words, only the direction means something.
    are_directions = model.pretrained or (model.frozen and (model.network.tokenizes or model.network.levels))
    describe = centred_directions if are_directions else trained_kind(model).views.descriptors
    return describe(model.trained_part(source), model.trained_part(target))
