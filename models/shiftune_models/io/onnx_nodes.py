"""Adding nodes to an ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OWN_PREFIX = "shiftune/"
OPSET, ML_OPSET, _IR_VERSION = 18, 3, 10


class Nodes(list[onnx.NodeProto]):
    def __init__(self, scope: str) -> None:
        super().__init__()
        self._scope = scope

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"{OWN_PREFIX}{self._scope}/{len(self)}"
        self.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def constant(self, values: Any, kind: Any) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(values, kind)))

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def cast(self, values: str, kind: Any) -> str:
        return self.add("Cast", values, to=helper.np_dtype_to_tensor_dtype(np.dtype(kind)))

    def column(self, values: str, index: int) -> str:
        """Take one column, as a matrix."""
        return self.add("Gather", values, self.constant([index], np.int64), axis=1)

    def part(self, values: str, start: int, end: int, axis: int) -> str:
        return self.add("Slice", values, *map(self.integers, (start, end, axis)))

    def largest(self, values: str, count: str) -> str:
        """Return the places of the largest values, in order. Of equal ones, the first comes first."""
        places = self.add("TopK", values, count) + "/places"
        self[-1].output.append(places)
        return places

    def unit_rows(self, values: str) -> str:
        """Scale each row to length 1. A row of zeros stays as it is."""
        lengths = self.add("ReduceL2", values, self.constant([1], np.int64))
        return self.add("Div", values, self.add("Max", lengths, self.constant(1e-12, np.float32)))

    def include(self, model: onnx.ModelProto, prefix: str) -> str:
        """Add a model's nodes, which read its input by the same name, and return its one output."""
        graph = onnx.compose.add_prefix_graph(model.graph, prefix, rename_inputs=False)
        self.extend(helper.make_node("Constant", [], [x.name], value=x) for x in graph.initializer)
        self.extend(graph.node)
        return str(graph.output[0].name)

    def as_model(self, input_name: str, *shape: int) -> onnx.ModelProto:
        """Return a model of these nodes, which have to end in `probabilities`."""
        given = helper.make_tensor_value_info(input_name, TensorProto.FLOAT, ["batch", *shape])
        found = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", None])
        return self.between([given], [found])

    def between(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
        graph = helper.make_graph(self, self._scope, inputs, outputs)
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def prepend_to(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Put these nodes before the model's own, which read their outputs."""
        for place, node in enumerate(self):
            model.graph.node.insert(place, node)
        return model


def typed(name: str, kind: Any, shape: Sequence[int | str] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape)


def batched(name: str, is_text: bool, length: int = 1) -> onnx.ValueInfoProto:
    """Describe an input or output with one text, or `length` numbers, a sample."""
    kind = TensorProto.STRING if is_text else TensorProto.DOUBLE
    return helper.make_tensor_value_info(name, kind, ["batch", length] if length > 1 else ["batch"])
