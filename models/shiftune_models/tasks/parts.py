"""The parts that a task hands over, except for its selector and its estimates.

A head turns *logits* into *outputs*, such as class probabilities or a value with an interval. Outputs come
down to *predictions*, which have the form of encoded *labels*. All three are arrays with one entry a sample
on the first axis. Only the task knows the other axes, and outputs of unequal length are an array of objects.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.decision import Decision
from shiftune_models.configuration.settings import Start
from shiftune_models.errors import InputError
from shiftune_models.estimate import Estimate, show_number, title_of
from shiftune_models.tasks.budget import Budget
from shiftune_models.tasks.evidence import Inference, Overlap, TargetSample
from shiftune_models.tasks.intervals import bootstrap
from shiftune_models.tasks.overlays import DrawOverlay
from shiftune_models.tasks.strata import balanced_mean, or_ones

if TYPE_CHECKING:  # Reading a search's results must not load these.
    from onnx import GraphProto
    from torch import Tensor

    from shiftune_models.io.onnx_nodes import Nodes


@dataclass(frozen=True)
class TypedLabels:
    """Labels as the user gave them."""

    texts: Sequence[str]
    path: Path
    form: str = "names"  # of folders; an array's `integers` or `floats`; a list's `cells`; or a `table`'s
    decimals: Sequence[str] = ()  # the decimal mark of each label's file
    rows: Sequence[int] = ()  # of a sheet, for messages

    @classmethod
    def joined(cls, parts: Sequence["TypedLabels"], path: Path) -> "TypedLabels":
        decimals = [x for part in parts for x in part.decimals or "." * len(part.texts)]
        return cls([text for part in parts for text in part.texts], path, parts[0].form, decimals)


class LabelReading:
    """What those who read labels need to know, before the task is fitted to them."""

    has_missing_codes = False  # A number such as -9999 stands for a missing label.
    labels_window_end = False  # A window of a series takes its last row's label, and not the commonest.
    reason = ""  # Why `claims` took the labels, for the spec that `init` drafts.

    def cells(self, texts: list[str]) -> list[str]:
        """Return a column of labels, in which only a sample that nobody has labelled is empty."""
        return texts

    def claims(self, typed: TypedLabels, surely: bool) -> bool:
        """Return whether these labels are the task's own and no classes: most likely, or else `surely`."""
        return False

    def find_floor(self, labelled: Iterable[TypedLabels], stated: float | str) -> float | None:
        """Return data.label_floor, from a number, `auto` or `none`. The first labels are those to fit."""
        if not isinstance(stated, str):
            raise InputError("Classes have no floor. Leave out data.label_floor, or set `task: regression`.")
        return 0.0


class OpenSet(Protocol):
    """Labels with an answer for samples that are like none of the source's."""

    def guess_labels(self, source: Array, labels: Array, target: Array) -> tuple[Array, Array]:
        """Return some of the target's rows and their labels, from descriptors of both domains."""


class Amounts(Protocol):
    """Labels that may have a floor, and follow a trend."""

    @property
    def zero(self) -> float | None:
        """Return the encoded label from which `link: log` counts amounts, if no label lies below it."""

    def origin(self, labels: Array) -> float | None:
        """Return the encoded 0, if these labels may be amounts that grow by factors."""


class Labels(ABC):
    """How labels are encoded, and their strata: the groups whose shares splits and batches keep."""

    classes: tuple[str, ...] = ()  # their names, if the labels are made of classes
    stratum_word: ClassVar[str] = "group"

    @abstractmethod
    def encode(self, typed: TypedLabels, for_training: bool = False) -> Array:
        """Return the labels as the numbers that the loss and the metrics take."""

    @abstractmethod
    def write(self, label: Any) -> str:
        """Return one encoded label as text that `read` takes."""

    def read(self, text: str, where: str, decimal: str = ".") -> Any:
        """Return one label that the model has to know, encoded as plain numbers or as the task's object."""
        return self.encode(TypedLabels([text], Path(where), decimals=[decimal])).tolist()[0]

    def to_json(self, label: Any) -> Any:
        """Return one label as a value that JSON can hold. One that is an object is held as its text."""
        return self.write(label) if np.asarray(label).dtype == object else np.asarray(label).tolist()

    def from_json(self, value: Any) -> Any:
        return self.encode(TypedLabels([value], Path()))[0] if isinstance(value, str) else value

    def as_bytes(self, labels: Array) -> bytes:
        """Return their content, to be hashed. The bytes of an array of objects are only addresses."""
        return "\n".join(map(self.write, labels)).encode() if labels.dtype == object else labels.tobytes()

    @property
    def strata(self) -> tuple[str, ...]:
        """Return the names of the strata."""
        return ("all",)

    @property
    def titles(self) -> tuple[str, ...]:
        """Return names of the strata that hold for predictions and for the target's labels too."""
        return self.strata

    def stratify(self, labels: Array) -> Array:
        """Return the stratum of each label, or of each prediction."""
        return np.zeros(len(labels), int)

    def shares(self, labels: Array, weights: Array | None = None) -> Array:
        """Return each stratum's share of these labels or predictions."""
        totals = np.bincount(self.stratify(labels), weights, len(self.strata))
        return totals / totals.sum()

    def is_skewed(self, shares: Array) -> bool:
        """Return whether rare strata have to be given more weight."""
        return False

    def describe(self, labels: Array) -> str:
        """Return a sentence about these labels, for `init`."""
        return ""

    @property
    def open_set(self) -> OpenSet | None:
        return None


class Head(ABC):
    """The last layer of a model: its width, its loss and its activation."""

    width: int

    @abstractmethod
    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor": ...

    @abstractmethod
    def chance_loss(self, labels: Array, balanced: bool, weights: Array | None = None) -> float:
        """Return the loss of a guess that ignores the input, on natural or `balanced` batches."""

    @abstractmethod
    def activate(self, logits: "Tensor") -> "Tensor": ...

    @abstractmethod
    def activate_onnx(self, nodes: "Nodes", logits: str) -> str: ...

    def logits_of(self, scores: "Tensor", after_sigmoid: bool) -> "Tensor":
        """Return this head's logits, from what a user's own model gives for each sample."""
        return scores

    def infer(self, logits: "Tensor") -> Array:
        """Return the outputs. A head whose outputs are no plain tensor decodes them here."""
        return self.activate(logits).float().cpu().numpy()

    def infer_array(self, logits: Array) -> Array:
        """Return the same outputs. A head that overrides this spares its models the import of torch."""
        import torch

        return self.infer(torch.from_numpy(logits))

    @property
    def refitting(self) -> "Refitting | None":
        """Return how a few target labels correct its outputs, if they can."""
        return None


@dataclass(frozen=True)
class Histogram:
    values: Array
    limits: tuple[float, float] | None
    title: str
    note: str
    axis: str


Answers = Iterable[tuple[Sequence[str], Array]]  # the ids and the outputs of a few samples at a time


@dataclass(frozen=True)
class Numbering:
    """The numbers that an input's own files give its samples, by id, and its classes, by name."""

    samples: Mapping[str, int | str] = field(default_factory=dict)
    classes: Mapping[str, int | str] = field(default_factory=dict)


class OutputWriter(Protocol):
    """A writer puts outputs into a file or a folder, in the form that the task's field uses."""

    @property
    def example(self) -> str:
        """Return a name that suits the file or folder."""

    def check(self, path: Path) -> None:
        """Refuse a path unless it is free, or holds an earlier output of this kind and nothing else."""

    def write(self, path: Path, answers: Answers, numbering: Numbering) -> None:
        """Write to a scratch path, at which there is nothing yet."""


class OutputFormat(ABC):
    """How outputs are read, mixed, stored and shown. Arrays of objects need their own mean and storage."""

    @abstractmethod
    def predict(self, outputs: Array) -> Array: ...

    @abstractmethod
    def certainty(self, outputs: Array) -> Array:
        """Return a number for each sample, which is higher where the model is surer."""

    @abstractmethod
    def columns(self, outputs: Array) -> dict[str, Array]:
        """Return the columns of a table of predictions, after `id`. The first one is the answer."""

    def whole_columns(self, outputs: Array) -> dict[str, Array]:
        """Return them as `Predictor.predict` and a served model do, with whatever `columns` only sums up."""
        return self.columns(outputs)

    @property
    def writer(self) -> OutputWriter | None:
        """Return what writes the outputs, unless they are written as a table of `columns`."""
        return None

    @property
    def overlay(self) -> DrawOverlay | None:
        """Return what draws a prediction over its picture, if it has a place there."""
        return None

    def guesses(self, outputs: Array, row: int) -> list[str]:
        """Return a few lines about one sample, for the report."""
        shown = {name: column[0] for name, column in self.columns(outputs[[row]]).items()}
        return [f"{name}: {x if isinstance(x, str) else show_number(x)}" for name, x in shown.items()]

    def histogram(self, outputs: Array) -> Histogram:
        return Histogram(self.certainty(outputs), None, "Its certainty", "How sure it is.", "certainty")

    def average(self, parts: Iterable[Array], shares: Sequence[float] = ()) -> Array:
        """Return the mean of several models' outputs: a plain one, or else by `shares` that add up to 1."""
        if shares:
            terms = (share * part for part, share in zip(parts, shares, strict=True))
            return sum(terms, np.zeros(1)).astype(np.float32)
        total, count = np.zeros(1), 0
        for part in parts:  # There may be more of them than memory holds.
            total = total + part
            count += 1
        return total / count

    def to_arrays(self, outputs: Array) -> dict[str, Array]:
        """Return the outputs as named arrays of numbers, to be stored."""
        return {"probabilities": outputs.astype(np.float32)}

    def from_arrays(self, arrays: Mapping[str, Array]) -> Array:
        return arrays["probabilities"]

    def add_to_onnx(self, graph: "GraphProto") -> None:
        """Add the columns that an exported model gives beside its outputs."""
        return

    def agree_with_onnx(self, outputs: Array, exported: Mapping[str, Array]) -> bool:
        """Return whether an exported model, whose results are given by name, has found these outputs."""
        found = exported["probabilities"]
        return found.shape == outputs.shape and np.allclose(found, outputs, rtol=1e-3, atol=1e-3)


class Calibration:
    """One factor that makes a model as sure as it should be. By default there is none, and it stays 1."""

    def apply(self, outputs: Array, factor: float) -> Array:
        return outputs

    def apply_onnx(self, nodes: "Nodes", outputs: str, factor: float) -> str:
        return outputs

    def fit(
        self,
        outputs: Array,
        labels: Array,
        weights: Array | None,
        *,
        true_shares: Array | None = None,
        target: Array | None = None,
        overlap: Overlap | None = None,
    ) -> float:
        """Return the factor that suits these held-out samples.

        `true_shares` are their domain's, if its rare strata were drawn first. `target` has outputs on that.
        """
        return 1.0

    def refit(self, outputs: Array, sample: TargetSample, estimate: Estimate) -> float:
        """Return what to multiply the factor by, now that some of the target is labelled."""
        return 1.0


class Metrics(ABC):
    """How predictions score on labels. Every score is 1 at best."""

    primary_name: ClassVar[str] = "accuracy"  # of the metric that curves and audits show
    names: ClassVar[tuple[str, ...]] = ("accuracy",)  # that a search can serve
    balanced: ClassVar[tuple[str, ...]] = ()  # those that count each stratum the same
    pooled: ClassVar[tuple[str, ...]] = ()  # those that are no mean over samples

    def __init__(self, labels: Labels, outputs: OutputFormat) -> None:
        self.labels = labels
        self.outputs = outputs

    @abstractmethod
    def sample_scores(self, predictions: Array, labels: Array) -> Array:
        """Return 1 for each prediction that is right, and less for one that is not."""

    def primary(
        self, predictions: Array, labels: Array, balanced: bool = False, weights: Array | None = None
    ) -> float:
        scores = self.sample_scores(predictions, labels)
        if balanced:
            return balanced_mean(scores, self.labels.stratify(labels), weights)
        return float(np.average(scores, weights=weights))

    def primary_of(
        self, outputs: Array, labels: Array, balanced: bool = False, weights: Array | None = None
    ) -> float:
        """Return that from outputs. A pooled one, such as average precision, needs more than predictions."""
        if self.primary_name in self.pooled:
            return self.score(self.primary_name, outputs, labels, weights)
        return self.primary(self.outputs.predict(outputs), labels, balanced, weights)

    def score(self, metric: str, outputs: Array, labels: Array, weights: Array | None = None) -> float:
        return self.primary(self.outputs.predict(outputs), labels, metric in self.balanced, weights)

    def reweighted(self, metric: str, outputs: Array, labels: Array) -> Callable[[Array], float]:
        """Return the score as a function of the samples' weights, some of which may be 0.

        It is called many times, so a pooled metric does its work on each sample once, before it returns.
        """
        return lambda weights: self.score(metric, outputs, labels, weights)

    def losses(self, outputs: Array, labels: Array) -> Array:
        """Return a loss for each sample. Their mean breaks ties between scores."""
        return 1 - self.sample_scores(self.outputs.predict(outputs), labels)

    def report(
        self, outputs: Array, labels: Array, typed: Sequence[str] = (), weights: Array | None = None
    ) -> dict[str, Any]:
        """Return what `evaluate` reports. `typed` has the labels as the user gave them."""
        scores = self.sample_scores(self.outputs.predict(outputs), labels)
        interval = bootstrap(scores[:, None], np.ravel, or_ones(weights, labels))
        value = float(np.average(scores, weights=weights))
        return {self.primary_name: value, "intervals": {self.primary_name: interval}}

    def summary(self, report: Mapping[str, Any], samples: str) -> str:
        """Return the first line of what `evaluate` prints."""
        return f"Its {title_of(self.primary_name)} is {report[self.primary_name]:.2%}, on {samples}."

    def beside_chance(self, balanced_score: float, chance: float) -> tuple[str, str]:
        """Return both figures in words, for `doctor`."""
        return f"{balanced_score:.0%} balanced {title_of(self.primary_name)}", f"chance is {chance:.0%}"

    def target_curves(self, outputs: Array) -> dict[str, float]:
        """Return the task's own curves, from outputs on the unlabelled target."""
        return {}

    def validation_curves(self, outputs: Array, labels: Array, weights: Array | None) -> dict[str, float]:
        """Return the task's own curves, from the target labels that were given to choose with."""
        return {}


class Decisions(Protocol):
    """Rules that answer by a threshold or by costs."""

    def fit(
        self, rule: Decision, target: Array, known: tuple[Array, Array] | None, weights: Array | None = None
    ) -> Decision:
        """Set the rule's threshold, from outputs on a sample of the target and `known` ones with labels."""

    def carry(self, rule: Decision, target: Array) -> Decision:
        """Return another model's rule, for the model that gives these outputs on the same target."""


class Refitting(Protocol):
    """Labels as `width` numbers that can be averaged. The first columns of outputs are their means."""

    @property
    def width(self) -> int: ...

    def numbers(self, labels: Array) -> Array: ...

    def factors(self, metric: str, guesses: Array, count: int) -> Array:
        """Return what to multiply each mean by for this metric, from the target's after `count` labels."""

    def logits(self, means: Array, before: Array) -> Array:
        """Return the head's logits, from new means and the outputs that they correct."""

    def logits_onnx(self, nodes: "Nodes", means: str, before: str) -> str: ...

    def temperature(self, outputs: Array, labels: Array, weights: Array) -> float:
        """Return the calibration's factor, from out-of-fold outputs on the target."""


class SearchDefaults:
    """What a search tries and serves where the spec is silent."""

    methods: tuple[str, ...] = ("dann", "coral")
    served = "accuracy"  # the metric
    budget = Budget()
    portfolio: tuple[Start, ...] = ()  # Its own first configs, on any kind of input.
    published_scores: ClassVar[Mapping[str, Callable[[Inference], float]]] = {}  # Each is a validator.
    uses_overlap = False  # Its score and its calibration need the `Overlap` of the two domains.

    # The rest is for the simple learners.
    simple_methods: tuple[str, ...] = ()  # that can learn its labels
    starts: tuple[Start, ...] = ()  # on a frozen backbone's features, the most useful first
    view = "standardised"
    unsuited_views: tuple[str, ...] = ("rebalanced",)
    penalties: tuple[float, ...] = (300.0, 30.0, 3000.0)
    pseudo_labels = False

    def space(self, metric: str | None, is_skewed: bool, is_tuned: bool) -> dict[str, Any]:
        """Return the settings to fix or to search. `metric` is the one that the spec names."""
        return {}

    def metric_for(self, labels: Labels) -> str | None:
        """Return the metric that these labels call for where the spec names none, if it is not the usual."""
        return None

    def metric(self, named: str | None, is_skewed: bool, has_rule: bool) -> str:
        """Return the metric that target labels choose by."""
        return named or self.served

    def source_metric(self, named: str | None) -> str | None:
        """Return the metric for the score's part on the source, or None for the primary one."""
        return named
