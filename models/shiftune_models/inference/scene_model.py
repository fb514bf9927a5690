"""The model of a task whose labels have a place in a picture."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from shiftune_models.arrays import Array, ragged
from shiftune_models.configuration.config import Config
from shiftune_models.data.scene_maps import maps_of, means_of
from shiftune_models.data.scenes import Scene
from shiftune_models.inference.model import Device, Model
from shiftune_models.inputs.networks import build_body
from shiftune_models.nets.decoder import build_decoder
from shiftune_models.nets.devices import choose_device
from shiftune_models.nets.pyramid import WithBackbone
from shiftune_models.nets.runtime import RandomStream, dump_weights, placed, without_tf32
from shiftune_models.nets.tiles import add_tiled
from shiftune_models.tasks.base import Inference, Task
from shiftune_models.tasks.maps import MapHead, map_head

if TYPE_CHECKING:
    from onnx import ModelProto

_SKETCHED_GROWTH = 4


class _Activated(nn.Module):
    """It gives the weighted mean of its decoders' activated maps of one tile."""

    def __init__(self, head: MapHead, members: Sequence[tuple[nn.Module, float]]) -> None:
        super().__init__()
        self.head = head
        self.decoders: Any = nn.ModuleList(decoder for decoder, _ in members)
        self.shares = [share for _, share in members]

    def forward(self, layers: list[Tensor], from_source: bool = False) -> list[Tensor]:
        logits = (decoder(decoder.standardised(layers, from_source)).logits for decoder in self.decoders)
        terms = (share * self.head.activate(x) for x, share in zip(logits, self.shares, strict=True))
        return [sum(terms, next(terms))]


class SceneModel(Model):
    """It predicts maps a tile at a time, and its head decodes them. Several models mix before that."""

    name = "scene"

    def __init__(self, task: Task, decoder: nn.Module, *mixed: tuple[nn.Module, float]) -> None:
        self.task = task
        self.head = map_head(task)
        self.decoder = decoder
        self._members = mixed or ((decoder, 1.0),)
        self._activated = _Activated(self.head, self._members)

    @classmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: Device) -> Self:
        with RandomStream(0, torch.device("cpu")).active():  # The caller's random numbers stay as they are.
            own = build_decoder(config, task)
            decoder = own if config.model.frozen else WithBackbone(build_body(config.model), own)
        decoder.load_state_dict(safetensors.torch.load(weights))
        return cls(task, placed(decoder, choose_device(device)).eval())

    def weights(self) -> bytes:
        return dump_weights(self.decoder)

    def mixed(self, models: Sequence[Model], shares: Sequence[float]) -> Model:
        pairs = zip(cast(Sequence[SceneModel], models), shares, strict=True)
        members = [(decoder, own * share) for model, share in pairs for decoder, own in model._members]
        return SceneModel(self.task, self.decoder, *members)

    @torch.no_grad()
    def maps(self, row: Array, from_source: bool = False) -> Tensor:
        """Return one scene's activated maps on the CPU, with a cell for each `stride` of its pixels."""
        layers, stride = maps_of(row), self.head.stride
        found = np.zeros((*(side // stride for side in layers[0].shape[:2]), self.head.width), np.float32)
        modes = {module: module.training for module in self._activated.modules()}
        self._activated.eval()
        try:
            with without_tf32():
                device = next(self.decoder.parameters()).device
                add_tiled(lambda tile: self._activated(tile, from_source), layers, [found], device)
        finally:
            for module, is_training in modes.items():  # Its learner may go on.
                module.training = is_training
        rows, columns = (math.ceil(side / stride) for side in Scene.of(row).pixels.shape[:2])
        return torch.from_numpy(found[:rows, :columns]).permute(2, 0, 1)

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        return self._decoded(samples, from_source, math.inf)

    def sketch(self, samples: Array, from_source: bool = False, keep_features: bool = True) -> Inference:
        """Only a head that answers for each pixel has outputs that grow with the picture."""
        return self._decoded(samples, from_source, _SKETCHED_GROWTH if self.head.stride == 1 else math.inf)

    def _decoded(self, samples: Array, from_source: bool, most_growth: float) -> Inference:
        """An output stays at the working size if the picture has over `most_growth` times those pixels."""
        outputs, features, is_coarse = [], [], False
        for row in samples:
            scene = Scene.of(row)
            size = scene.pixels.shape[0], scene.pixels.shape[1]
            wanted = size if math.prod(scene.own_size) > most_growth * math.prod(size) else scene.own_size
            outputs.append(self.head.decode(self.maps(row, from_source), size, wanted))
            features.append(means_of(row).copy())
            is_coarse |= wanted != scene.own_size
        return Inference(ragged(outputs), np.array(features, np.float32), is_coarse)

    def to_onnx(self, input_name: str) -> "ModelProto":
        """Return the end of a graph, for one scene. The task's outputs say what it gives."""
        from shiftune_models.io.onnx_nodes import Nodes
        from shiftune_models.nets.tiles_onnx import OWN_SIZE, PIXELS, SIZE, add_tiled_onnx, map_names

        nodes, head = Nodes("decoder"), self.head
        inputs = {PIXELS: (1, 3), **map_names(cast(Any, self.decoder).levels)}
        (maps,) = add_tiled_onnx(nodes, self._activated, inputs, [(head.stride, head.width)])
        cells = nodes.add(
            "Div", nodes.add("Add", SIZE, nodes.integers(head.stride - 1)), nodes.integers(head.stride)
        )
        maps = nodes.add("Slice", maps, nodes.integers(0, 0), cells, nodes.integers(2, 3))
        for name, found in head.decode_onnx(nodes, maps, SIZE, OWN_SIZE).items():
            nodes.add("Identity", found, output=name)
        return nodes.between([], [])
