"""Learning what and where to transfer (Jang et al., ICML 2019)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from shiftune_models.arrays import under
from shiftune_models.configuration.settings import NON_NEGATIVE, Choice, Range, Setting, setting
from shiftune_models.data.batches import Batch
from shiftune_models.data.pictures import HeatMap, Picture
from shiftune_models.methods import matching
from shiftune_models.methods.base import Losses, Unused
from shiftune_models.nets.network import Network, Outputs

Weights = dict[str, Tensor]
_META = ("meta_weight_decay", "inner_steps", "meta_interval")


@dataclass(frozen=True)
class L2tSettings(matching.MatchingSettings):
    pairs: str = setting("all_to_all", matching.PAIRINGS)
    meta_lr: float = setting(1e-3, NON_NEGATIVE, search=Range(1e-4, 1e-2, log=True))
    meta_weight_decay: float = setting(1e-4, NON_NEGATIVE)
    inner_steps: int = setting(2, Range(1, 20))
    meta_interval: int = setting(1, Range(1, 1000))  # A meta-update costs several plain steps.


class MetaNetwork(nn.Module):
    """From a teacher's pooled values u, it gives w = softmax(A u + a) and lambda = ReLU6(b . u + b0)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.what, self.where = nn.Linear(channels, channels), nn.Linear(channels, 1)
        nn.init.zeros_(self.what.weight)
        nn.init.zeros_(self.what.bias)
        nn.init.ones_(self.where.bias)

    def forward(self, pooled: Tensor) -> Tensor:
        """Return lambda * w, for each sample and channel. A row sums to its lambda."""
        return functional.relu6(self.where(pooled)) * self.what(pooled).softmax(1)


class L2tWw(matching.FeatureMatching):
    """L = CE + lambda_transfer * mean_x sum_pairs lambda sum_c w_c e_c.

    After each real step, the meta-networks follow the gradient of the CE that `inner_steps` steps on the
    matching loss, and then one on CE, would lead to. Those steps are taken on copies.
    """

    name = "l2t_ww"
    Settings = L2tSettings
    settings: L2tSettings
    baselines = ("scratch", "feature_matching")
    unused: ClassVar[Unused] = {("lambda_transfer", 0): ("meta_lr", *_META), ("meta_lr", 0): _META}
    # The look-ahead differentiates through momentum SGD.
    recipe: ClassVar = {**matching.Scratch.recipe, "optimizer": Setting("sgd", Choice(("sgd",)))}

    def __init__(self, network: Network, settings: L2tSettings, teachers: Sequence[matching.Teacher]) -> None:
        super().__init__(network, settings, teachers)
        self.meta = nn.ModuleList(MetaNetwork(pair.channels) for pair in self.pairs)
        self._teacher_maps: list[matching.TeacherMaps] = []

    def own_optimizers(self) -> list[torch.optim.Optimizer]:
        settings = self.settings
        fused = not next(self.meta.parameters()).is_meta
        self._meta_optimizer = torch.optim.Adam(
            self.meta.parameters(), settings.meta_lr, weight_decay=settings.meta_weight_decay, fused=fused
        )
        return [self._meta_optimizer]

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        self._teacher_maps = self.teacher_maps(batch.inputs)
        with torch.no_grad():
            weights = self._weigh(self._teacher_maps)
        for pair, weight in zip(self.pairs, weights, strict=True):
            name = f"pair_weight/teacher{pair.teacher + 1}.{pair.teacher_layer}-{pair.student_layer}"
            self.measures[name] = weight.sum(1).mean()
        errors = self.errors(outputs.layers, self._teacher_maps, dict(self.regressors.named_parameters()))
        return {"transfer": _weighted_sum(weights, errors)}

    def after_step(self, batch: Batch, optimizer: torch.optim.Optimizer, step: int) -> None:
        if step % self.settings.meta_interval:
            return
        parameters = list(self.meta.parameters())
        gradients = torch.autograd.grad(self.look_ahead(batch, self._teacher_maps, optimizer), parameters)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        self._meta_optimizer.step()

    def look_ahead(
        self, batch: Batch, teacher_maps: list[matching.TeacherMaps], optimizer: torch.optim.Optimizer
    ) -> Tensor:
        """Return the CE after the trial steps, as a function of the meta-networks. It changes nothing."""
        groups = {parameter: group for group in optimizer.param_groups for parameter in group["params"]}
        real = {name: parameter for name, parameter in self.named_parameters() if parameter in groups}
        theta = {name: parameter.detach().requires_grad_() for name, parameter in real.items()}
        velocity = {name: optimizer.state.get(p, {}).get("momentum_buffer", 0.0) for name, p in real.items()}
        weights = self._weigh(teacher_maps)

        def run(theta: Weights) -> Outputs:
            statistics = {name: buffer.clone() for name, buffer in self.network.named_buffers()}
            return functional_call(self.network, under("network.", theta) | statistics, batch.inputs)

        def transfer(theta: Weights) -> Tensor:
            errors = self.errors(run(theta).layers, teacher_maps, under("regressors.", theta))
            return self.settings.lambda_transfer * _weighted_sum(weights, errors)

        def label(theta: Weights) -> Tensor:
            return self.network.task.head.loss(run(theta).logits, batch.labels)

        steps: list[Callable[[Weights], Tensor]] = [*[transfer] * self.settings.inner_steps, label]
        for loss in steps:
            found = torch.autograd.grad(loss(theta), [*theta.values()], create_graph=True, allow_unused=True)
            for name, gradient in zip(real, found, strict=True):
                group = groups[real[name]]
                pull = group["momentum"] * velocity[name] + group["weight_decay"] * theta[name]
                velocity[name] = pull if gradient is None else pull + gradient
                theta[name] = theta[name] - group["lr"] * velocity[name]
        return label(theta)

    def pictures(self, batch: Batch) -> dict[str, Picture]:
        rows = list(dict.fromkeys((pair.teacher, pair.teacher_layer) for pair in self.pairs))
        columns = list(self.network.feature_maps())
        values = np.full((len(rows), len(columns)), np.nan)
        for pair, weight in zip(self.pairs, self._weigh(self.teacher_maps(batch.inputs)), strict=True):
            place = rows.index((pair.teacher, pair.teacher_layer)), columns.index(pair.student_layer)
            values[place] = weight.sum(1).mean().item()
        names = [f"{self.teacher_names[teacher]} {layer}" for teacher, layer in rows]
        return {"pair_weights": HeatMap(values, names, columns, "Weights from teacher to student layers")}

    def _weigh(self, teacher_maps: list[matching.TeacherMaps]) -> list[Tensor]:
        return [meta(taught.pooled) for meta, taught in zip(self.meta, teacher_maps, strict=True)]


def _weighted_sum(weights: list[Tensor], errors: list[Tensor]) -> Tensor:
    return torch.stack([(w * e).sum(1).mean() for w, e in zip(weights, errors, strict=True)]).sum()
