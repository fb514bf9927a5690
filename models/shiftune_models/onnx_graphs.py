"""What an ONNX graph needs around its network: a table's encoding before it, and class names after."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import GraphProto, TensorProto, helper, numpy_helper

from shiftune_models.config import Column
from shiftune_models.data.columns import encode
from shiftune_models.data.pixels import Array
from shiftune_models.data.sheets import frame_sheet, plain

OPSET = 18
OUTPUTS = ("probabilities", "label")
_OWN = "shiftune/"


class _Nodes(list[onnx.NodeProto]):
    def __init__(self, scope: str) -> None:
        super().__init__()
        self._scope = scope

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"{_OWN}{self._scope}/{len(self)}"
        self.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def constant(self, values: Any, kind: Any) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(values, kind)))


def input_name(column: Column) -> str:
    return column.name + "_" * (column.name in OUTPUTS)


def add_labels(graph: GraphProto, classes: Sequence[str]) -> None:
    nodes = _Nodes("label")
    best = nodes.add("ArgMax", OUTPUTS[0], axis=1, keepdims=0)
    nodes.add("Gather", nodes.constant(classes, object), best, output=OUTPUTS[1])
    graph.node.extend(nodes)
    graph.output.append(helper.make_tensor_value_info(OUTPUTS[1], TensorProto.STRING, ["batch"]))


def read_columns(graph: GraphProto, columns: Sequence[Column]) -> None:
    """Replace the graph's one input by one for each column. This mirrors `columns.encode`."""
    kept = onnx.compose.add_prefix_graph(graph, _OWN, rename_outputs=False)  # a column may have any name
    graph.CopyFrom(kept)
    nodes, parts = _Nodes("columns"), []
    encoded, second_axis = graph.input.pop().name, nodes.constant([1], np.int64)
    for column in columns:
        kind = TensorProto.DOUBLE if column.categories is None else TensorProto.STRING
        graph.input.append(helper.make_tensor_value_info(input_name(column), kind, ["batch"]))
        cells = nodes.add("Unsqueeze", input_name(column), second_axis)
        own = _number(nodes, cells, column) if column.categories is None else _flags(nodes, cells, column)
        parts += [nodes.add("Cast", part, to=TensorProto.FLOAT) for part in own]
    nodes.add("Concat", *parts, axis=1, output=encoded)
    del graph.node[:]
    graph.node.extend([*nodes, *kept.node])


def _number(nodes: _Nodes, cells: str, column: Column) -> list[str]:
    centred = nodes.add("Sub", cells, nodes.constant(column.median, np.float64))
    scaled = nodes.add("Div", centred, nodes.constant(column.deviation, np.float64))
    scaled = nodes.add("Cast", scaled, to=TensorProto.FLOAT)
    gaps = nodes.add("IsNaN", scaled)
    return [nodes.add("Where", gaps, nodes.constant(0, np.float32), scaled), *[gaps] * column.marks_gaps]


def _flags(nodes: _Nodes, cells: str, column: Column) -> list[str]:
    """ONNX cannot fold letter case without a locale, so the usual spellings are listed."""
    categories = column.categories or ()
    known = {
        spelling: index
        for index, name in enumerate(categories)
        for spelling in (name, name.lower(), name.upper(), name.title(), name.capitalize())
        if plain(spelling) == plain(name)
    }
    indices = nodes.add(
        "LabelEncoder", cells, domain="ai.onnx.ml", keys_strings=list(known), values_int64s=[*known.values()]
    )
    return [nodes.add("Equal", indices, nodes.constant(range(len(categories)), np.int64))]


def sample_columns(
    columns: Sequence[Column], rows: int, random: np.random.Generator
) -> tuple[dict[str, Array], Array]:
    """Made-up rows with a gap in each number: as the graph's inputs, and as the network's."""
    cells = {
        column: np.append(np.nan, random.normal(column.median, column.deviation, rows - 1))
        if column.categories is None
        else random.choice(np.array(column.categories, object), rows)
        for column in columns
    }
    sheet = frame_sheet(pd.DataFrame({column.name: own for column, own in cells.items()}), Path())
    return {input_name(column): own for column, own in cells.items()}, encode(sheet, columns, ".")
