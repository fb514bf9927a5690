"""The encoding of scenes as ONNX, so that an exported model takes a picture of any size."""

from typing import Any

import numpy as np
import onnx

from shiftune_models.arrays import Array, ragged
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.scene_maps import GRID
from shiftune_models.data.scenes import Scene
from shiftune_models.inputs.scenes.sizes import LEAST_SIDE, Sizing, resized, working_size
from shiftune_models.io.onnx_nodes import Nodes, typed
from shiftune_models.nets.tiles_onnx import OWN_SIZE, PIXELS, SIZE

INPUT = "images"
_MADE_UP_SIZE, _BLOTS = (203, 275), (9, 12, 3)


def add_encoding(exported: onnx.ModelProto, model: ModelConfig) -> tuple[dict[str, Array], Array]:
    """Put it before the graph, and return a made-up picture, both raw and encoded."""
    nodes = Nodes("scene")
    nodes.add("Shape", INPUT, start=2, output=OWN_SIZE)
    _add_working_size(nodes, model)
    white = nodes.constant(255, np.float32)
    pixels = nodes.add("Round", nodes.add("Mul", INPUT, white))
    for axis in (1, 0):  # Pillow rounds after each direction.
        length = nodes.add("Gather", SIZE, nodes.integers(axis))
        before, after = nodes.add("Shape", pixels, end=2 + axis), nodes.add("Shape", pixels, start=3 + axis)
        wanted = nodes.add("Concat", before, length, after, axis=0)
        pixels = nodes.add("Resize", pixels, "", "", wanted, mode="linear", antialias=1, exclude_outside=1)
        pixels = nodes.add("Floor", nodes.add("Add", pixels, nodes.constant(0.5, np.float32)))
    margins = nodes.add("Mod", nodes.add("Neg", SIZE), nodes.integers(GRID))
    margins = nodes.add("Concat", nodes.integers(0, 0), margins, axis=0)
    pixels = nodes.add("Pad", pixels, margins, "", nodes.integers(2, 3), mode="edge")
    nodes.add("Div", pixels, white, output=PIXELS)
    nodes.prepend_to(exported).graph.input.append(typed(INPUT, np.float32, [1, 3, "height", "width"]))

    picture = resized(np.random.default_rng(0).integers(0, 256, _BLOTS, np.uint8), _MADE_UP_SIZE)
    scene = Scene(resized(picture, working_size(_MADE_UP_SIZE, model)), _MADE_UP_SIZE)
    return {INPUT: picture.transpose(2, 0, 1)[None] / np.float32(255)}, ragged([scene.row()])


def _add_working_size(nodes: Nodes, model: ModelConfig) -> None:
    """It mirrors `working_size`."""

    def number(value: Any) -> str:
        return nodes.constant(value, np.float64)

    sizing, own = Sizing.of(model), nodes.cast(OWN_SIZE, np.float64)
    longer = nodes.add("ReduceMax", own)
    is_whole = nodes.add(
        "And",
        nodes.add("GreaterOrEqual", longer, number(sizing.least)),
        nodes.add("LessOrEqual", longer, number(sizing.most)),
    )
    fitting = nodes.add("Div", number(model.input_shape[-1]), longer)
    scaled = nodes.add("Mul", own, nodes.add("Where", is_whole, fitting, number(sizing.scale)))
    rounded = nodes.cast(nodes.add("Add", scaled, number(0.5)), np.int64)
    nodes.add("Max", rounded, nodes.integers(LEAST_SIDE), output=SIZE)
