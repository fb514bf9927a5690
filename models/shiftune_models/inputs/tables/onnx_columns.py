"""A table's encoding as ONNX, so that an exported model takes raw columns. It mirrors `encode_rows`."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import ModelProto

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import Column
from shiftune_models.data.missing_codes import is_code_onnx
from shiftune_models.inputs.tables.encoding import encode_rows
from shiftune_models.io.csv_output import defused
from shiftune_models.io.onnx_nodes import ML_OPSET, OWN_PREFIX, Nodes, batched
from shiftune_models.io.sheets import frame_sheet
from shiftune_models.io.spellings import GAPS, TRUTHS, name_finder


def read_columns(
    exported: ModelProto, columns: Sequence[Column], rows: int
) -> tuple[dict[str, Array], Array]:
    """Replace the graph's last input by one for each column, and return made-up rows, raw and encoded."""
    if all(opset.domain != "ai.onnx.ml" for opset in exported.opset_import):
        exported.opset_import.add(domain="ai.onnx.ml", version=ML_OPSET)
    graph = exported.graph
    beside = [each.name for each in graph.input[:-1]]
    taken = {*beside, *(each.name for each in graph.output)}
    names = [f"{column.name}_" if column.name in taken else column.name for column in columns]
    # A column may have any name, so the graph's own names get a prefix.
    onnx.compose.add_prefix_graph(graph, OWN_PREFIX, rename_outputs=False, inplace=True)
    nodes = Nodes("columns")
    encoded = graph.input.pop().name
    for given, name in zip(graph.input, beside, strict=True):
        nodes.add("Identity", name, output=given.name)
        given.name = name
    parts = []
    for column, name in zip(columns, names, strict=True):
        graph.input.append(batched(name, column.categories is not None, column.length))
        cells = nodes.add("Reshape", name, nodes.constant([-1, column.length], np.int64))
        encode = _number if column.categories is None else _flags
        parts += encode(nodes, cells, column)
    nodes.add("Concat", *parts, axis=1, output=encoded)
    nodes.extend(graph.node)
    del graph.node[:]
    graph.node.extend(nodes)
    return _made_up_rows(names, columns, rows)


def _number(nodes: Nodes, cells: str, column: Column) -> list[str]:
    centred = nodes.add("Sub", cells, nodes.constant(column.median, np.float64))
    scaled = nodes.cast(nodes.add("Div", centred, nodes.constant(column.deviation, np.float64)), np.float32)
    gaps = nodes.add("IsNaN", scaled)
    if column.missing.values or column.missing.bounds:
        gaps = nodes.add("Or", gaps, is_code_onnx(nodes, cells, [column.missing]))
    filled = nodes.add("Where", gaps, nodes.constant(0, np.float32), scaled)
    if not column.marks_gaps:
        return [filled]
    return [filled, nodes.add("ReduceMax", nodes.cast(gaps, np.float32), nodes.constant([1], np.int64))]


def _flags(nodes: Nodes, cells: str, column: Column) -> list[str]:
    # ONNX cannot fold letter case without a locale, so the usual spellings are listed.
    categories = column.categories or ()
    typed = {*categories, *GAPS, *TRUTHS, *TRUTHS.values(), "1.0", "0.0"}
    for x in categories:
        typed |= {f"{x}.0", x.removesuffix(".0"), x.lstrip("0"), defused(x)}
    typed |= {form for x in typed for form in (x.lower(), x.upper(), x.title(), x.capitalize())}
    typed |= {form for x in typed for form in (f" {x}", f"{x} ", f" {x} ", unicodedata.normalize("NFD", x))}
    find = name_finder(categories, heeds_prefixes=column.heeds_prefixes)
    found = {text: find(text.strip()) for text in sorted(typed)}
    known = {text: index for text, index in found.items() if index is not None}
    table: dict[str, Any] = {"keys_strings": list(known), "values_int64s": list(known.values())}
    indices = nodes.add("LabelEncoder", cells, domain="ai.onnx.ml", **table)
    flags = nodes.add("Equal", indices, nodes.constant(range(len(categories)), np.int64))
    return [nodes.cast(flags, np.float32)]


def _made_up_rows(names: list[str], columns: Sequence[Column], rows: int) -> tuple[dict[str, Array], Array]:
    """Return rows with a gap and a code in each number, as the graph's inputs and as the network's."""
    random = np.random.default_rng(0)
    feed = {}
    for column, name in zip(columns, names, strict=True):
        if column.categories is None:
            values = random.normal(column.median, column.deviation, (rows, column.length))
            values[0] = np.nan
            values[1:2] = column.missing.values[:1] or values[1:2]
            values = values if column.length > 1 else values[:, 0]
        else:
            values = random.choice(np.array(column.categories, object), rows)
        feed[name] = values
    frame = pd.DataFrame({column.name: list(x) for column, x in zip(columns, feed.values(), strict=True)})
    return feed, encode_rows(frame_sheet(frame, Path()), columns, ".")
