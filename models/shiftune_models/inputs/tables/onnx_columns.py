"""A table's encoding as ONNX, so that an exported model takes raw columns."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import GraphProto, ModelProto, TensorProto

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import Column
from shiftune_models.data.missing_codes import is_code_onnx
from shiftune_models.inputs.tables.encoding import encode_rows
from shiftune_models.io.csv_output import defused
from shiftune_models.io.onnx_nodes import ML_OPSET, OWN_PREFIX, Nodes, batched
from shiftune_models.io.sheets import frame_sheet
from shiftune_models.io.spellings import GAPS, TRUTHS, name_finder


def input_name(column: Column, graph: GraphProto, beside: Sequence[str]) -> str:
    taken = [*(output.name for output in graph.output), *beside]
    return column.name + "_" * (column.name in taken)


def read_columns(
    exported: ModelProto, columns: Sequence[Column], rows: int
) -> tuple[dict[str, Array], Array]:
    """Replace the graph's last input by one for each column. This mirrors `encode_rows`.

    Gives made-up rows, both raw and encoded.
    """
    if all(opset.domain != "ai.onnx.ml" for opset in exported.opset_import):
        exported.opset_import.add(domain="ai.onnx.ml", version=ML_OPSET)
    graph, beside = exported.graph, [each.name for each in exported.graph.input[:-1]]
    # A column may have any name.
    kept = onnx.compose.add_prefix_graph(graph, OWN_PREFIX, rename_outputs=False)
    graph.CopyFrom(kept)
    nodes, parts = Nodes("columns"), []
    encoded = graph.input.pop().name
    for given, name in zip(graph.input, beside, strict=True):
        nodes.add("Identity", name, output=given.name)
        given.name = name
    names = [input_name(column, graph, beside) for column in columns]
    for column, name in zip(columns, names, strict=True):
        graph.input.append(batched(name, column.categories is not None, column.length))
        shape = nodes.constant([-1, column.length], np.int64)
        cells = nodes.add("Reshape", name, shape)
        own = _number(nodes, cells, column) if column.categories is None else _flags(nodes, cells, column)
        parts += [nodes.add("Cast", part, to=TensorProto.FLOAT) for part in own]
    nodes.add("Concat", *parts, axis=1, output=encoded)
    del graph.node[:]
    graph.node.extend([*nodes, *kept.node])
    return _sample_columns(names, columns, rows)


def _number(nodes: Nodes, cells: str, column: Column) -> list[str]:
    centred = nodes.add("Sub", cells, nodes.constant(column.median, np.float64))
    scaled = nodes.add("Div", centred, nodes.constant(column.deviation, np.float64))
    scaled = nodes.add("Cast", scaled, to=TensorProto.FLOAT)
    gaps = nodes.add("IsNaN", scaled)
    if column.missing.values or column.missing.bounds:
        gaps = nodes.add("Or", gaps, is_code_onnx(nodes, cells, [column.missing]))
    filled = nodes.add("Where", gaps, nodes.constant(0, np.float32), scaled)
    if not column.marks_gaps:
        return [filled]
    return [
        filled,
        nodes.add("ReduceMax", nodes.add("Cast", gaps, to=TensorProto.FLOAT), nodes.constant([1], np.int64)),
    ]


def _flags(nodes: Nodes, cells: str, column: Column) -> list[str]:
    """ONNX cannot fold letter case without a locale, so the usual spellings are listed."""
    categories = column.categories or ()
    typed = {*categories, *GAPS, *TRUTHS, *TRUTHS.values(), "1.0", "0.0"}
    typed |= {
        form for x in categories for form in (f"{x}.0", x.removesuffix(".0"), x.lstrip("0"), defused(x))
    }
    typed |= {form for x in typed for form in (x.lower(), x.upper(), x.title(), x.capitalize())}
    typed |= {form for x in typed for form in (f" {x}", f"{x} ", f" {x} ", unicodedata.normalize("NFD", x))}
    find = name_finder(categories, heeds_prefixes=column.heeds_prefixes)
    known = {text: index for text in sorted(typed) if (index := find(text.strip())) is not None}
    table: dict[str, Any] = {"keys_strings": list(known), "values_int64s": list(known.values())}
    indices = nodes.add("LabelEncoder", cells, domain="ai.onnx.ml", **table)
    return [nodes.add("Equal", indices, nodes.constant(range(len(categories)), np.int64))]


def _sample_columns(
    names: Sequence[str], columns: Sequence[Column], rows: int
) -> tuple[dict[str, Array], Array]:
    """Made-up rows with a gap in each number: as the graph's inputs, and as the network's."""
    feed, cells, random = {}, {}, np.random.default_rng(0)
    for column, name in zip(columns, names, strict=True):
        if column.categories is None:
            values = random.normal(column.median, column.deviation, (rows, column.length))
            values[0] = np.nan
            values[1:2] = column.missing.values[:1] or values[1:2]
            values = values if column.length > 1 else values[:, 0]
        else:
            values = random.choice(np.array(column.categories, object), rows)
        feed[name], cells[column.name] = values, list(values)
    return feed, encode_rows(frame_sheet(pd.DataFrame(cells), Path()), columns, ".")
