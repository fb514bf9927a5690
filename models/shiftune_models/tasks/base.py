"""What a task owns: labels, the head and its loss, metrics, agreement and a prediction's columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.decision import Decision
from shiftune_models.errors import InputError
from shiftune_models.tasks.strata import balanced_mean, is_imbalanced, neighbour_agreement

if TYPE_CHECKING:  # reading a search's results must not load these
    from onnx import GraphProto
    from torch import Tensor

    from shiftune_models.io.onnx_nodes import Nodes


@dataclass(frozen=True)
class Inference:
    probabilities: Array  # a row a sample: the head's outputs, which only the task can read
    features: Array


@dataclass(frozen=True)
class TypedLabels:
    """As the user gave them."""

    texts: Sequence[str]
    path: Path
    form: str = "names"  # of folders; an array's `integers` or `floats`; a list's `cells`; or a `table`'s
    decimals: Sequence[str] = ()  # the mark of each one's file
    rows: Sequence[int] = ()  # of a sheet, for messages

    @classmethod
    def joined(cls, parts: Sequence["TypedLabels"], path: Path) -> "TypedLabels":
        decimals = [x for part in parts for x in part.decimals or "." * len(part.texts)]
        return cls([text for part in parts for text in part.texts], path, parts[0].form, decimals)


class Task(ABC):
    """Each is a frozen dataclass that is fitted to the labelled data. Its fields are stored with a model,
    beside the keys `version`, `model`, `config` and those of `SearchData`, so they need other names.
    """

    name: ClassVar[str]
    metric: ClassVar[str] = "accuracy"  # what `accuracy` measures
    metrics: ClassVar[tuple[str, ...]] = ()  # that a search can serve
    has_classes: ClassVar[bool] = True  # otherwise its `probabilities` are a value and half an interval
    label_free_scores: ClassVar[Mapping[str, Callable[[Inference], float]]] = {}  # each is a validator

    @classmethod
    def claims(cls, typed: TypedLabels, surely: bool) -> bool:
        """Whether these labels are its own, and no classes: most likely, or else `surely`."""
        return False

    @classmethod
    @abstractmethod
    def fit(cls, typed: TypedLabels, role: str) -> Self: ...

    @abstractmethod
    def encode(self, typed: TypedLabels, for_training: bool = False) -> Array:
        """Labels in the form that `loss` and `credit` take."""

    @property
    @abstractmethod
    def strata(self) -> tuple[str, ...]:
        """Their names."""

    @abstractmethod
    def stratify(self, labels: Array) -> Array:
        """The stratum of each label, or of each prediction."""

    @property
    @abstractmethod
    def width(self) -> int:
        """Of the head."""

    @abstractmethod
    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor": ...

    @abstractmethod
    def activate(self, logits: "Tensor") -> "Tensor":
        """The `probabilities`."""

    @abstractmethod
    def activate_onnx(self, nodes: "Nodes", logits: str) -> str: ...

    @abstractmethod
    def chance_loss(self, labels: Array, balanced: bool, weights: Array | None = None) -> float:
        """Of a guess that ignores the input, on natural or `balanced` batches. A dead run stays there."""

    @abstractmethod
    def predict(self, probabilities: Array) -> Array: ...

    @abstractmethod
    def credit(self, predictions: Array, labels: Array) -> Array:
        """For each sample: 1 if it is right, and less if not. Accuracy is the mean of this."""

    @abstractmethod
    def log_losses(self, probabilities: Array, labels: Array) -> Array:
        """One a sample."""

    @abstractmethod
    def certainty(self, probabilities: Array) -> Array: ...

    @abstractmethod
    def columns(self, probabilities: Array) -> dict[str, Array]:
        """Of a table of predictions, after `id`."""

    @abstractmethod
    def measure(
        self, probabilities: Array, labels: Array, typed: Sequence[str] = (), weights: Array | None = None
    ) -> dict[str, Any]:
        """What `evaluate` reports. `typed` has the labels as the user gave them."""

    @abstractmethod
    def score(self, metric: str, probabilities: Array, labels: Array, weights: Array | None = None) -> float:
        """By one of its `metrics`: 1 at best."""

    @abstractmethod
    def read_label(self, typed: str, where: str, decimal: str = ".") -> Any:
        """One label that the model has to know, encoded."""

    @abstractmethod
    def write_label(self, label: Any) -> str:
        """As `read_label` takes it."""

    @property
    def unit(self) -> float:
        """One of an encoded label's units, in the user's."""
        return 1.0

    @property
    def zero(self) -> float | None:
        """Return the encoded label from which `link: log` counts amounts, if no label lies below it."""
        return None

    def origin(self, labels: Array) -> float | None:
        """Return the encoded 0, if these labels may be amounts that grow by factors."""
        return None

    @staticmethod
    def find_floor(labelled: Iterable[TypedLabels], stated: float | str) -> float | None:
        """Return data.label_floor, from a number, `auto` or `none`. The first labels are those to fit."""
        if not isinstance(stated, str):
            raise InputError("Classes have no floor. Leave out data.label_floor, or set `task: regression`.")
        return 0.0

    def with_floor(self, floor: float | None) -> Self:
        """Return the task with this floor, in the user's units, if its labels can have one."""
        return self

    def is_skewed(self, shares: Array) -> bool:
        """Whether rare strata have to be given more weight."""
        return self.has_classes and is_imbalanced(shares)

    def with_unknown(self) -> Self:
        """With an answer for samples that are like none of the source's."""
        raise InputError(f"There are no classes in {self.name}. Leave out data.unknown_classes.")

    def deciding(self, rule: Decision | None) -> Self:
        """The same task, whose predictions follow that rule."""
        return self

    def fit_decision(
        self, rule: Decision, target: Array, known: tuple[Array, Array] | None, weights: Array | None = None
    ) -> Decision:
        """From the probabilities of a sample of the target, and those of `known` ones with their labels
        and `weights`.
        """
        raise NotImplementedError

    def carry_decision(self, rule: Decision, target: Array) -> Decision:
        """Another model's rule, for the one that gives these probabilities on the same target."""
        raise NotImplementedError

    def guess_labels(self, source: Array, labels: Array, target: Array) -> tuple[Array, Array]:
        """After `with_unknown`: some of the target's rows and their labels, from descriptors of both."""
        raise NotImplementedError

    def describe(self, labels: Array) -> str:
        return ""

    @abstractmethod
    def guesses(self, probabilities: Array) -> list[str]:
        """One sample's likeliest answers, for the report."""

    def fit_temperature(self, probabilities: Array, labels: Array, weights: Array) -> float:
        """The number that calibrates a model, where the task has one."""
        return 1.0

    def temperature_for(self, probabilities: Array, accuracy: float) -> float:
        """The one at which these outputs expect that accuracy."""
        return 1.0

    def tempered(self, probabilities: Array, temperature: float) -> Array:
        return probabilities

    def tempered_onnx(self, nodes: "Nodes", probabilities: str, temperature: float) -> str:
        return probabilities

    def expected_credit(self, predictions: Array, probabilities: Array) -> Array | None:
        """Of each prediction, if these outputs were the truth's. None where the task cannot say."""
        return None

    def add_onnx_outputs(self, graph: "GraphProto") -> None:
        """Beside `probabilities`."""
        return

    def accuracy(
        self, predictions: Array, labels: Array, balanced: bool = False, weights: Array | None = None
    ) -> float:
        credit = self.credit(predictions, labels)
        if balanced:
            return balanced_mean(credit, self.stratify(labels), weights)
        return float(np.average(credit, weights=weights))

    def shares(self, labels: Array, weights: Array | None = None) -> Array:
        """Of each stratum, among labels or predictions."""
        totals = np.bincount(self.stratify(labels), weights, len(self.strata))
        return totals / totals.sum()

    def agreement(self, predictions: Array, neighbours: Array) -> float:
        """Of each prediction with its neighbours': 1 at most, and 0 by chance."""
        return neighbour_agreement(self.stratify(predictions), neighbours)

    def to_dict(self) -> dict[str, Any]:
        """Without a rule, which is the config's."""
        return {"task": self.name} | {key: value for key, value in vars(self).items() if key != "rule"}
