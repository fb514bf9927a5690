"""A library's network in shiftune's terms: with named stages, to be fine-tuned or frozen."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from shiftune_models.config import ModelConfig
from shiftune_models.data.batches import to_float
from shiftune_models.data.pixels import Array, Shape
from shiftune_models.errors import unknown_name
from shiftune_models.nets.backbone import Layers
from shiftune_models.nets.factory import OwnNetwork
from shiftune_models.nets.libraries import LIBRARIES
from shiftune_models.nets.normalisation import FixedNorm, adapt_batch_norms
from shiftune_models.nets.small import FEATURE_WIDTH, dense
from shiftune_models.recipe import Recipe
from shiftune_models.runtime import RandomStream

ENCODER_ROWS = 32  # fixed, since a sample's last digits can depend on the size of its batch
_STAGES = 4


class Body(nn.Module):
    """Returns `pooled`, and where the network has spatial maps, its last four sizes as `stage1` onward."""

    def __init__(self, model: ModelConfig, weights: bytes | None, batch_norm: str = "joint") -> None:
        super().__init__()
        if model.factory:
            self.network: nn.Module = OwnNetwork(model.architecture)
        elif (library := model.architecture.get("library")) in LIBRARIES:
            self.network = LIBRARIES[library].build(model.architecture, model.input_shape[-1], None)
        else:
            raise unknown_name("model.architecture.library", library, LIBRARIES)
        if weights is not None:
            self.network.load_state_dict(safetensors.torch.load(weights))
        adapt_batch_norms(self.network, batch_norm)
        self._stages = self._find_stages(model.input_shape)

    def forward(self, images: Tensor) -> Layers:
        pooled, seen = self._run(images, list(self._stages.values()))
        return {name: seen[path] for name, path in self._stages.items() if path in seen} | {"pooled": pooled}

    def _run(self, images: Tensor, paths: list[str]) -> tuple[Tensor, dict[str, Any]]:
        """The network's output, and those of the modules at `paths` in the order that they ended."""
        seen: dict[str, Any] = {}

        def keep(path: str, module: nn.Module, inputs: Any, output: Any) -> None:
            seen.pop(path, None)
            seen[path] = output

        with ExitStack() as hooks:
            for path in paths:
                hooks.enter_context(
                    self.network.get_submodule(path).register_forward_hook(partial(keep, path))
                )
            return self.network(images), seen

    @torch.no_grad()
    def _find_stages(self, shape: Shape) -> dict[str, str]:
        """At each size, the outermost module that gives it, and of those the last."""
        self.eval()
        _, seen = self._run(
            torch.zeros(1, *shape), [path for path, _ in self.network.named_modules() if path]
        )
        self.train()
        by_size: dict[int, str] = {}
        for path in sorted(seen, key=lambda path: -path.count(".")):
            maps = seen[path]
            if isinstance(maps, Tensor) and maps.ndim == 4 and shape[-1] > maps.shape[2] == maps.shape[3] > 1:
                by_size[maps.shape[2]] = path
        if len(by_size) < 2:  # a transformer's patch embedding is no stage
            return {}
        sizes = sorted(by_size, reverse=True)[-_STAGES:]
        return {f"stage{number}": by_size[size] for number, size in enumerate(sizes, 1)}


class FineTuned(nn.Module):
    """The body, and a new bottleneck on it."""

    def __init__(self, model: ModelConfig, weights: bytes | None, shape: Shape, recipe: Recipe) -> None:
        super().__init__()
        self.body = Body(model, weights, recipe.batch_norm)
        self.bottleneck = dense(model.architecture["width"], FEATURE_WIDTH, recipe)

    def forward(self, images: Tensor) -> Layers:
        layers = self.body(images)
        return layers | {"features": self.bottleneck(layers["pooled"])}


class Encoder(nn.Module):
    """A frozen body with its input normalisation."""

    def __init__(self, model: ModelConfig, weights: bytes) -> None:
        super().__init__()
        self.model, self.weights = model, weights
        self.input_norm = FixedNorm(model.input_shape)
        self.input_norm.fix_as(model.architecture)
        with RandomStream(0, torch.device("cpu")).active():  # leaves the caller's random numbers alone
            self.body = Body(model, weights)
        self.requires_grad_(False).eval().to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Layers:
        images = self.input_norm(images)
        return self.body(images.contiguous(memory_format=torch.channels_last) if images.ndim == 4 else images)

    @torch.no_grad()
    def encode(self, samples: Array) -> Array:
        device, features = self.input_norm.mean.device, []
        for start in range(0, len(samples), ENCODER_ROWS):
            images = to_float(torch.tensor(samples[start : start + ENCODER_ROWS], device=device))
            features.append(self(images)["pooled"].cpu().numpy().copy())
        return np.concatenate(features)
