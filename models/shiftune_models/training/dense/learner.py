"""The loop that trains a decoder on crops. A method reads the cells of its feature map as its samples."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.schedules import lr_at
from shiftune_models.configuration.settings import take
from shiftune_models.data.domains import Labelled
from shiftune_models.data.scene_maps import GRID
from shiftune_models.errors import InputError
from shiftune_models.inference.scene_model import SceneModel
from shiftune_models.methods import METHODS
from shiftune_models.methods.adapter import Adapter, join_passes
from shiftune_models.methods.base import Losses, Method
from shiftune_models.nets import runtime
from shiftune_models.nets.decoder import build_decoder
from shiftune_models.nets.network import NetworkShape, Outputs
from shiftune_models.nets.standardiser import PIXEL_CHANNELS
from shiftune_models.tasks.maps import map_head
from shiftune_models.training.dense.crops import Crops, Drawn
from shiftune_models.training.dense.muon import Muon
from shiftune_models.training.dense.settings import DenseRecipe, dense_settings
from shiftune_models.training.gradient import assembly, checkpoints
from shiftune_models.training.gradient.stepping import Stepping
from shiftune_models.training.preparation import PreparedData
from shiftune_models.training.sources import drawn_rows, row_weights

_WARMUP_STEPS = 10
_ADAMW_LR_SCALE = 1 / 3
_CELLS_ACROSS = 6  # A method reads about so many cells across a crop, since neighbours are alike.


@dataclass(frozen=True)
class Lesson:
    """Some labelled crops of each batch. Their loss is logged under `name`, and counts `weight` times."""

    name: str
    crops: Crops
    count: int
    weight: float = 1.0


class DenseLearner(Stepping):
    name = "dense"
    settings = staticmethod(dense_settings)

    def __init__(
        self, config: Config, prepared: PreparedData, open_array: OpenArray, device: torch.device
    ) -> None:
        super().__init__(config, prepared, open_array, device)
        self.check(config, prepared, open_array)
        self.recipe = take(DenseRecipe, config.params)
        self.head = map_head(self.task)
        with self._random.active():
            self.decoder = runtime.placed(build_decoder(config, self.task), device)
            cells = NetworkShape({"features": (self.decoder.feature_width,)}, self.head.width)
            self.adapter = runtime.placed(Adapter(config.method, config.params, cells), device)
        self.method = self.adapter.method
        self.trained = nn.ModuleDict({"decoder": self.decoder, "adapter": self.adapter})
        source, target = prepared.domains.labelled, prepared.domains.target
        weights = row_weights(config.model, prepared.domains, open_array, self.recipe.sources)
        style = self.recipe.style
        digest = source.digest if style == "none" else prepared.styled[style]
        self.source = self._crops_of(source, weights, digest, from_source=True)
        self.target = None
        if self.method.needs_target and target:
            scenes = open_array(target.digest)
            self.target = Crops(self.head, scenes, np.arange(len(scenes)))
        self._measure_domains()
        self.further: list[Lesson] = []  # A student and a refit add theirs before the first step.

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        super().check(config, prepared, open_array)
        method = METHODS.find(config.method)
        if getattr(method, "runs_network", False) or method.loop_inputs or not method.needs_source:
            task = prepared.domains.labelled.task.name
            raise InputError(f"The method {config.method} cannot do {task}. Choose another.")

    @property
    def model(self) -> SceneModel:
        return SceneModel(self.task, self.decoder)

    def start_from(self, model: SceneModel) -> None:
        self.decoder.load_state_dict(model.decoder.state_dict())

    def _crops_of(self, part: Labelled, weights: Array | None, digest: str, from_source: bool) -> Crops:
        rows = drawn_rows(part.training_rows, weights)
        return Crops(self.head, self.open_array(digest), rows, part.labels, from_source)

    def _measure_domains(self) -> None:
        if self.recipe.input_norm == "per_image":
            return
        with runtime.using_threads(self.config.train.threads):
            ours = theirs = self.source.domain_moments()
            if self.target and self.recipe.input_norm == "per_domain":
                theirs = self.target.domain_moments()
        self.decoder.standardiser.source.copy_(ours)
        self.decoder.standardiser.target.copy_(theirs)

    def lessons(self) -> list[Lesson]:
        """Return what is learnt from labels. The first one's loss is the label loss."""
        size, domains = self.config.train.batch_size, self.prepared.domains
        lessons = [Lesson("label", self.source, size)]
        if domains.source and domains.target_train:
            few = domains.target_train
            crops = self._crops_of(few, few.weights, few.digest, from_source=False)
            lessons.append(Lesson("target_label", crops, size // 2, self.adapter.terms.lambda_target_label))
        return lessons + self.further

    @cached_property
    def _lessons(self) -> list[Lesson]:
        return self.lessons()

    def build_optimizers(self) -> list[torch.optim.Optimizer]:
        """Each group of parameters learns at its `scale` times the rate."""
        kernels = self.decoder.kernels()
        others = [x for x in (*self.decoder.parameters(), *self.adapter.parameters()) if x not in {*kernels}]
        groups = [{"params": others, "scale": _ADAMW_LR_SCALE}]
        decay, fused = self.recipe.weight_decay, self.device.type != "meta"
        adamw = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=decay, fused=fused)
        return [Muon(kernels, decay), adamw]

    @cached_property
    def _optimizers(self) -> list[torch.optim.Optimizer]:
        return self.build_optimizers()

    def draw(self, crops: Crops, stream: int, count: int) -> Drawn:
        """Return this step's crops, standardised. Each stream has a seed of its own."""
        seed = self.config.train.seed, stream, self.steps_done
        standardiser, crop = self.decoder.standardiser, self.recipe.crop
        zoom = np.random.default_rng((*seed, 1)).uniform(-1, 1) * self.head.zoom
        side = round(crop * math.exp(zoom) / GRID) * GRID
        drawn = crops.draw(seed, count, side, self.device, standardiser.per_image)
        layers, targets = standardiser(drawn.layers, crops.from_source, drawn.moments), drawn.targets
        if side != crop:  # Resized maps do not tell an object's size, so the decoder learns to measure it.
            layers = [functional.interpolate(x, x.shape[-1] * crop // side, mode="bilinear") for x in layers]
            targets = None if targets is None else self.head.zoomed(targets, crop // self.head.stride)
        return Drawn(layers, None, targets)

    def jittered(self, layers: list[Tensor]) -> list[Tensor]:
        """Scale and shift each crop's channels at random, as another domain would, and drop some."""
        jitter, dropout, changed = self.recipe.jitter, self.recipe.dropout, []
        for number, layer in enumerate(layers):
            scales, shifts = jitter * torch.randn(2, *layer.shape[:2], 1, 1, device=self.device)
            scales = (2 / 3 * scales + jitter * torch.randn_like(scales[:, :1])).exp()
            if number:
                scales = scales * (torch.rand_like(scales) >= dropout) / (1 - dropout)
            else:  # Detail has a mean of 0 in any domain.
                shifts[:, PIXEL_CHANNELS // 2 :] = 0
            changed.append(layer * scales + shifts)
        return changed

    def _pass(self, parts: list[Drawn]) -> list[Outputs]:
        """Run the parts as one batch, so that they share the statistics of batch norm."""
        layers = [torch.cat(x) if len(x) > 1 else x[0] for x in zip(*(x.layers for x in parts), strict=True)]
        outputs = self.decoder(self.jittered(layers))
        counts = [len(part.layers[0]) for part in parts]
        pairs = zip(outputs.features.split(counts), outputs.logits.split(counts), strict=True)
        return [Outputs({"features": features}, logits) for features, logits in pairs]

    def objective(self, progress: float) -> tuple[Tensor, Losses]:
        """Return this step's objective, and the unweighted losses that it sums."""
        lessons = self._lessons
        parts = [self.draw(lesson.crops, 1 + n, lesson.count) for n, lesson in enumerate(lessons)]
        has_losses = type(self.method).losses is not Method.losses
        if self.target and has_losses:
            parts.append(self.draw(self.target, 0, self.config.train.batch_size // 2))
        found = self._pass(parts)
        losses = {
            lesson.name: self.head.loss(outputs.logits, part.targets)
            for lesson, outputs, part in zip(lessons, found, parts, strict=False)
            if part.targets is not None
        }
        total = losses[lessons[0].name]
        if self.target and has_losses:
            fair = found[0].first(len(found[-1].logits))  # The others show rare classes more than the target.
            batch, cells = join_passes(_cells(fair), _cells(found[-1]))
            total, own = self.adapter(total, batch, cells, progress, lambda: cells.logits)
            losses = own | losses
        return sum((x.weight * losses[x.name] for x in lessons[1:]), total), losses

    def _lr(self, progress: float) -> float:
        warmth = min((progress * self.config.train.steps + 1) / _WARMUP_STEPS, 1)
        return warmth * lr_at(progress, self.recipe.lr, self.recipe.lr_schedule)

    def step(self) -> dict[str, Tensor]:
        progress = self.steps_done / self.config.train.steps
        # A CPU keeps to float32, so that results do not depend on whether it has bf16.
        is_narrow = self.config.train.precision == "bf16" and self.device.type != "cpu"
        with runtime.in_bf16(self.device, is_narrow):
            total, losses = self.objective(progress)
        self.trained.zero_grad()
        total.backward()
        for optimizer in self._optimizers:
            assembly.set_lr(optimizer, self._lr(progress))
            optimizer.step()
        self.steps_done += 1
        values = {f"{name}_loss": loss for name, loss in losses.items()} | self.method.measures
        return {name: value.detach() for name, value in values.items()}

    def discriminator_inputs(self, rows: int) -> tuple[Array, Array] | None:
        if not self.target:
            return None
        count = math.ceil(rows / _CELLS_ACROSS**2)
        with self._looking(self.trained):
            parts = self.draw(self.source, 1, 2 * count), self.draw(self.target, 1, count)
            found = (self.decoder([layer[:count] for layer in part.layers]) for part in parts)
            ours, theirs = (self.method.discriminator_input(_cells(outputs)) for outputs in found)
        return None if ours is None or theirs is None else (ours.cpu().numpy(), theirs.cpu().numpy())

    def checkpoint(self) -> bytes:
        return checkpoints.save(self.steps_done, self.trained, self._optimizers, self._random)

    def restore(self, checkpoint: bytes) -> None:
        self.steps_done = checkpoints.load(checkpoint, self.trained, self._optimizers, self._random)


def _cells(outputs: Outputs) -> Outputs:
    """Return a grid of the feature map's cells as samples, each with the logits at its corner."""
    side = outputs.features.shape[-1]
    gap, finer = max(side // _CELLS_ACROSS, 1), outputs.logits.shape[-1] // side
    features, logits = (
        runtime.widened(maps[..., gap // 2 :: gap, gap // 2 :: gap].permute(0, 2, 3, 1).flatten(0, 2))
        for maps in (outputs.features, outputs.logits[..., ::finer, ::finer])
    )
    return Outputs({"features": features}, logits)
