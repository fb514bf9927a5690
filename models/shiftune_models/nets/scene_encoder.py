"""The frozen part of a model of scenes. It adds a scene's feature maps to its row."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from shiftune_models.arrays import Array, ragged, unit_rows
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.scene_maps import blank_row, maps_of, means_of
from shiftune_models.data.scenes import Scene
from shiftune_models.nets.pretrained import Encoder
from shiftune_models.nets.pyramid import Pyramid
from shiftune_models.nets.tiles import add_tiled

if TYPE_CHECKING:
    from onnx import ModelProto

_LARGEST = 60_000.0  # It fits into float16.


class SceneEncoder(Encoder):
    def __init__(self, model: ModelConfig, weights: bytes, pyramid: Pyramid) -> None:
        super().__init__(model, weights)
        self.pyramid = pyramid
        self.requires_grad_(False).eval().to(memory_format=torch.channels_last)

    def forward(self, layers: list[Tensor]) -> list[Tensor]:
        return [maps.clamp(-_LARGEST, _LARGEST) for maps in self.pyramid(layers[0])]

    def encode_batch(self, samples: Array) -> Array:
        """Each scene runs alone, so its maps do not depend on the others."""
        return ragged([self._with_maps(Scene.of(row)) for row in samples])

    def onnx_before(self, head: "ModelProto", input_name: str) -> "ModelProto":
        from shiftune_models.io.onnx_nodes import Nodes
        from shiftune_models.nets.tiles_onnx import PIXELS, add_tiled_onnx, map_names

        nodes, levels = Nodes("encoder"), self.model.network.levels
        found = add_tiled_onnx(nodes, self, {PIXELS: (1, 3)}, levels)
        for maps, name in zip(found, map_names(levels), strict=True):  # They are rounded as stored ones are.
            nodes.add("Identity", nodes.cast(nodes.cast(maps, np.float16), np.float32), output=name)
        return nodes.prepend_to(head)

    def _with_maps(self, scene: Scene) -> Array:
        row = blank_row(scene, self.model.network.levels)
        pixels, *maps = maps_of(row)
        add_tiled(self, [pixels], maps, next(self.buffers()).device)
        means = (x.mean((0, 1), np.float64)[None] for x in maps)
        means_of(row)[:] = np.hstack([*map(unit_rows, means)])
        return row
