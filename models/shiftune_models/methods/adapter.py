"""The adapter: all that a method adds to a training loop, whether that is ours or a user's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from shiftune_models.configuration.recipe import Terms, recipe_with
from shiftune_models.configuration.settings import Params, Range, Setting, declared, take
from shiftune_models.data.batches import Batch
from shiftune_models.methods import METHODS, losses, warmup_of
from shiftune_models.methods.base import Losses, Method
from shiftune_models.methods.dsn import Autoencoder
from shiftune_models.methods.matching import Teacher
from shiftune_models.nets.network import NetworkShape, Outputs

_TUNED_TERMS = recipe_with(
    lambda_mcc={"default": 1.0, "search": Range(0.1, 5, log=True)},
    lambda_self_training={"default": 1.0, "search": Range(0.1, 3, log=True)},
    # An untrained network's guesses are noise, and learning them makes that noise certain.
    self_training_warmup={"default": 0.1},
    self_training_guard={"default": True},
)


def term_settings(tuned: bool) -> dict[str, Setting]:
    """Return the settings of the added terms, which a `tuned` search turns on."""
    return declared(Terms) | (_TUNED_TERMS if tuned else {})


def batch_norms(model: nn.Module) -> list[nn.Module]:
    """Return those that keep running statistics."""
    return [
        x for x in model.modules() if isinstance(x, nn.modules.batchnorm._BatchNorm) and x.track_running_stats
    ]


class SourceStatistics(nn.Module):
    """It holds a second copy of a batch norm's buffers."""

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        for name, buffer in norm.named_buffers(recurse=False):
            self.register_buffer(name, buffer.clone())

    def trade(self, norm: nn.Module) -> None:
        """The tensors trade places and are not copied, since a backward pass may still need their values."""
        ours: dict[str, Any] = self._buffers
        theirs: dict[str, Any] = norm._buffers
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            ours[name], theirs[name] = theirs[name], ours[name].to(theirs[name])  # The model may have moved.


class Adapter(nn.Module):
    """It holds a method's own networks, and adds its losses and the added terms to a label loss.

    It reads only what a network has put out. So `network` is one of ours, or just the shape of any other.
    """

    def __init__(
        self,
        method: str,
        params: Params,
        network: NetworkShape,
        teachers: Sequence[Teacher] = (),
        autoencoder: Autoencoder | None = None,
    ) -> None:
        super().__init__()
        found: Any = METHODS.find(method)
        extras = [teachers] * found.needs_teachers + [autoencoder] * ("decoder" in found.loop_inputs)
        self.method: Method = found(network, take(found.Settings, params), *extras)
        self.terms = take(Terms, params)
        self.source_statistics = nn.ModuleList()
        self.statistics_by_norm: dict[nn.Module, SourceStatistics] = {}

    def forward(
        self,
        label_loss: Tensor,
        batch: Batch,
        outputs: Outputs,
        progress: float,
        guide: Callable[[], Tensor],
        target_label_loss: Tensor | None = None,
    ) -> tuple[Tensor, Losses]:
        """Return the objective, and the unweighted losses that it sums.

        `guide` gives the logits that self-training learns from: those of the target's rows without
        augmentation or dropout. It is called only when they are needed.
        """
        own = self.method.losses(batch, outputs, progress)
        added = self._added_terms(batch, outputs, progress, guide)
        if target_label_loss is not None:
            added["target_label"] = target_label_loss
        label_weight = self.method.label_weight(progress)
        weighted = label_loss if label_weight == 1 else label_weight * label_loss
        parts = [weighted] if label_weight else []
        for weights, found in ((self.method.settings, own), (self.terms, added)):
            parts += [getattr(weights, f"lambda_{name}") * loss for name, loss in found.items()]
        return sum(parts[1:], parts[0]), {"label": label_loss, **own, **added}

    def _added_terms(
        self, batch: Batch, outputs: Outputs, progress: float, guide: Callable[[], Tensor]
    ) -> Losses:
        terms = self.terms
        if not (terms.lambda_mcc or terms.lambda_self_training):
            return {}
        logits = batch.target(outputs.logits)
        found = {}
        if terms.lambda_mcc:
            found["mcc"] = losses.class_confusion(logits, terms.mcc_temperature)
        if terms.lambda_self_training and progress >= terms.self_training_warmup:
            guesses = guide()
            loss = losses.self_training(logits, guesses, terms.self_training_threshold)
            if terms.self_training_guard:  # Guesses that fall into one class would only be made certain.
                loss = loss * losses.is_spread(guesses, batch.labels)
            found["self_training"] = loss
        return found

    @property
    def steady_from(self) -> float:
        """Return the progress from which every warm-up is over."""
        self_training = self.terms.self_training_warmup if self.terms.lambda_self_training else 0
        return max(self_training, warmup_of(self.method.name, vars(self.method.settings)))

    def split_batch_norm(self, model: nn.Module) -> None:
        """Keep the source's statistics here, for a model that reads each domain in a pass of its own.

        No layer is replaced, and the model's own buffers hold the target's statistics. Our own networks
        read both domains in one pass, with the layers of nets/normalisation.py.
        """
        self.statistics_by_norm = {norm: SourceStatistics(norm) for norm in batch_norms(model)}
        self.source_statistics = nn.ModuleList(self.statistics_by_norm.values())

    @contextmanager
    def on_source(self) -> Iterator[None]:
        """Let the model use and update the source's statistics, for the length of a `with` block."""
        self._swap_statistics()
        try:
            yield
        finally:
            self._swap_statistics()

    def _swap_statistics(self) -> None:
        for norm, kept in self.statistics_by_norm.items():
            kept.trade(norm)


def join_passes(
    source: Outputs, target: Outputs, labels: Tensor | None = None, inputs: Tensor | None = None
) -> tuple[Batch, Outputs]:
    """Return separate passes of the two domains as the one pass that a method reads.

    Only weighted MADA and self-training's guard need the source's `labels`, and only DSN needs the `inputs`
    of both. Where those are not given, the batch has rows without values.
    """
    layers = {name: torch.cat([rows, target.layers[name]]) for name, rows in source.layers.items()}
    logits = torch.cat([source.logits, target.logits])
    empty = logits.new_empty(len(logits), 0)
    inputs = empty if inputs is None else inputs
    labels = empty[: len(source.logits)] if labels is None else labels
    return Batch(inputs, labels), Outputs(layers, logits)
