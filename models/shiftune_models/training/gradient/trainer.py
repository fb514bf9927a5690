"""The gradient loop of a network that gives each sample one output."""

import math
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
from shiftune_models.data.domains import Labelled
from shiftune_models.data.pictures import Picture
from shiftune_models.inference.network_model import NetworkModel
from shiftune_models.inputs import trained_kind
from shiftune_models.inputs.networks import build_network
from shiftune_models.inputs.redrawing import redrawing
from shiftune_models.methods.base import Losses
from shiftune_models.nets import runtime
from shiftune_models.nets.names import NameTeacher
from shiftune_models.training.gradient import assembly, checkpoints, cuda_graphs
from shiftune_models.training.gradient.stepping import Stepping
from shiftune_models.training.preparation import PreparedData, name_prior
from shiftune_models.training.sources import drawn_rows, row_weights


class Trainer(Stepping):
    """It trains one of our networks, which reads both domains in one pass, through the adapter."""

    name = "gradient"
    settings = staticmethod(assembly.gradient_settings)

    def __init__(
        self, config: Config, prepared: PreparedData, open_array: OpenArray, device: torch.device
    ) -> None:
        super().__init__(config, prepared, open_array, device)
        self.recipe = take(Recipe, config.params)
        transforms = trained_kind(config.model).augmentations.transforms
        self._augment = transforms.get(self.recipe.augmentation, nn.Identity())
        with self._random.active():
            weights = None if config.model.frozen else prepared.backbone_weights
            self.network = build_network(
                config, self.task, open_array(weights).tobytes() if weights else None
            )
            assembly.set_input_norm(self.network, prepared.domains.labelled, open_array)
            adapter = assembly.build_adapter(config, self.network, prepared, open_array)
            self.adapter = runtime.placed(adapter, device)
        self.method = adapter.method  # It holds the network too, so its state is the whole run's.
        prior = name_prior(config.model, prepared, open_array) if adapter.terms.use_names else None
        self._by_name = NameTeacher(prior.directions, prior.is_named).to(device) if prior else None
        self._build_optimizers()
        self._open_streams()
        self._graph: cuda_graphs.GraphedStep | None = None
        # A library's network may never run the same program twice.
        may_replay = vars(type(self.method)).get("replayable") and (
            config.model.is_built_in or config.model.frozen
        )
        self._replays_from = adapter.steady_from if may_replay else math.inf

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        """A method refuses a layer or a network that it cannot use when it is built."""
        super().check(config, prepared, open_array)
        for part in (prepared.domains.labelled, prepared.domains.target):
            redrawing(part.draws if part else None, config)
        with runtime.RandomStream(0, torch.device("cpu")).active():
            network = build_network(config, prepared.domains.labelled.task)
            assembly.build_adapter(config, network, prepared, open_array)

    @property
    def model(self) -> NetworkModel:
        return NetworkModel(self.network)

    def _build_optimizers(self) -> None:
        own = self.method.own_optimizers()
        body = self.network.body_parameters()
        taken = {*body, *(p for each in own for group in each.param_groups for p in group["params"])}
        rest = [p for p in self.method.parameters() if p.requires_grad and p not in taken]
        self.optimizer = assembly.build_optimizer(self.recipe, body, rest, self.device)
        self._optimizers = [self.optimizer, *own]

    def _open_streams(self) -> None:
        """Each stream has a seed of its own, so that adding one changes no other's batches."""
        model, train, domains = self.config.model, self.config.train, self.prepared.domains
        on_host = self.network.reads_on_host

        def labelled(part: Labelled, weights: Array | None, size: int, number: int) -> BatchStream:
            samples = model.trained_rows(self.open_array(part.digest))
            rows = drawn_rows(part.training_rows, weights)
            strata = part.strata if self.recipe.sampling == "balanced" else None
            seed = train.seed, number
            redraw = redrawing(part.draws, self.config)
            return BatchStream(samples, rows, size, seed, self.device, part.labels, strata, on_host, redraw)

        weights = row_weights(model, domains, self.open_array, self.recipe.sources)
        self._labelled = labelled(domains.labelled, weights, train.batch_size, 0)
        self._target = self._labelled_target = None
        if self.method.needs_target and domains.target:
            samples = model.trained_rows(self.open_array(domains.target.digest))
            rows, seed = np.arange(len(samples)), (train.seed, 1)
            redraw = redrawing(domains.target.draws, self.config)
            self._target = BatchStream(
                samples, rows, train.batch_size, seed, self.device, on_host=on_host, redraw=redraw
            )
        if domains.source and domains.target_train:
            few = domains.target_train
            self._labelled_target = labelled(
                few, few.weights, min(train.batch_size, len(few.training_rows)), 2
            )

    def batch(self, step: int) -> Batch:
        return self._augmented(self._draw(step))

    def _draw(self, step: int) -> dict[str, Tensor]:
        drawn = {"labelled": self._labelled.inputs(step), "labels": self._labelled.labels(step)}
        if self._target:
            drawn["target"] = self._target.inputs(step)
        if self._labelled_target:
            drawn["few"] = self._labelled_target.inputs(step)
            drawn["few_labels"] = self._labelled_target.labels(step)
        return drawn

    def _augmented(self, drawn: dict[str, Tensor]) -> Batch:
        labelled, target = drawn["labelled"], drawn.get("target")
        inputs = self._augment(labelled if target is None else torch.cat([labelled, target]))
        few = (self._augment(drawn["few"]), drawn["few_labels"]) if "few" in drawn else None
        return Batch(inputs, drawn["labels"], target, few)

    def objective(self, batch: Batch, progress: float) -> tuple[Tensor, Losses]:
        """Pass a batch through the network. Return the objective, and the losses that it sums."""
        loss = self.task.head.loss
        count = len(batch.inputs)
        if batch.labelled_target is None:
            outputs = self.network(batch.inputs, len(batch.labels))
            on_target = None
        else:  # These rows join the pass, but the method's own losses never see them.
            inputs, labels = batch.labelled_target
            outputs = self.network(torch.cat([batch.inputs, inputs]), len(batch.labels))
            on_target = loss(outputs.logits[count:], labels)
            outputs = outputs.first(count)
        on_source = loss(batch.source(outputs.logits), batch.labels)
        return self.adapter(on_source, batch, outputs, progress, lambda: self._guide(batch), on_target)

    @torch.no_grad()
    def _guide(self, batch: Batch) -> Tensor:
        try:
            logits = self.network.eval()(batch.plain_target).logits
        finally:
            self.network.train()
        return self._by_name(logits, batch.plain_target) if self._by_name else logits

    def step(self) -> dict[str, Tensor]:
        progress = self.steps_done / self.config.train.steps
        if self._graph is None and progress >= self._replays_from and cuda_graphs.are_on(self.device):
            self._graph = cuda_graphs.GraphedStep(self.device)
            assembly.make_capturable(self.optimizer, self.device)
        assembly.set_lr(self.optimizer, self._lr(progress))
        if self._graph:
            self.method.hold(progress, self.device)
            drawn = self._draw(self.steps_done)
            values = self._graph(lambda held: self._update(self._augmented(held), progress), drawn)
        else:
            values = self._update(self.batch(self.steps_done), progress)
        self.steps_done += 1
        return values

    def _lr(self, progress: float) -> float:
        return lr_at(progress, self.recipe.lr, self.recipe.lr_schedule)

    def _update(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        with runtime.in_bf16(self.device, self.config.train.precision == "bf16"):
            total, losses = self.objective(batch, progress)
        self.optimizer.zero_grad()
        total.backward()
        self.optimizer.step()
        self.method.after_step(batch, self.optimizer, self.steps_done)
        values = {f"{name}_loss": loss for name, loss in losses.items()} | self.method.measures
        return {name: value.detach() for name, value in values.items()}

    def pictures(self) -> dict[str, Picture]:
        with self._looking(self.method):
            return self.method.pictures(self.batch(0))

    def discriminator_inputs(self, rows: int) -> tuple[Array, Array] | None:
        source, target = [], []
        with self._looking(self.method):
            for step in range(math.ceil(rows / self.config.train.batch_size)):
                batch = self.batch(step)
                seen = self.method.discriminator_input(self.network(batch.inputs, len(batch.labels)))
                if seen is None:
                    return None
                source.append(batch.source(seen).flatten(1).cpu())
                target.append(batch.target(seen).flatten(1).cpu())
        return torch.cat(source).numpy(), torch.cat(target).numpy()

    def snapshot(self) -> bytes:
        return runtime.dump_weights(self.method)

    @contextmanager
    def rewound(self, snapshot: bytes) -> Iterator[None]:
        current = self.snapshot()
        self.method.load_state_dict(safetensors.torch.load(snapshot))
        try:
            yield
        finally:
            self.method.load_state_dict(safetensors.torch.load(current))

    def checkpoint(self) -> bytes:
        return checkpoints.save(self.steps_done, self.method, self._optimizers, self._random)

    def restore(self, checkpoint: bytes) -> None:
        self.steps_done = checkpoints.load(checkpoint, self.method, self._optimizers, self._random)
        self._graph = None  # It would go on with the optimiser's old tensors.
