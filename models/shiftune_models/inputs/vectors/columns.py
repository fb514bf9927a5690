"""The columns of an array, which lie along its second axis: their gaps, and the scale that float32 needs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ArrayColumn, MissingCodes
from shiftune_models.data.missing_codes import fit_codes, is_code, is_code_onnx, stated_codes

if TYPE_CHECKING:  # a served model does without
    from onnx import ModelProto

_MEASURED_VALUES = 10_000_000
_FEW_COLUMNS, _MOST_COLUMNS = 512, 4000  # that a config describes one by one
_LEAST_RELATIVE_SPREAD = 1e-5  # float32 has about a hundred steps within it
_USUAL_SPREADS = (1e-7, 1e15)  # whose squares neither vanish beside an epsilon nor overflow


def fit_array_columns(
    sources: Sequence[Array], targets: Sequence[Array], data: DataConfig, like: Sequence[ArrayColumn] = ()
) -> tuple[ArrayColumn, ...]:
    """Return a description of each column, or of a wide array one for all. `like` is an earlier one."""
    source = _by_column(sources)
    target = _by_column(targets) if targets else None

    def fit(columns: int | slice, name: str, earlier: Sequence[ArrayColumn]) -> ArrayColumn:
        values = source[columns].ravel().astype(np.float64)
        theirs = None if target is None else target[columns]
        known = earlier[0].missing if earlier else MissingCodes()
        missing = fit_codes(values, theirs, stated_codes(data, name), known)
        return _measure(values[~is_code(values, missing)], missing)

    if len(source) <= _MOST_COLUMNS:
        each = tuple(fit(index, str(index), like[index:]) for index in range(len(source)))
        is_special = any(x.missing.values or not x.missing.bounds or is_rescaled([x]) for x in each)
        if len(each) <= _FEW_COLUMNS or is_special or np.isnan(source).any():
            return each
    return (fit(slice(None), "", like),)


def _by_column(arrays: Sequence[Array]) -> Array:
    """Return a row for each column, from evenly spaced samples if there are very many."""
    step = 1 + sum(x.size for x in arrays) // _MEASURED_VALUES
    return np.hstack([np.moveaxis(x[::step], 1, 0).reshape(x.shape[1], -1) for x in arrays])


def _measure(values: Array, missing: MissingCodes) -> ArrayColumn:
    values = np.sort(values[np.isfinite(values)])  # so that the order of rows cannot change a sum
    if not len(values):
        return ArrayColumn(0.0, missing)
    low, median, high = map(float, np.quantile(values, [0.25, 0.5, 0.75]))
    size = float(np.abs(values[[0, -1]]).max()) or 1.0
    spread = float((values / size).std()) * size * bool(values[0] < values[-1])
    is_narrow = (high - low or spread) < _LEAST_RELATIVE_SPREAD * abs(median)
    with np.errstate(over="ignore"):
        is_rounded = is_narrow and spread > 0 and (values.astype(np.float32) != values).any()
    is_extreme = size > _USUAL_SPREADS[1] or 0 < spread < _USUAL_SPREADS[0]
    if is_rounded or is_extreme:
        return ArrayColumn(median, missing, median, spread or size)
    return ArrayColumn(median, missing)


def is_rescaled(columns: Sequence[ArrayColumn]) -> bool:
    return any(column.centre or column.deviation != 1 for column in columns)


def array_gaps(samples: Array, columns: Sequence[ArrayColumn]) -> Array:
    """Return which values are codes for a missing one."""
    if len(columns) <= 1:
        return is_code(samples, columns[0].missing if columns else MissingCodes())
    gaps = np.zeros(samples.shape, bool)
    axes = (0, *range(2, samples.ndim))
    ranges = zip(columns, samples.min(axes).tolist(), samples.max(axes).tolist(), strict=False)
    for index, (column, least, most) in enumerate(ranges):
        low, high = column.missing.bounds or (least, most)
        if column.missing.values or not low <= least <= most <= high:
            gaps[:, index] = is_code(samples[:, index], column.missing)
    return gaps


def encode_array(samples: Array, columns: Sequence[ArrayColumn]) -> Array:
    """Return the samples as float32, with each NaN or code replaced by its column's median."""
    gaps = array_gaps(samples, columns) | np.isnan(samples)
    if columns and (gaps.any() or is_rescaled(columns)):
        medians, centres, deviations = _constants(columns, samples.ndim)
        samples = (np.where(gaps, medians, samples) - centres) / deviations
    with np.errstate(over="ignore"):
        return samples.astype(np.float32, copy=False)


def _constants(columns: Sequence[ArrayColumn], rank: int) -> Array:
    table = np.array([(column.median, column.centre, column.deviation) for column in columns], np.float64)
    return table.T.reshape(3, -1, *[1] * (rank - 2))


def encode_array_onnx(exported: "ModelProto", columns: Sequence[ArrayColumn], made_up: Array) -> Array:
    """Put `encode_array` before the graph's input, and return `made_up` as raw samples with a gap.

    The input stays float32, unless that would lose what a column holds.
    """
    from onnx import TensorProto

    from shiftune_models.io.onnx_nodes import ML_OPSET, Nodes

    if all(opset.domain != "ai.onnx.ml" for opset in exported.opset_import):
        exported.opset_import.add(domain="ai.onnx.ml", version=ML_OPSET)
    graph = exported.graph
    nodes = Nodes("array")
    given = graph.input[-1]
    medians, centres, deviations = _constants(columns, made_up.ndim)
    values = nodes.cast(given.name, np.float64)
    gaps = is_code_onnx(nodes, values, [column.missing for column in columns], medians.shape)
    gaps = nodes.add("Or", gaps, nodes.add("IsNaN", nodes.cast(values, np.float32)))
    values = nodes.add("Where", gaps, nodes.constant(medians, np.float64), values)
    values = nodes.add("Sub", values, nodes.constant(centres, np.float64))
    encoded = nodes.cast(nodes.add("Div", values, nodes.constant(deviations, np.float64)), np.float32)
    for node in graph.node:
        node.input[:] = [encoded if name == given.name else name for name in node.input]
    nodes.extend(graph.node)
    del graph.node[:]
    graph.node.extend(nodes)
    raw = made_up * deviations + centres
    codes = [(*column.missing.values, column.median)[0] for column in columns]
    raw[0] = np.reshape(codes, medians.shape)
    if not is_rescaled(columns):
        return raw.astype(np.float32)
    given.type.tensor_type.elem_type = TensorProto.DOUBLE
    return raw
