"""A table's encoding as ONNX, so that an exported model takes raw columns."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import GraphProto, TensorProto

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Column
from shiftune_models.inputs.tables.encoding import encode_rows
from shiftune_models.io.onnx_nodes import OWN_PREFIX, Nodes, batched
from shiftune_models.io.sheets import frame_sheet
from shiftune_models.io.text import plain


def input_name(column: Column, graph: GraphProto) -> str:
    return column.name + "_" * any(column.name == output.name for output in graph.output)


def read_columns(graph: GraphProto, columns: Sequence[Column]) -> None:
    """Replace the graph's one input by one for each column. This mirrors `encode_rows`."""
    # A column may have any name.
    kept = onnx.compose.add_prefix_graph(graph, OWN_PREFIX, rename_outputs=False)
    graph.CopyFrom(kept)
    nodes, parts = Nodes("columns"), []
    encoded, second_axis = graph.input.pop().name, nodes.constant([1], np.int64)
    for column in columns:
        graph.input.append(batched(input_name(column, graph), is_text=column.categories is not None))
        cells = nodes.add("Unsqueeze", input_name(column, graph), second_axis)
        own = _number(nodes, cells, column) if column.categories is None else _flags(nodes, cells, column)
        parts += [nodes.add("Cast", part, to=TensorProto.FLOAT) for part in own]
    nodes.add("Concat", *parts, axis=1, output=encoded)
    del graph.node[:]
    graph.node.extend([*nodes, *kept.node])


def _number(nodes: Nodes, cells: str, column: Column) -> list[str]:
    centred = nodes.add("Sub", cells, nodes.constant(column.median, np.float64))
    scaled = nodes.add("Div", centred, nodes.constant(column.deviation, np.float64))
    scaled = nodes.add("Cast", scaled, to=TensorProto.FLOAT)
    gaps = nodes.add("IsNaN", scaled)
    return [nodes.add("Where", gaps, nodes.constant(0, np.float32), scaled), *[gaps] * column.marks_gaps]


def _flags(nodes: Nodes, cells: str, column: Column) -> list[str]:
    """ONNX cannot fold letter case without a locale, so the usual spellings are listed."""
    categories = column.categories or ()
    known = {
        spelling: index
        for index, name in enumerate(categories)
        for spelling in (name, name.lower(), name.upper(), name.title(), name.capitalize())
        if plain(spelling) == plain(name)
    }
    table: dict[str, Any] = {"keys_strings": list(known), "values_int64s": list(known.values())}
    indices = nodes.add("LabelEncoder", cells, domain="ai.onnx.ml", **table)
    return [nodes.add("Equal", indices, nodes.constant(range(len(categories)), np.int64))]


def sample_columns(
    graph: GraphProto, columns: Sequence[Column], rows: int, random: np.random.Generator
) -> tuple[dict[str, Array], Array]:
    """Made-up rows with a gap in each number: as the graph's inputs, and as the network's."""
    cells = {
        column: np.append(np.nan, random.normal(column.median, column.deviation, rows - 1))
        if column.categories is None
        else random.choice(np.array(column.categories, object), rows)
        for column in columns
    }
    sheet = frame_sheet(pd.DataFrame({column.name: own for column, own in cells.items()}), Path())
    return {input_name(column, graph): own for column, own in cells.items()}, encode_rows(sheet, columns, ".")
