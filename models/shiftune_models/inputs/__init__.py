"""The kinds of input, by name. Each has a folder here, and no code outside it asks which kind it has."""

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import InputKind, centred_directions
from shiftune_models.inputs.images.kind import Images
from shiftune_models.inputs.series.kind import Series
from shiftune_models.inputs.tables.kind import Tables
from shiftune_models.inputs.text.kind import Text
from shiftune_models.inputs.vectors.kind import Vectors
from shiftune_models.registry import Registry

KINDS = Registry[InputKind](
    "kind", Vectors(), Tables(), Images(), Series(), Text()
)  # later ones are asked first


def kind_of(model: ModelConfig) -> InputKind:
    for kind in reversed(KINDS.values()):
        if kind.owns(model):
            return kind
    raise InputError(f"No kind of input has the model.input_shape {list(model.input_shape)}. Correct it.")


def trained_kind(model: ModelConfig) -> InputKind:
    """What the part that trains reads."""
    return KINDS[Vectors.name] if model.frozen else kind_of(model)


def reads_columns(model: ModelConfig) -> bool:
    """What trains reads the user's own measurements, and no features of them."""
    return kind_of(model).holds_causes and not model.frozen


def find_descriptors(model: ModelConfig, source: Array, target: Array) -> tuple[Array, Array]:
    """Of samples, or of their features where the backbone is pretrained or frozen."""
    is_features = model.pretrained or (model.frozen and kind_of(model).prefers_frozen)
    describe = centred_directions if is_features else trained_kind(model).descriptors
    return describe(model.trained_part(source), model.trained_part(target))
