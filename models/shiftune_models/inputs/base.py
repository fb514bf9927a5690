"""What a kind of input owns: reading, encoding, networks, augmentation, neighbours, ONNX and display."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from torch import Tensor, nn

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.configuration.settings import Start
from shiftune_models.data.gauges import Gauge, Gauges
from shiftune_models.data.samples import Opened, Samples, leading_role
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.io.sheets import Sheet
from shiftune_models.nets.backbone import FINE_TUNING, NORMED, Backbone
from shiftune_models.nets.extractor import Extractor
from shiftune_models.nets.factory import OwnNetwork, build_own
from shiftune_models.nets.pretrained import Encoder, FrozenBody
from shiftune_models.tasks.base import Task

if TYPE_CHECKING:  # a served model does without
    from onnx import ModelProto

Container = Path | Sheet | ArrayFile  # what a place holds, before a kind claims it
SpecKeys = dict[str, tuple[Any, str]]  # for `init` to write, each with its value and a comment


def with_keys(data: DataConfig, keys: SpecKeys) -> DataConfig:
    values: dict[str, Any] = {key: value for key, (value, _) in keys.items()}
    return replace(data, **values)


@dataclass(frozen=True)
class ModelChoices:
    """The `model` section of a spec."""

    backbone: str | None = None
    pretrained: bool | None = None
    frozen: bool | None = None
    teachers: Sequence[str] = ()
    image_size: int | None = None
    factory: str | None = None
    args: Mapping[str, Any] = field(default_factory=dict)
    weights: str | None = None
    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    last_blocks: int = 0
    predates_checks: bool = False  # in no spec: true for a search that began before backbones were checked
    architecture: Mapping[str, Any] = field(default_factory=dict)  # in no spec: what a search began with
    is_part: bool = False  # in no spec: its features may be joined with those of the others in its list


class InputKind(ABC):
    name: ClassVar[str]
    formats: ClassVar[str]  # what to give, for messages
    backbones: ClassVar[Mapping[str, Backbone]]  # those that are built in, the default first
    augmentations: ClassVar[Mapping[str, Callable[[Tensor], Tensor]]] = {}
    milder: ClassVar[Mapping[str, str]] = {}  # what replaces a harmful augmentation, other than `none`
    is_heavy: ClassVar[bool] = False  # its networks are large enough to gain from bf16, and to want a GPU
    is_flat: ClassVar[bool] = False  # simple learners read it, and its models are small enough to mix
    has_feature_maps: ClassVar[bool] = False  # for a teacher to teach
    has_thumbnails: ClassVar[bool] = False  # `as_image` shows a person what the sample is
    joins: ClassVar[bool] = False  # frozen backbones can read the same encoded sample, side by side
    reads_pages: ClassVar[bool] = False  # `predict` may take its sheets a page at a time
    prefers_frozen: ClassVar[bool] = False  # a pretrained backbone is fine-tuned only if the spec says so
    holds_causes: ClassVar[bool] = False  # a shift in it is mostly real, and not one of appearance

    @abstractmethod
    def owns(self, model: ModelConfig) -> bool: ...

    @abstractmethod
    def read(self, found: Container, data: DataConfig) -> Samples | None:
        """None if it is another kind's."""

    @abstractmethod
    def contents(self, shape: Shape) -> str:
        """In words. Data suits a model if the words for both are the same."""

    def describe(self, samples: Samples, model: ModelConfig) -> str:
        return self.contents(samples.natural_shape())

    def takes_over(self, opened: Opened, data: DataConfig) -> SpecKeys:
        """The keys of a spec's `data` with which it reads what another kind has claimed, if it should."""
        return {}

    def guess_keys(self, opened: Opened, data: DataConfig, drafting: bool) -> SpecKeys:
        """Those of a spec's `data` that this data needs. A draft is read first, so it may guess more."""
        return {}

    def review(self, pages: Iterable[Samples], model: ModelConfig) -> Iterator[Samples]:
        """Passes one input's pages on, and names whatever in them is unlike the training data."""
        return iter(pages)

    def size_keys(self, model: ModelConfig) -> SpecKeys:
        """Those of a spec's `model` that give a factory's network this shape."""
        return {}

    def linked_files(self, path: Path, data: DataConfig) -> list[Path]:
        """The files that this one names, as it writes them. They have to travel with it."""
        return []

    def save_sample(self, sample: Any, stem: Path) -> str | None:
        """The name of its file, if it is of this kind and no array can hold it."""
        return None

    def from_memory(self, given: Any, data: DataConfig) -> Any:
        """As a data frame or an array, or a pair of one and labels, if only this kind knows what it is."""
        return given

    def from_request(self, given: Any, config: Config) -> Any:
        """Data in memory, from whichever form JSON, CSV or Python gave a served model."""
        return pd.DataFrame(given).to_numpy() if isinstance(given, dict | pd.DataFrame) else given

    def covering_rows(self, table: Any, config: Config) -> tuple[Samples, Array] | None:
        """If a sample spans several rows, return samples that cover them all, and the one for each row."""
        return None

    def example_request(self, config: Config) -> Any:
        """One made-up sample, from nothing but what the model itself holds."""
        return np.zeros((1, *config.model.input_shape), np.float32)

    def default_backbone(self, opened: Opened) -> str:
        return next(iter(self.backbones))

    def usual_backbones(self, opened: Opened, affordable: float) -> list[Sequence[str]]:
        """Lists of frozen ones that beat the default, the best first, within so many operations a sample."""
        return []

    def as_part(self, model: ModelConfig) -> ModelConfig:
        """Encoding samples as every other backbone of a list does."""
        return replace(model, offset=0)

    def name_vectors(self, model: ModelConfig, names: Sequence[str]) -> Array:
        """For a backbone that `reads_names`: the direction that each class's name has among its features."""
        raise NotImplementedError

    def reads_names(self, model: ModelConfig) -> bool:
        return False

    def architecture(self, name: str, predates_checks: bool = False) -> dict[str, Any]:
        """Of a backbone that a library has."""
        raise unknown_name(f"backbone for {self.name}:", name, self.backbones)

    def settle(self, model: ModelConfig) -> ModelConfig:
        """With what its backbone leaves no choice in."""
        return model

    def input_shape(self, model: ModelConfig, given: ModelChoices, opened: Opened) -> Shape:
        return opened[leading_role(opened)].natural_shape()

    def fit_encoding(self, model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
        """With whatever `Samples.chunks` needs to know of the training data."""
        return model

    def check_encoded(self, arrays: Mapping[str, Array]) -> None:
        """A chance to warn of domains that do not go together."""
        return

    def harm_test(self, samples: Array, strata: Array) -> Callable[[str], bool]:
        """Says whether an augmentation erases what tells these encoded samples' strata apart."""
        return lambda name: False

    def fetch(self, model: ModelConfig) -> tuple[ModelConfig, bytes]:
        """For a backbone that is not built in: its whole architecture, and its starting weights."""
        if not model.factory:
            raise unknown_name(f"backbone for {self.name}:", model.backbone, self.backbones)
        return build_own(model, "Give it that shape.")

    def body(self, model: ModelConfig) -> nn.Module:
        """That backbone, from its stored architecture."""
        return OwnNetwork(model.architecture)

    def encoder(self, model: ModelConfig, weights: bytes) -> Encoder:
        """For a model that `has_encoder`, or is to be described by its pretrained backbone."""
        return FrozenBody(model, weights, self.body)

    def extractor(self, model: ModelConfig) -> Extractor | None:
        """What makes vectors of its samples for the simple learners, if they are none."""
        return None

    def starts(self, model: ModelConfig, task: Task) -> Sequence[Start] | None:
        """The simple learners to start from, where it has no portfolio. None gives the usual ones."""
        return None

    def fine_tuning(self, model: ModelConfig, build: Callable[[Shape, Recipe], nn.Module]) -> Backbone:
        """How to train that backbone."""
        usual = next(iter(self.backbones.values()))
        slower = FINE_TUNING if model.pretrained else {}
        return replace(usual, build=build, recipe={**usual.recipe, **NORMED, **slower})

    def built_in(self, model: ModelConfig) -> Backbone:
        return self.backbones[model.backbone]

    def teacher(self, name: str, student: ModelConfig) -> ModelConfig:
        """A library's network, to teach this student."""
        raise InputError(f"A teacher teaches spatial feature maps, and {self.name} have none.")

    @abstractmethod
    def autoencoder(self, shape: Shape, width: int) -> tuple[nn.Module, nn.Module, nn.Module]:
        """DSN's two private encoders, and its decoder."""

    @abstractmethod
    def descriptors(self, source: Array, target: Array) -> tuple[Array, Array]:
        """A vector for each encoded sample, in which near means alike."""

    @abstractmethod
    def as_image(self, sample: Array) -> Array:
        """As (channels, height, width), on any scale."""

    def named_inputs(self, model: ModelConfig) -> dict[str, slice]:
        """The parts of an encoded sample that the user could leave out."""
        return {}

    def gauges(self, model: ModelConfig, samples: Array) -> Gauges:
        """What drift is looked for in. No training has a hand in them, so new samples compare fairly."""
        flat = samples.reshape(len(samples), -1)
        return {Gauge(str(n), is_column=True): flat[:, n : n + 1] for n in range(flat.shape[1])}

    def onnx_inputs(
        self, exported: "ModelProto", model: ModelConfig, rows: int
    ) -> tuple[dict[str, Array], Array]:
        """Put the encoding before the graph's input. Gives made-up samples, both raw and encoded."""
        made_up = np.random.default_rng(0).random((rows, *model.input_shape), dtype=np.float32)
        return {self.name: made_up}, made_up

    def onnx_preprocessing(self, model: ModelConfig) -> dict[str, Any]:
        """What is left for the caller to do."""
        return {"kind": self.name, "shape": model.input_shape}


def centred_directions(source: Array, target: Array) -> tuple[Array, Array]:
    from sklearn.preprocessing import normalize  # slow to import

    centre = target.mean(axis=0)
    return normalize(source - centre), normalize(target - centre)
