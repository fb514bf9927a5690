"""A linear model of a text's terms, weighted by TF-IDF."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import safetensors.numpy
from scipy.sparse import csr_array

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.terms import ONNX_FREQUENCIES, terms_of
from shiftune_models.inference.model import Device, Model
from shiftune_models.tasks.base import Inference, Task

if TYPE_CHECKING:
    from onnx import ModelProto

_ARRAYS = ("terms", "rarities", "coefficients", "intercepts")


def weighted_terms(frequencies: csr_array, terms: Array, rarities: Array) -> csr_array:
    """Return the TF-IDF of these terms, in rows of unit length."""
    from sklearn.preprocessing import normalize  # slow to import

    return normalize(csr_array(frequencies[:, terms] * rarities))


@dataclass(frozen=True)
class TermsModel(Model):
    name = "terms"

    described: ModelConfig
    task: Task
    terms: Array  # the columns that it reads
    rarities: Array
    coefficients: Array  # a row for each term
    intercepts: Array

    @classmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: Device) -> Self:
        return cls(config.model, task, **safetensors.numpy.load(weights))

    def weights(self) -> bytes:
        return safetensors.numpy.save({name: np.ascontiguousarray(getattr(self, name)) for name in _ARRAYS})

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        """Its features are its logits."""
        seen = weighted_terms(terms_of(samples, self.described), self.terms, self.rarities)
        logits = (seen @ self.coefficients + self.intercepts).astype(np.float32)
        found = self.task.head.infer_array(logits)
        return Inference(found, logits[:, : None if keep_features else 0])

    def to_onnx(self, input_name: str) -> "ModelProto":
        """It reads the terms' frequencies, which the text's encoder adds to the graph."""
        from shiftune_models.io.onnx_nodes import Nodes

        nodes = Nodes("terms")
        rarities, coefficients, intercepts = (
            nodes.constant(getattr(self, x), np.float32) for x in _ARRAYS[1:]
        )
        frequencies = nodes.add("Gather", ONNX_FREQUENCIES, nodes.constant(self.terms, np.int64), axis=1)
        seen = nodes.unit_rows(nodes.add("Mul", frequencies, rarities))
        logits = nodes.add("Add", nodes.add("MatMul", seen, coefficients), intercepts)
        nodes.add("Identity", self.task.head.activate_onnx(nodes, logits), output="probabilities")
        found = nodes.as_model(input_name, *self.described.trained_shape)
        found.graph.input.add(name=ONNX_FREQUENCIES)
        return found
