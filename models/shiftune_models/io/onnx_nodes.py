"""Adding nodes to an ONNX graph."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OWN_PREFIX = "shiftune/"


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


def batched(name: str, is_text: bool, length: int = 1) -> onnx.ValueInfoProto:
    """An input or output with one text, or `length` numbers, a sample."""
    kind = TensorProto.STRING if is_text else TensorProto.DOUBLE
    return helper.make_tensor_value_info(name, kind, ["batch", length] if length > 1 else ["batch"])
