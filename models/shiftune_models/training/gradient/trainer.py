"""The one gradient loop."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.configuration.schedules import lr_at
from shiftune_models.configuration.settings import take
from shiftune_models.data.batches import Batch, BatchStream
from shiftune_models.data.domains import Labelled, Unlabelled
from shiftune_models.data.pictures import Picture
from shiftune_models.inference.model import NetworkModel
from shiftune_models.inputs import trained_kind
from shiftune_models.inputs.networks import build_network
from shiftune_models.methods import METHODS
from shiftune_models.nets.names import NameTeacher
from shiftune_models.nets.normalisation import FixedNorm
from shiftune_models.nets.runtime import (
    RandomStream,
    dump_weights,
    in_bf16,
    placed,
    tuning_convolutions,
    using_threads,
    widened,
    without_tf32,
)
from shiftune_models.training.gradient import checkpoints, cuda_graphs
from shiftune_models.training.gradient.assembly import (
    build_method,
    build_optimizer,
    gradient_settings,
    make_capturable,
    set_lr,
)
from shiftune_models.training.learner import REPORTS, Learner, Report
from shiftune_models.training.preparation import PreparedData, name_prior
from shiftune_models.training.sources import drawn_rows, row_weights


class Trainer(Learner):
    name = "gradient"
    settings = staticmethod(gradient_settings)

    def __init__(
        self, config: Config, prepared: PreparedData, open_array: OpenArray, device: torch.device
    ) -> None:
        super().__init__(config, prepared, open_array, device)
        self.recipe = take(Recipe, config.params)
        self._augment = trained_kind(config.model).augmentations.get(self.recipe.augmentation, nn.Identity())
        domains, needs = prepared.domains, METHODS.find(config.method)
        weights = None if config.model.frozen else prepared.backbone_weights
        self._random = RandomStream(config.train.seed, device)
        with self._random.active():
            start = open_array(weights).tobytes() if weights else None
            self.network = build_network(config, domains.labelled.task, start)
            self._set_input_norm(domains.labelled, open_array)
            self.method = build_method(config, self.network, prepared, open_array)
            if self.method.terms.use_names and (prior := name_prior(config.model, prepared, open_array)):
                self.method.by_name = NameTeacher(prior.directions, prior.is_named)
            self.method = placed(self.method, device)
        self._own_optimizers = self.method.own_optimizers()
        self.optimizer = self._build_optimizer()
        self._graph: cuda_graphs.GraphedStep | None = None
        self._replays_from = self._steady_from()

        by_source = row_weights(config.model, domains, open_array, self.recipe.sources)

        def stream(part: Labelled | Unlabelled, number: int, most: float = math.inf) -> BatchStream:
            samples, seed = config.model.trained_rows(open_array(part.digest)), (config.train.seed, number)
            size = int(min(config.train.batch_size, most))
            on_host = self.network.reads_on_host
            if isinstance(part, Labelled):
                strata = part.strata if self.recipe.sampling == "balanced" else None
                rows = drawn_rows(part.training_rows, by_source if part is domains.labelled else part.weights)
                return BatchStream(samples, rows, size, seed, device, part.labels, strata, on_host)
            return BatchStream(samples, np.arange(len(samples)), size, seed, device, on_host=on_host)

        self._labelled = stream(domains.labelled, 0)
        self._target = stream(domains.target, 1) if needs.needs_target and domains.target else None
        few = domains.target_train if domains.source else None
        self._labelled_target = stream(few, 2, len(few.training_rows)) if few else None

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        """A method refuses a layer or a network that it cannot use when it is built."""
        with RandomStream(0, torch.device("cpu")).active():
            build_method(config, build_network(config, prepared.domains.labelled.task), prepared, open_array)

    @property
    def model(self) -> NetworkModel:
        return NetworkModel(self.network)

    def _set_input_norm(self, labelled: Labelled, open_array: OpenArray) -> None:
        model, norm = self.config.model, self.network.input_norm
        if model.last_blocks:  # activations reach their blocks unchanged
            return
        is_stated = model.pretrained or (model.factory and "mean" in model.architecture)
        if isinstance(norm, FixedNorm) and is_stated and not model.frozen:
            norm.fix_as(model.architecture)
        elif isinstance(norm, FixedNorm):
            samples = model.trained_rows(open_array(labelled.digest))
            norm.measure(samples, labelled.training_rows, f"{labelled.digest}{model.offset}")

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
        augment, target = self._augment, others.get("target")
        inputs = augment(labelled if target is None else torch.cat([labelled, target]))
        few = (augment(others["few"]), others["few_labels"]) if "few" in others else None
        return Batch(inputs, labels, target, few)

    def step(self) -> dict[str, Tensor]:
        """One update. Its losses and measures stay on the device, so the host never waits for it."""
        progress = self.steps_done / self.config.train.steps
        if self._graph is None and progress >= self._replays_from and cuda_graphs.are_on(self.device):
            self._graph = cuda_graphs.GraphedStep(self.device)
            make_capturable(self.optimizer, self.device)
        set_lr(self.optimizer, self._lr(progress))
        if self._graph:
            self.method.hold(progress, self.device)
            drawn = self._draw(self.steps_done)
            values = self._graph(lambda held: self._update(self._augmented(**held), progress), drawn)
        else:
            values = self._update(self.batch(self.steps_done), progress)
        self.steps_done += 1
        return values

    def _lr(self, progress: float) -> float:
        return lr_at(progress, self.recipe.lr, self.recipe.lr_schedule)

    def _update(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        with in_bf16(self.device, self.config.train.precision == "bf16"):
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
        own = (getattr(method.settings, name) for name in method.warmups)
        return max([method.terms.self_training_warmup * bool(method.terms.lambda_self_training), *own])

    def run(self) -> Iterator[Report]:
        """Train to the config's selected step, reporting at each twentieth of its schedule."""
        steps = self.config.train.steps
        last = self.config.train.selected_step or steps
        for end in sorted({min(math.ceil(steps * n / REPORTS), last) for n in range(1, REPORTS + 1)}):
            if end > self.steps_done:
                yield self._train_until(end)

    @without_tf32()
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
        """Augmentation included."""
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

    def snapshot(self) -> bytes:
        return dump_weights(self.method)

    @contextmanager
    def rewound(self, snapshot: bytes) -> Iterator[None]:
        current = self.snapshot()
        self.method.load_state_dict(safetensors.torch.load(snapshot))
        try:
            yield
        finally:
            self.method.load_state_dict(safetensors.torch.load(current))

    def checkpoint(self) -> bytes:

        optimizers = [self.optimizer, *self._own_optimizers]
        return checkpoints.save(self.steps_done, self.method, optimizers, self._random)

    def restore(self, checkpoint: bytes) -> None:
        optimizers = [self.optimizer, *self._own_optimizers]
        self.steps_done = checkpoints.load(checkpoint, self.method, optimizers, self._random)
        self._graph = None  # it would go on with the optimiser's old tensors
