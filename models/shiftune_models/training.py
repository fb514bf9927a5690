"""The only training loop. Trials and production both iterate it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from shiftune_models.assembly import build_method, recipe_of
from shiftune_models.config import Config
from shiftune_models.data.augment import AUGMENTATIONS
from shiftune_models.data.batches import Batch, BatchStream
from shiftune_models.data.domains import Domains, OpenArray
from shiftune_models.data.pixels import Array
from shiftune_models.errors import InputError
from shiftune_models.files import check_version
from shiftune_models.nets.normalisation import FixedNorm
from shiftune_models.recipe import Recipe
from shiftune_models.runtime import RandomStream, using_threads
from shiftune_models.schedules import lr_at

REPORTS = 20
CHECKPOINT_VERSION = 1


@dataclass(frozen=True)
class Report:
    step: int
    curves: dict[str, float]  # losses and measures, averaged since the last report; alpha and lr at its end

    @property
    def finite(self) -> bool:
        return all(map(math.isfinite, self.curves.values()))


def build_optimizer(
    parameters: Iterable[nn.Parameter], recipe: Recipe, device: torch.device
) -> torch.optim.Optimizer:
    shared = {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
    fused = device.type != "meta"
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(parameters, betas=(recipe.momentum, 0.999), fused=fused, **shared)  # type: ignore[arg-type]
    return torch.optim.SGD(parameters, momentum=recipe.momentum, fused=fused, **shared)  # type: ignore[arg-type]


class Trainer:
    def __init__(self, config: Config, domains: Domains, open_array: OpenArray, device: torch.device) -> None:
        self.config, self.recipe, self.device = config, recipe_of(config), device
        self.steps_done = 0
        train, source = config.train, domains.source
        self._random = RandomStream(train.seed, device)
        with self._random.active():
            self.method = build_method(config, len(source.classes))
        self.network = self.method.network
        samples = open_array(source.digest)
        if isinstance(self.network.input_norm, FixedNorm):
            self.network.input_norm.measure(samples, source.training_rows)
        self.method.to(device)
        self.optimizer = build_optimizer(self.method.parameters(), self.recipe, device)
        self._source = BatchStream(
            samples, source.training_rows, train.batch_size, (train.seed, 0), device, source.labels
        )
        self._target = None
        if self.method.needs_target:
            if domains.target is None:
                raise InputError(f"The method {config.method} needs unlabelled data. Give data.target.")
            target = open_array(domains.target.digest)
            self._target = BatchStream(
                target, np.arange(len(target)), train.batch_size, (train.seed, 1), device
            )

    def batch(self, step: int) -> Batch:
        inputs = torch.cat([stream.inputs(step) for stream in (self._source, self._target) if stream])
        return Batch(AUGMENTATIONS[self.recipe.augmentation](inputs), self._source.labels(step))

    def step(self) -> dict[str, Tensor]:
        """One update. Its losses and measures stay on the device, so the host never waits for it."""
        progress = self.steps_done / self.config.train.steps
        for group in self.optimizer.param_groups:
            group["lr"] = lr_at(progress, self.recipe.lr, self.recipe.lr_schedule)
        batch = self.batch(self.steps_done)
        with self._autocast():
            total, losses = self.method(batch, progress)
        self.optimizer.zero_grad()
        total.backward()
        self.optimizer.step()
        self.steps_done += 1
        values = {f"{name}_loss": loss for name, loss in losses.items()} | self.method.measures
        return {name: value.detach() for name, value in values.items()}

    def run(self) -> Iterator[Report]:
        """Train to the config's selected step, reporting at each twentieth of its schedule."""
        steps = self.config.train.steps
        last = self.config.train.selected_step or steps
        for end in sorted({min(math.ceil(steps * n / REPORTS), last) for n in range(1, REPORTS + 1)}):
            if end > self.steps_done:
                yield self._train_until(end)

    def _train_until(self, end: int) -> Report:
        count = end - self.steps_done
        sums: dict[str, Tensor] = {}
        with using_threads(self.config.train.threads), self._random.active():
            for _ in range(count):
                for name, value in self.step().items():
                    sums[name] = sums.get(name, 0) + value
        scheduled = self.method.scheduled((end - 1) / self.config.train.steps)
        averages = {name: total.item() / count for name, total in sums.items()}
        return Report(end, averages | scheduled | {"lr": self.optimizer.param_groups[0]["lr"]})

    def _autocast(self) -> torch.autocast:
        kind = "cuda" if self.device.type == "cuda" else "cpu"
        return torch.autocast(kind, torch.bfloat16, enabled=self.config.train.precision == "bf16")

    @torch.no_grad()
    def discriminator_inputs(self, rows: int) -> tuple[Array, Array] | None:
        """About `rows` samples a domain as the domain classifier sees them, augmentation included."""
        source, target = [], []
        self.method.eval()
        try:
            with RandomStream(0, self.device).active():
                for step in range(math.ceil(rows / self.config.train.batch_size)):
                    batch = self.batch(step)
                    seen = self.method.discriminator_input(self.network(batch.inputs, len(batch.labels)))
                    if seen is None:
                        return None
                    source.append(batch.source(seen).flatten(1).cpu())
                    target.append(batch.target(seen).flatten(1).cpu())
        finally:
            self.method.train()
        return torch.cat(source).numpy(), torch.cat(target).numpy()

    def checkpoint(self) -> bytes:
        """Everything needed to go on exactly from here, as safetensors."""
        state = {"version": torch.tensor(CHECKPOINT_VERSION), "steps_done": torch.tensor(self.steps_done)}
        state |= {f"method.{name}": tensor for name, tensor in self.method.state_dict().items()}
        state |= {f"random.{number}": tensor for number, tensor in enumerate(self._random.states)}
        for number, slots in self.optimizer.state_dict()["state"].items():
            state |= {
                f"optimizer.{number}.{name}": tensor for name, tensor in slots.items() if tensor is not None
            }
        return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in state.items()})

    def restore(self, checkpoint: bytes) -> None:
        state = safetensors.torch.load(checkpoint)
        check_version(int(state["version"]), CHECKPOINT_VERSION, "The checkpoint")

        def under(prefix: str) -> dict[str, Tensor]:
            return {
                name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)
            }

        self.steps_done = int(state["steps_done"])
        self.method.load_state_dict(under("method."))
        self._random.states = [state.get(f"random.{n}", fresh) for n, fresh in enumerate(self._random.states)]
        # Fused optimisers need each slot laid out in memory as its parameter is.
        slots = {
            number: {
                name: torch.empty_like(parameter).copy_(tensor) if tensor.ndim else tensor
                for name, tensor in under(f"optimizer.{number}.").items()
            }
            for number, parameter in enumerate(
                p for group in self.optimizer.param_groups for p in group["params"]
            )
        }
        used = {number: slot for number, slot in slots.items() if slot}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": used})
