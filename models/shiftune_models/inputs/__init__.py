"""The kinds of input, by name. Each has a folder here, and no code outside it asks which kind it has."""

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import ModelConfig
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import InputKind, centred_directions
from shiftune_models.inputs.images.kind import Images
from shiftune_models.inputs.tables.kind import Tables
from shiftune_models.inputs.vectors.kind import Vectors
from shiftune_models.registry import Registry

KINDS = Registry[InputKind]("kind", Vectors(), Tables(), Images())  # later ones are asked first


def kind_of(model: ModelConfig) -> InputKind:
    for kind in reversed(KINDS.values()):
        if kind.owns(model):
            return kind
    raise InputError(f"No kind of input has the model.input_shape {list(model.input_shape)}. Correct it.")


def trained_kind(model: ModelConfig) -> InputKind:
    """What the part that trains reads."""
    return KINDS[Vectors.name] if model.frozen else kind_of(model)


def find_descriptors(model: ModelConfig, source: Array, target: Array) -> tuple[Array, Array]:
    """Of samples, or of their features where the backbone is pretrained or frozen."""
    return (centred_directions if model.pretrained else trained_kind(model).descriptors)(source, target)
