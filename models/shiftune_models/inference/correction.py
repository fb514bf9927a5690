"""What a few target labels make of a model's answers. It holds coefficients and trees, and no samples."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shiftune_models.arrays import Array, arrays_in, sigmoid, softmax, under
from shiftune_models.inference.forest import ForestHead
from shiftune_models.inference.simple_model import LinearHead, View

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes

_SLOPE = 0.6  # This scales the answers themselves, beside the waves.
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Points:
    """Samples, in each form that a correction reads."""

    means: Array  # the members' answers
    seen: Array  # standardised
    placed: Array  # where distance stands for a difference of labels

    def __getitem__(self, rows: Array | slice) -> "Points":
        return Points(self.means[rows], self.seen[rows], self.placed[rows])


@dataclass(frozen=True)
class Waves:
    """Random Fourier features (Rahimi and Recht, 2007), whose products approximate a kernel.

    They read a sample's place, and the members' answer for it as `answers` scales that.
    """

    answers: View
    frequencies: Array

    def __call__(self, points: Points) -> Array:
        answers = self.answers(points.means)
        phases = np.hstack([points.placed, answers]) @ self.frequencies
        size = np.float32(phases.shape[1] ** -0.5)
        return np.hstack([np.cos(phases) * size, np.sin(phases) * size, _SLOPE * answers])

    def to_onnx(self, nodes: "Nodes", means: str, placed: str) -> str:
        answers = self.answers.to_onnx(nodes, means)
        phases = _applied(nodes, "MatMul", nodes.add("Concat", placed, answers, axis=1), self.frequencies)
        waves = nodes.add("Concat", nodes.add("Cos", phases), nodes.add("Sin", phases), axis=1)
        waves = _applied(nodes, "Mul", waves, self.frequencies.shape[1] ** -0.5)
        return nodes.add("Concat", waves, _applied(nodes, "Mul", answers, _SLOPE), axis=1)


@dataclass(frozen=True)
class Space:
    view: View
    placing: View  # It reads what `view` gives, once that is squashed so that no outlier rules a distance.
    waves: Waves

    def points(self, vectors: Array, means: Array) -> Points:
        seen = self.view(vectors)
        return Points(means, seen, self.placing(np.arcsinh(seen)))


@dataclass(frozen=True)
class Experts:
    """Each of these gives its own answer. Only classes have a discriminant."""

    residuals: LinearHead  # of the members' answers, from the waves
    forest: ForestHead
    discriminant: LinearHead | None = None

    @property
    def count(self) -> int:
        return 3 if self.discriminant else 2

    def __call__(self, points: Points, waves: Waves) -> Array:
        """Return the members' answers and then each expert's, along the last axis."""
        starts = range(0, len(points.means), _ROWS_AT_ONCE)
        residuals = [self.residuals.logits(waves(points[n : n + _ROWS_AT_ONCE])) for n in starts]
        trees = self.forest.logits(np.hstack([points.seen, points.means]))
        others = [trees if self.forest.has_flags is None else sigmoid(trees)]
        if self.discriminant:
            others = [softmax(x) for x in (trees, self.discriminant.logits(points.placed))]
        return np.stack([points.means, points.means + np.concatenate(residuals), *others], axis=-1)

    def to_onnx(self, nodes: "Nodes", means: str, seen: str, placed: str, waves: Waves) -> list[str]:
        residuals = self.residuals.to_onnx(nodes, waves.to_onnx(nodes, means, placed))
        trees = self.forest.to_onnx(nodes, nodes.add("Concat", seen, means, axis=1))
        others = [trees if self.forest.has_flags is None else nodes.add("Sigmoid", trees)]
        if self.discriminant:
            logits = trees, self.discriminant.to_onnx(nodes, placed)
            others = [nodes.add("Softmax", x, axis=1) for x in logits]
        return [means, nodes.add("Add", means, residuals), *others]


@dataclass(frozen=True)
class Correction:
    space: Space
    experts: Experts
    weights: Array  # a row for each column of the answer, and a column for the members and each expert
    odds: Array | None = None  # Where the answers are flags, each one's odds are first multiplied by these.

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        def part(name: str, kind: Any) -> Any:
            own = under(f"{name}.", arrays)
            return kind(**own) if own else None

        waves = Waves(part("answers", View), arrays["frequencies"])
        heads = part("residuals", LinearHead), part("forest", ForestHead), part("discriminant", LinearHead)
        space = Space(part("view", View), part("placing", View), waves)
        return cls(space, Experts(*heads), arrays["weights"], arrays.get("odds"))

    def to_arrays(self) -> dict[str, Array]:
        space = self.space
        parts = {"view": space.view, "placing": space.placing, "answers": space.waves.answers}
        arrays = arrays_in(parts | vars(self.experts))
        arrays |= {} if self.odds is None else {"odds": self.odds}
        return arrays | {"frequencies": space.waves.frequencies, "weights": self.weights}

    def __call__(self, vectors: Array, means: Array) -> Array:
        means = means if self.odds is None else with_odds(means, self.odds)
        return (self.experts(self.space.points(vectors, means), self.space.waves) * self.weights).sum(axis=-1)

    def to_onnx(self, nodes: "Nodes", vectors: str, means: str) -> str:
        if self.odds is not None:
            whole = _applied(nodes, "Add", _applied(nodes, "Mul", means, self.odds - 1), 1)
            means = nodes.add("Div", _applied(nodes, "Mul", means, self.odds), whole)
        seen = self.space.view.to_onnx(nodes, vectors)
        placed = self.space.placing.to_onnx(nodes, nodes.add("Asinh", seen))
        answers = self.experts.to_onnx(nodes, means, seen, placed, self.space.waves)
        terms = zip(answers, self.weights.T, strict=True)
        return nodes.add("Sum", *(_applied(nodes, "Mul", answer, weights) for answer, weights in terms))


def with_odds(probabilities: Array, factors: Array) -> Array:
    """Return the probabilities whose odds are so many times higher."""
    return probabilities * factors / (probabilities * (factors - 1) + 1)


def _applied(nodes: "Nodes", operator: str, values: str, constant: Any) -> str:
    return nodes.add(operator, values, nodes.constant(constant, np.float32))
