"""The interface of a kind of input: a few parts that every kind has, and what only some kinds can do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.configuration.model import Architecture, ModelConfig
from shiftune_models.configuration.settings import Start
from shiftune_models.data.indicators import Indicator, Indicators
from shiftune_models.data.samples import Opened, Samples, leading_role
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.io.sheets import Sheet
from shiftune_models.nets.backbone import FINE_TUNING, NORMED, Backbone, Build
from shiftune_models.nets.extractor import Extractor
from shiftune_models.tasks.base import Task

if TYPE_CHECKING:  # A table's model predicts without these.
    from onnx import ModelProto
    from torch import Tensor, nn

    from shiftune_models.nets.pretrained import Encoder

Container = Path | Sheet | ArrayFile  # what a path holds, before a kind claims it
SpecKeys = dict[str, tuple[Any, str]]  # for `init` to write, each with its value and a comment


def with_keys(data: DataConfig, keys: SpecKeys) -> DataConfig:
    values: dict[str, Any] = {key: value for key, (value, _) in keys.items()}
    return replace(data, **values)


@dataclass(frozen=True)
class ModelChoices:
    """The `model` section of a spec. The last two fields come from the search, and are in no spec."""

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
    kept: Mapping[str, bool] = field(default_factory=dict)  # See `Library.kept`.
    is_part: bool = False  # its features may be joined with those of the other backbones in its list


class Reader(ABC):
    """A reader finds a kind's samples in files."""

    formats: str  # Error messages list the accepted formats in these words.
    reads_pages = False  # `predict` may take its sheets a page at a time

    @abstractmethod
    def read(self, found: Container, data: DataConfig) -> Samples | None:
        """Return the samples, or None if they are another kind's."""

    @abstractmethod
    def contents(self, shape: Shape) -> str:
        """Name samples of this shape. Data suits a model if the words for both are the same."""

    def describe(self, samples: Samples, model: ModelConfig) -> str:
        return self.contents(samples.natural_shape())

    def task_keys(self, found: Container, data: DataConfig) -> SpecKeys:
        """Return the task, if the files of labelled data show it before they are opened."""
        return {}

    def takes_over(self, opened: Opened, data: DataConfig) -> SpecKeys:
        """Return the keys of `data` with which to read what another kind has claimed, if this kind should."""
        return {}

    def guess_keys(self, opened: Opened, data: DataConfig, drafting: bool) -> SpecKeys:
        """Return the keys that `data` lacks. Guess more if `drafting` a spec for the user to check."""
        return {}

    def review(self, pages: Iterable[Samples], model: ModelConfig) -> Iterator[Samples]:
        """Pass one input's pages on, and name whatever in them is unlike the training data."""
        return iter(pages)

    def label_files(self, path: Path, data: DataConfig) -> list[Path]:
        """Return the files that hold a place's labels, if it keeps them apart from its samples."""
        return []

    def sample_files(self, folder: Path, data: DataConfig) -> list[Path] | None:
        """Return the files of a folder's samples, if it may hold labels that a target must leave behind."""
        return None


class Encoding:
    """An encoding decides how samples become the arrays that a network reads."""

    def input_shape(self, model: ModelConfig, given: ModelChoices, opened: Opened) -> Shape:
        return opened[leading_role(opened)].natural_shape()

    def fit(self, model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
        """Return the model with whatever `Samples.chunks` needs to know of the training data."""
        return model

    def size_keys(self, model: ModelConfig) -> SpecKeys:
        """Return the keys of a spec's `model` that give a factory's network this shape."""
        return {}

    def check_encoded(self, arrays: Mapping[str, Array]) -> None:
        """Warn of encoded domains that do not go together."""

    def named_inputs(self, model: ModelConfig) -> dict[str, slice]:
        """Return the parts of an encoded sample that the user could leave out."""
        return {}

    def onnx_inputs(
        self, exported: "ModelProto", model: ModelConfig, rows: int
    ) -> tuple[dict[str, Array], Array]:
        """Put the encoding before the graph's input, and return made-up samples, both raw and encoded."""
        made_up = np.random.default_rng(0).random((rows, *model.input_shape), dtype=np.float32)
        return {model.kind: made_up}, made_up

    def onnx_preprocessing(self, model: ModelConfig) -> dict[str, Any]:
        """Describe what is left for the caller of the graph to do."""
        return {"kind": model.kind, "shape": model.input_shape}


class Networks:
    """This part offers the networks, and the simple learners such as trees, that read encoded samples."""

    backbones: ClassVar[Mapping[str, Backbone]] = {}  # those that are built in, the default first
    gains_from_gpu = False  # If so its networks are large, and gain from bf16 too.
    suits_simple_learners = False  # If so, its models are also small enough for an ensemble.
    shape_cure = "Give it that shape."  # This advice ends the error if a factory's network fails.
    tunes_on_gpu = False  # With a GPU, the backbone is fine-tuned unless the spec says otherwise.
    fallback: str | None = None  # This backbone stands in for a default that cannot be downloaded.
    on_features: Backbone | None = None  # It trains on a frozen backbone's features, if they are no vectors.
    student: ClassVar[Start] = "discriminant", {"view": "rebalanced"}  # An ensemble's members teach it.
    # A refit gives this share to a network that goes on to learn the labels. With 0, it corrects outputs.
    refit_share = 0.0

    def default_backbone(self, opened: Opened) -> str:
        return next(iter(self.backbones))

    def learner(self, model: ModelConfig) -> str:
        """Name the learner that runs the methods that train a network."""
        return "gradient"

    def listed(self, names: Sequence[str]) -> Sequence[str]:
        """Return the backbones to choose from, given those that a spec lists."""
        return names

    def settle(self, model: ModelConfig) -> ModelConfig:
        """Return a new model with the settings that its backbone dictates, or refuse it."""
        return model

    def built_in(self, model: ModelConfig) -> Backbone:
        return self.backbones[model.backbone]

    def fine_tuning(self, model: ModelConfig, build: Build) -> Backbone:
        """Say how to train a library's or a factory's network."""
        usual = next(iter(self.backbones.values()))
        slower = FINE_TUNING if model.pretrained else {}
        return replace(usual, build=build, recipe={**usual.recipe, **NORMED, **slower})

    def autoencoder(self, shape: Shape, width: int) -> "tuple[nn.Module, nn.Module, nn.Module]":
        """Return DSN's two private encoders, and its decoder."""
        from shiftune_models.nets.dense import dense_autoencoder

        return dense_autoencoder(shape, width)

    def extractor(self, model: ModelConfig) -> Extractor | None:
        """Return what makes vectors for the simple learners, if the samples are not vectors already."""
        return None

    def starts(self, model: ModelConfig, task: Task) -> Sequence[Start] | None:
        """Return the simple learners to try first where no stored list suits, or None for the usual ones."""
        return None


class Views:
    """Views show encoded samples to what compares them, and to people. By default a sample is a vector."""

    # The label depends on the values themselves, so a shift in them is real and not one of appearance.
    are_measurements = False

    def descriptors(self, source: Array, target: Array) -> tuple[Array, Array]:
        """Return a vector for each sample, such that near vectors belong to similar samples."""
        from sklearn.preprocessing import StandardScaler  # slow to import

        ours, theirs = (samples.reshape(len(samples), -1) for samples in (source, target))
        scaler = StandardScaler().fit(theirs)  # columns may be in any unit
        return scaler.transform(ours), scaler.transform(theirs)

    def drift_indicators(self, model: ModelConfig, samples: Array) -> Indicators:
        """Return the values to test for drift. No model is fitted to them, so new samples compare fairly."""
        flat = samples.reshape(len(samples), -1)
        return {Indicator(str(n), is_column=True): flat[:, n : n + 1] for n in range(flat.shape[1])}

    def column_places(self, model: ModelConfig) -> dict[str, slice]:
        """Return where each column or channel lies along an encoded sample, named as its indicator is."""
        return {}

    def as_image(self, sample: Array) -> Array:
        """Return a picture of shape (channels, height, width), on any scale."""
        side = math.ceil(sample.size**0.5)
        return np.pad(sample.ravel(), (0, side**2 - sample.size), "maximum").reshape(1, side, side)


class Memory:
    """This part takes samples that a Python program holds, or that a served model is sent."""

    unsaved: ClassVar[tuple[type, ...]] = ()  # To be predicted, data of these types need not be saved first.

    def from_memory(self, given: Any, data: DataConfig) -> Any:
        """Turn what only this kind knows into a data frame or an array, or a pair of one and labels."""
        return given

    def save(self, given: Any, role: str, folder: Path, data: DataConfig | None) -> str | None:
        """Save all of it in a way of the kind's own, and return the name to open. `data` is a model's."""
        return None

    def save_sample(self, sample: Any, stem: Path) -> str | None:
        """Save a sample of this kind that no array can hold, and return the name of its file."""
        return None

    def from_request(self, given: Any, config: Config) -> Any:
        """Return data in memory, from whichever form JSON, CSV or Python gave a served model."""
        return pd.DataFrame(given).to_numpy() if isinstance(given, dict | pd.DataFrame) else given

    def example_request(self, config: Config) -> Any:
        """Make up one sample, from nothing but what the model itself holds."""
        return np.zeros((1, *config.model.input_shape), np.float32)


@dataclass(frozen=True)
class Augmentations:
    transforms: Mapping[str, Callable[["Tensor"], "Tensor"]] = field(default_factory=dict)
    # A harmful transform is replaced by the one named here, or else by `none`.
    milder: Mapping[str, str] = field(default_factory=dict)
    # Given encoded samples and their strata, it returns a test: does this transform blur the strata together?
    harm_test: Callable[[Array, Array], Callable[[str], bool]] = lambda samples, strata: lambda name: False


class Library(ABC):
    """A library finds pretrained backbones by name."""

    # These flags of the architecture keep the values that a search began with, so that its trials compare.
    kept: tuple[str, ...] = ("checked",)
    freezes_by_default = False  # a backbone is fine-tuned only if the spec says so
    tunes_last_blocks = False

    @abstractmethod
    def describe(self, name: str, kept: Mapping[str, bool]) -> Architecture:
        """Return what is known of a backbone without its weights, with the `kept` flags set."""

    @abstractmethod
    def fetch(self, model: ModelConfig) -> tuple[ModelConfig, bytes]:
        """Return the model with its whole architecture, and its starting weights."""

    @abstractmethod
    def body(self, model: ModelConfig) -> "nn.Module":
        """Build the backbone from its stored architecture, without the hub."""

    def encoder(self, model: ModelConfig, weights: bytes) -> "Encoder":
        """Build the fixed part of the backbone."""
        from shiftune_models.nets.pretrained import FrozenBody

        return FrozenBody(model, weights, self.body)


class Joining(Protocol):
    """This part lets several frozen backbones read one sample, so that their features can be joined."""

    def usual_backbones(self, opened: Opened, affordable: float) -> list[Sequence[str]]:
        """Return the lists that beat the default within `affordable` operations a sample, the best first."""

    def image_size(self, name: str) -> int:
        """Return the size that this backbone was trained on."""

    def as_part(self, model: ModelConfig) -> ModelConfig:
        """Return the model so that it encodes samples as every other backbone of a list does."""


class ClassNames(Protocol):
    """This part embeds the names of classes with a backbone that has learnt from captions, such as CLIP."""

    def reads_names(self, model: ModelConfig) -> bool: ...

    def name_vectors(self, model: ModelConfig, names: Sequence[str]) -> Array:
        """Return the direction that each name has among the backbone's features."""


class Wording(Protocol):
    """This part takes encoded samples apart into words, each of which keeps the space after it."""

    def split(self, model: ModelConfig, samples: Array) -> list[list[str]]: ...

    def rewrite(self, model: ModelConfig, samples: Array, words: Sequence[Sequence[str]]) -> Array:
        """Return the samples with other words, and all else as it was."""


@dataclass(frozen=True)
class InputKind:
    """A kind of input is a modality, such as images or tables. A part that it cannot offer is None."""

    name: str
    reader: Reader
    encoding: Encoding
    networks: Networks
    views: Views
    memory: Memory = field(default_factory=Memory)
    augmentations: Augmentations = field(default_factory=Augmentations)
    library: Library | None = None
    joining: Joining | None = None
    class_names: ClassNames | None = None
    wording: Wording | None = None
    # Returns a library's network of this name, whose spatial feature maps are to teach this student.
    teacher: Callable[[str, ModelConfig], ModelConfig] | None = None
    # Returns a picture from which a person can tell what an encoded sample is.
    thumbnail: Callable[[Array], Array] | None = None
    # Returns the files that a file names, as it writes them. They have to travel with it.
    linked_files: Callable[[Path, DataConfig], list[Path]] = lambda path, data: []
    # Where a sample spans several rows of a table, returns samples that cover all rows, and for each row
    # the number of its sample.
    covering_rows: Callable[[Any, Config], tuple[Samples, Array] | None] | None = None


def centred_directions(source: Array, target: Array) -> tuple[Array, Array]:
    from sklearn.preprocessing import normalize  # slow to import

    centre = target.mean(axis=0)
    return normalize(source - centre), normalize(target - centre)
