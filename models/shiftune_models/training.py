"""The only training loop. Trials and production both iterate it."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from shiftune_models import checkpoints, cuda_graphs
from shiftune_models.assembly import build_method, build_network, completed, with_precision
from shiftune_models.config import Config
from shiftune_models.data.augment import AUGMENTATIONS
from shiftune_models.data.batches import Batch, BatchStream
from shiftune_models.data.domains import Labelled, OpenArray, Unlabelled
from shiftune_models.data.pixels import Array
from shiftune_models.materials import Materials
from shiftune_models.methods import find_method
from shiftune_models.nets.normalisation import FixedNorm
from shiftune_models.optimizers import build_optimizer, make_capturable, set_lr
from shiftune_models.pictures import Picture
from shiftune_models.recipe import Recipe
from shiftune_models.runtime import RandomStream, tuning_convolutions, using_threads, widened
from shiftune_models.schedules import lr_at
from shiftune_models.settings import take

REPORTS = 20


@dataclass(frozen=True)
class Report:
    step: int
    curves: dict[str, float]  # losses and measures, averaged since the last report; alpha and lr at its end

    @property
    def finite(self) -> bool:
        return all(map(math.isfinite, self.curves.values()))


class Trainer:
    def __init__(
        self, config: Config, materials: Materials, open_array: OpenArray, device: torch.device
    ) -> None:
        self.config = config = with_precision(completed(config), device)
        self.recipe, self.device, self.steps_done = take(Recipe, config.params), device, 0
        domains, needs = materials.domains, find_method(config.method)
        weights = None if config.model.frozen else materials.backbone_weights
        self._random = RandomStream(config.train.seed, device)
        with self._random.active():
            self.network = build_network(
                config, len(domains.labelled.classes), open_array(weights).tobytes() if weights else None
            )
            self._set_input_norm(domains.labelled, open_array)
            teachers = [teacher.build(open_array) for teacher in materials.teachers if needs.needs_teachers]
            self.method = build_method(config, self.network, teachers).to(device)
        self._own_optimizers = self.method.own_optimizers()
        self.optimizer = self._build_optimizer()
        self._graph: cuda_graphs.GraphedStep | None = None
        self._replays_from = self._steady_from()

        def stream(part: Labelled | Unlabelled, number: int, most: float = math.inf) -> BatchStream:
            samples, seed = open_array(part.digest), (config.train.seed, number)
            size = int(min(config.train.batch_size, most))
            if isinstance(part, Labelled):
                balanced = self.recipe.sampling == "balanced"
                return BatchStream(samples, part.training_rows, size, seed, device, part.labels, balanced)
            return BatchStream(samples, np.arange(len(samples)), size, seed, device)

        self._labelled = stream(domains.labelled, 0)
        self._target = stream(domains.target, 1) if needs.needs_target and domains.target else None
        few = domains.target_train if domains.source else None
        self._labelled_target = stream(few, 2, len(few.labels)) if few else None

    def _set_input_norm(self, labelled: Labelled, open_array: OpenArray) -> None:
        model, norm = self.config.model, self.network.input_norm
        is_stated = model.pretrained or (model.factory and "mean" in model.architecture)
        if isinstance(norm, FixedNorm) and is_stated and not model.frozen:
            norm.fix_as(model.architecture)
        elif isinstance(norm, FixedNorm):
            norm.measure(open_array(labelled.digest), labelled.training_rows, labelled.digest)

    def _build_optimizer(self) -> torch.optim.Optimizer:
        body = self.network.body_parameters()
        taken = {p for own in self._own_optimizers for group in own.param_groups for p in group["params"]}
        taken.update(body)
        rest = [p for p in self.method.parameters() if p.requires_grad and p not in taken]
        return build_optimizer(self.recipe, body, rest, self.device)

    def batch(self, step: int) -> Batch:
        return self._augmented(**self._draw(step))

    def _draw(self, step: int) -> dict[str, Tensor]:
        drawn = {"labelled": self._labelled.inputs(step), "labels": self._labelled.labels(step)}
        if self._target:
            drawn["target"] = self._target.inputs(step)
        if few := self._labelled_target:
            drawn |= {"few": few.inputs(step), "few_labels": few.labels(step)}
        return drawn

    def _augmented(self, labelled: Tensor, labels: Tensor, **others: Tensor) -> Batch:
        augment, target = AUGMENTATIONS[self.recipe.augmentation], others.get("target")
        return Batch(
            augment(labelled if target is None else torch.cat([labelled, target])),
            labels,
            target,
            (augment(others["few"]), others["few_labels"]) if "few" in others else None,
        )

    def step(self) -> dict[str, Tensor]:
        """One update. Its losses and measures stay on the device, so the host never waits for it."""
        progress = self.steps_done / self.config.train.steps
        if self._graph is None and progress >= self._replays_from and cuda_graphs.are_on(self.device):
            self._graph = cuda_graphs.GraphedStep(self.device)
            make_capturable(self.optimizer, self.device)
        set_lr(self.optimizer, self._lr(progress))
        if self._graph:
            self.method.hold(progress, self.device)
            values = self._graph(
                lambda drawn: self._update(self._augmented(**drawn), progress), self._draw(self.steps_done)
            )
        else:
            values = self._update(self.batch(self.steps_done), progress)
        self.steps_done += 1
        return values

    def _lr(self, progress: float) -> float:
        return lr_at(progress, self.recipe.lr, self.recipe.lr_schedule)

    def _update(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        kind = "cuda" if self.device.type == "cuda" else "cpu"
        with torch.autocast(kind, torch.bfloat16, enabled=self.config.train.precision == "bf16"):
            total, losses = self.method(batch, progress)
        self.optimizer.zero_grad()
        total.backward()
        self.optimizer.step()
        self.method.after_step(batch, self.optimizer, self.steps_done)
        values = {f"{name}_loss": loss for name, loss in losses.items()} | self.method.measures
        return {name: value.detach() for name, value in values.items()}

    def _steady_from(self) -> float:
        """The progress from which every step is the same program. A library's network may never be one."""
        method, model = self.method, self.config.model
        if not vars(type(method)).get("replayable") or (model.architecture and not model.frozen):
            return math.inf
        return max((getattr(method.settings, name) for name in method.warmups), default=0)

    def run(self) -> Iterator[Report]:
        """Train to the config's selected step, reporting at each twentieth of its schedule."""
        steps = self.config.train.steps
        last = self.config.train.selected_step or steps
        for end in sorted({min(math.ceil(steps * n / REPORTS), last) for n in range(1, REPORTS + 1)}):
            if end > self.steps_done:
                yield self._train_until(end)

    def _train_until(self, end: int) -> Report:
        sums: dict[str, Tensor] = {}
        counts: Counter[str] = Counter()  # a loss may start within a report
        with using_threads(self.config.train.threads), tuning_convolutions(), self._random.active():
            while self.steps_done < end:
                for name, value in self.step().items():
                    sums[name] = sums.get(name, 0) + widened(value)
                    counts[name] += 1
        progress = (end - 1) / self.config.train.steps
        averages = {name: total.item() / counts[name] for name, total in sums.items()}
        return Report(end, averages | self.method.logged(progress) | {"lr": self._lr(progress)})

    @contextmanager
    def _looking(self) -> Iterator[None]:
        """Nothing done in here changes the run."""
        self.method.eval()
        try:
            with torch.no_grad(), RandomStream(0, self.device).active():
                yield
        finally:
            self.method.train()

    def pictures(self) -> dict[str, Picture]:
        with self._looking():
            return self.method.pictures(self.batch(0))

    def discriminator_inputs(self, rows: int) -> tuple[Array, Array] | None:
        """About `rows` samples a domain as the domain classifier sees them, augmentation included."""
        source, target = [], []
        with self._looking():
            for step in range(math.ceil(rows / self.config.train.batch_size)):
                batch = self.batch(step)
                seen = self.method.discriminator_input(self.network(batch.inputs, len(batch.labels)))
                if seen is None:
                    return None
                source.append(batch.source(seen).flatten(1).cpu())
                target.append(batch.target(seen).flatten(1).cpu())
        return torch.cat(source).numpy(), torch.cat(target).numpy()

    def weights(self) -> dict[str, Tensor]:
        """A copy of the network's and the method's, in the host's memory."""
        return {
            name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in self.method.state_dict().items()
        }

    @contextmanager
    def with_weights(self, weights: dict[str, Tensor]) -> Iterator[None]:
        """For a look at an earlier step."""
        current = self.weights()
        self.method.load_state_dict(weights)
        try:
            yield
        finally:
            self.method.load_state_dict(current)

    def checkpoint(self) -> bytes:
        """Everything needed to go on exactly from here."""
        optimizers = [self.optimizer, *self._own_optimizers]
        return checkpoints.save(self.steps_done, self.method, optimizers, self._random)

    def restore(self, checkpoint: bytes) -> None:
        optimizers = [self.optimizer, *self._own_optimizers]
        self.steps_done = checkpoints.load(checkpoint, self.method, optimizers, self._random)
        self._graph = None  # it would go on with the optimiser's old tensors
