"""The tiles of `tiles.py` as an ONNX loop, so that an exported model takes large pictures too."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper
from torch import nn

from shiftune_models.data.scene_maps import Levels
from shiftune_models.io.onnx_nodes import OWN_PREFIX, Nodes, typed
from shiftune_models.nets.tiles import FAINTEST, OVERLAP, RIM, TILE
from shiftune_models.nets.tracing import trace_maps

# The encoding gives these: the padded pixels, their height and width before padding, and the picture's own.
PIXELS, SIZE, OWN_SIZE = (OWN_PREFIX + name for name in ("pixels", "size", "own_size"))


def map_names(levels: Levels) -> dict[str, Sequence[int]]:
    """Return the levels by the names of their maps, which the encoder gives."""
    return {f"{OWN_PREFIX}maps{number}": level for number, level in enumerate(levels)}


def add_tiled_onnx(
    nodes: Nodes, network: nn.Module, inputs: Mapping[str, Sequence[int]], outputs: Levels
) -> list[str]:
    """Add a loop that runs the network on each tile, and return its blended maps. The pixels come first."""
    size = nodes.add("Shape", next(iter(inputs)), start=2)
    length = nodes.add("Min", size, nodes.integers(TILE))
    last, step = nodes.add("Sub", size, length), nodes.integers(TILE - OVERLAP)
    counts = nodes.add("Div", nodes.add("Add", last, nodes.integers(2 * (TILE - OVERLAP) - 1)), step)
    traced = trace_maps(network, list(inputs.values()), len(outputs)).graph
    scope = f"{size}/"
    traced = onnx.compose.add_prefix_graph(traced, scope)
    nodes.extend(helper.make_node("Constant", [], [x.name], value=x) for x in traced.initializer)

    body = Nodes(scope.removeprefix(OWN_PREFIX) + "tile")
    number, goes_on, *totals = (f"{scope}state{n}" for n in range(2 + len(outputs)))
    across = body.add("Gather", counts, body.integers(1))
    place = body.add("Concat", body.add("Div", number, across), body.add("Mod", number, across), axis=0)
    start = body.add("Min", body.add("Mul", place, step), last)
    end = body.add("Add", start, length)
    for (name, (stride, _)), own in zip(inputs.items(), traced.input, strict=True):
        limits = (body.add("Div", x, body.integers(stride)) for x in (start, end))
        body.add("Slice", name, *limits, body.integers(2, 3), output=own.name)
    body.extend(traced.node)
    margins = body.add("Concat", start, body.add("Sub", size, end), axis=0)
    sums = []
    for total, maps, (stride, _) in zip(totals, traced.output, outputs, strict=True):
        fade = body.add("Mul", *(_fade(body, length, axis, stride) for axis in (0, 1)))
        faded = body.add(
            "Concat", body.add("Mul", maps.name, fade), fade, axis=1
        )  # The last adds up to the divisor.
        laid = body.add(
            "Pad", faded, body.add("Div", margins, body.integers(stride)), "", body.integers(2, 3)
        )
        sums.append(body.add("Add", total, laid))
    given = [typed(number, np.int64, []), typed(goes_on, bool, []), *(typed(x, np.float32) for x in totals)]
    found = [typed(body.add("Identity", goes_on), bool, []), *(typed(x, np.float32) for x in sums)]

    zeros = []
    for stride, channels in outputs:
        cells = nodes.add("Div", size, nodes.integers(stride))
        zeros.append(
            nodes.add("ConstantOfShape", nodes.add("Concat", nodes.integers(1, channels + 1), cells, axis=0))
        )
    tiles = nodes.add("ReduceProd", counts, keepdims=0)
    names = [f"{scope}sum{n}" for n in range(len(outputs))]
    graph = helper.make_graph(body, scope, given, found)
    nodes.append(helper.make_node("Loop", [tiles, "", *zeros], names, body=graph))
    return [_divided(nodes, name, channels) for name, (_, channels) in zip(names, outputs, strict=True)]


def _fade(nodes: Nodes, lengths: str, axis: int, stride: int) -> str:
    def number(value: float) -> str:
        return nodes.constant(value, np.float32)

    length = nodes.cast(nodes.add("Gather", lengths, nodes.constant(axis, np.int64)), np.float32)
    centres = nodes.add("Range", number(stride / 2), length, number(stride))
    inward = nodes.add("Min", centres, nodes.add("Sub", length, centres))
    fade = nodes.add("Div", nodes.add("Sub", inward, number(RIM)), number(OVERLAP - 2 * RIM))
    shape = (1, 1, 1, -1) if axis else (1, 1, -1, 1)
    return nodes.add("Reshape", nodes.add("Clip", fade, number(FAINTEST), number(1)), nodes.integers(*shape))


def _divided(nodes: Nodes, sums: str, channels: int) -> str:
    ends = ((0, channels), (channels, channels + 1))
    return nodes.add("Div", *(nodes.add("Slice", sums, *map(nodes.integers, (*own, 1))) for own in ends))
