"""The adapter of a user's own loop: it draws the target's batches, counts the steps, and reports."""

import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.settings import Choice, Setting, declared
from shiftune_models.errors import InputError, first_words, warn_once
from shiftune_models.functions import distributed
from shiftune_models.functions.decoding import autoencoder_with
from shiftune_models.functions.feeds import Feed, shuffled
from shiftune_models.functions.mistakes import LoopError, OptimiserWatch
from shiftune_models.functions.passes import Pass, Passes, first_input
from shiftune_models.inputs.tensors.batches import Look
from shiftune_models.methods import METHODS, with_roles
from shiftune_models.methods.adapter import Adapter, batch_norms, join_passes, term_settings
from shiftune_models.methods.base import Losses, Method
from shiftune_models.nets.calling import Scores
from shiftune_models.nets.network import NetworkShape
from shiftune_models.nets.runtime import RandomStream, keeping_random_states, widened
from shiftune_models.training.learner import REPORTS, Report

_BATCH_NORMS = Choice(("per_domain", "joint"))
_BATCH_NORM = Setting("per_domain", _BATCH_NORMS, _BATCH_NORMS)
_SIZING_ROWS = 8
_COMPARED_ROWS = 64
_PROBED_STEPS = 16
_EVALUATED = (
    "The loop evaluates the model, whose batch norm holds the target's statistics. If that is on source "
    "data, put it in `with adapter.on_source():`, or its figures will be too low."
)
_CURES = {"labels": "Call `adapter(loss, labels=y)`", "decoder": "Give `run.adapt` a `decoder=`"}


def can_run(method: str, offers: Set[str]) -> bool:
    """Return whether a loop that offers these inputs can run the method."""
    found = METHODS.find(method)
    reads_outputs = issubclass(found, Method) and found.learner == Method.learner and not found.runs_network
    return reads_outputs and offers >= set(found.loop_inputs)


def adapter_settings(method: str, tuned: bool = False) -> dict[str, Setting]:
    """Return the settings that the adapter reads. A `tuned` search turns the added terms on."""
    found = METHODS.find(method)
    own = declared(found.Settings)
    shared = {"batch_norm": _BATCH_NORM} | term_settings(tuned) if found.needs_target else {}
    settings = own | {name: each for name, each in shared.items() if name not in own}
    unread = ("discriminator_layer", "use_names", "lambda_target_label")
    return with_roles(method, {name: each for name, each in settings.items() if name not in unread})


class Observer(Protocol):
    """It follows a trial. If it also has `stepped(adapter)`, that is called after every step."""

    def adapted(self, adapter: "LoopAdapter") -> None: ...

    def report(self, report: Report) -> None:
        """This is called about 20 times, and may raise `Stopped`."""


@dataclass(frozen=True)
class Loop:
    """This is what `Run.adapt` was told of the loop."""

    passes: Passes
    open_feeds: Callable[[], tuple[Any, Any]]
    steps: int
    augment: Callable[[Any], Any] | None
    decoder: nn.Module | None


class LoopAdapter:
    """Call it on each step's loss, and give its `parameters()` to the optimiser.

    It is no `nn.Module`, so that a model which keeps it in an attribute does not store its `networks`.
    """

    def __init__(self, config: Config, loop: Loop, observer: Observer | None) -> None:
        self.steps = loop.steps
        self.steps_done = 0
        self._config = config
        self._loop = loop
        self._passes = loop.passes
        self._observer = observer
        self._values = defaultdict[str, list[Tensor]](list)  # since the last report
        self._reported = 0
        self._features = deque[tuple[Tensor, Tensor]](maxlen=_PROBED_STEPS)
        self._batches: Iterator[Any] | None = None
        # This is the first step's input, and whether its features could learn.
        self._first_source: tuple[Tensor | None, bool] = None, True
        given = {
            "augment": loop.augment,
            "decoder": loop.decoder,
            "batch_norm": batch_norms(self.model) or None,
        }
        self.offers = {name for name, offered in given.items() if offered is not None}
        if not can_run(config.method, {*_CURES}):
            raise LoopError(f"The method {config.method} cannot run in a training function. Choose another.")
        self._require(self.offers | {"labels"})
        if "torch._dynamo" in sys.modules:  # Code that was compiled without the hooks would never call them.
            torch.compiler.reset()
        self.core = self._build_core() if METHODS[config.method].needs_target else None
        self.networks = nn.Module() if self.core is None else self.core
        self._learning = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if not self._learning:  # An optimiser refuses an empty list.
            self.networks.nothing = nn.Parameter(torch.empty(0))
        self.networks.to(self._passes.device)
        self._in_step = distributed.InStep(self.model, self.networks)
        self._watch = OptimiserWatch(self.model)
        # In production, nobody closes the adapter of a loop that stops early.
        self._detach = weakref.finalize(self, self._passes.detach)

    @property
    def model(self) -> nn.Module:
        return self._passes.model

    @cached_property
    def _feeds(self) -> tuple[Any, Any]:
        return self._loop.open_feeds()

    @property
    def target(self) -> Feed:
        return self._feeds[0]

    @property
    def validation(self) -> Feed | None:
        return self._feeds[1]

    @property
    def ends_in_sigmoid(self) -> bool:
        """Return whether the scores that `infer` has given came from a sigmoid."""
        return self._passes.ends_in_sigmoid

    @property
    def is_checked(self) -> bool:
        """Return whether the loop has made its first update, and shown none of the usual mistakes."""
        return self._watch.is_checked

    def _require(self, offers: set[str]) -> None:
        method = self._config.method
        for name in set(METHODS[method].loop_inputs) - offers:
            raise LoopError(
                f"The method {method} needs the loop's {name}. {_CURES[name]}, or choose another."
            )

    def _build_core(self) -> Adapter:
        """One pass in eval mode gives the sizes. No random number of the user's is drawn."""
        config, passes = self._config, self._passes
        batch = next(self.target.fixed(range(min(len(self.target), _SIZING_ROWS))))
        try:
            found = passes.look(batch)
        except (RuntimeError, TypeError, ValueError, AttributeError) as error:
            if isinstance(error, InputError | torch.OutOfMemoryError | torch.AcceleratorError):
                raise
            raise LoopError(
                f"The model fails on a batch of the target, which holds {self.target.look} "
                f"({type(error).__name__}: {first_words(error)}). Give `run.adapt` a `forward=` that does to "
                "a batch what your loop does."
            ) from error
        outputs = passes.read_classes(found)
        rebuilds = "decoder" in METHODS[config.method].loop_inputs
        if passes.is_dense:
            if rebuilds:
                raise LoopError(f"The method {config.method} cannot do masks or boxes. Choose another.")
            self.offers = self.offers - {"decoder"} | ({"maps"} if passes.gives_maps else set())
        input_shape = tuple(_rebuilt(found).shape[1:]) if rebuilds else ()
        shape = NetworkShape({"features": outputs.features.shape[1:]}, outputs.logits.shape[1], input_shape)
        known = adapter_settings(config.method)
        params = {name: value for name, value in config.params.items() if name in known}
        with RandomStream(config.train.seed, torch.device("cpu")).active():
            core = Adapter(
                config.method, params, shape, autoencoder=autoencoder_with(self._loop.decoder, input_shape)
            )
        # A user's decoder may rely on `view`, and so on the usual layout.
        core.to(outputs.features.dtype).to(memory_format=torch.contiguous_format)
        if _BATCH_NORM.check("batch_norm", params.get("batch_norm", _BATCH_NORM.default)) == "per_domain":
            core.split_batch_norm(self.model)
        passes.attach(core.statistics_by_norm)
        return core

    def __call__(self, loss: Tensor, labels: Any = None) -> Tensor:
        """Return the batch's mean `loss` with the method's terms added. Without gradients, it is no step."""
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._step)(loss, labels)
        return self._step(loss, labels)

    def _step(self, loss: Tensor, labels: Any) -> Tensor:
        if not torch.is_grad_enabled():
            return loss
        self._check_call(loss, labels)
        objective, values = loss, {"label_loss": loss}
        if self.core is not None:
            objective, losses = self._adapted(self.core, loss, labels)
            values = {f"{name}_loss": value for name, value in losses.items()} | self.core.method.measures
            if not self.is_checked and objective is not loss:
                self._watch.expect_gradient(objective)
        self.steps_done += 1
        if self.steps_done == self.steps:
            self._passes.detach_after(objective)
            self._batches = None  # This ends the loader's workers.
        self._in_step.before_backward(loss)
        if self._observer is not None:
            for name, value in values.items():
                self._values[name].append(value.detach())
        if REPORTS * self.steps_done // self.steps > REPORTS * (self.steps_done - 1) // self.steps:
            with self._in_step.reporting():
                self._report()
        if self._observer is not None and hasattr(self._observer, "stepped"):
            self._observer.stepped(self)
        return objective

    def _check_call(self, loss: Tensor, labels: Any) -> None:
        if self.steps_done >= self.steps:
            raise LoopError(
                f"The adapter was called more than steps={self.steps} times. `steps` counts its calls, one "
                "for each batch of each epoch: give `epochs * len(loader)`, also with gradient accumulation."
            )
        if self.is_checked:
            return
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise LoopError("Give the adapter the batch's mean loss: one number, in a tensor with gradients.")
        if labels is not None:
            self.offers.add("labels")
        self._require(self.offers)
        self._watch.before_call(self._learning)

    def _adapted(self, core: Adapter, loss: Tensor, labels: Any) -> tuple[Tensor, Losses]:
        passes = self._passes
        on_source = passes.of_loop()
        if passes.has_evaluated and self.model.training:
            warn_once(_EVALUATED)
        by_head = on_source.output is None
        seed = self._config.train.seed, distributed.rank(), self.steps_done
        source = passes.read_classes(on_source, by_head, seed)
        rows, device = len(source.logits), source.features.device
        if rows < 2:  # An epoch's last batch may be too small for a covariance or a kernel.
            return loss, {"label": loss}
        if self._batches is None:
            size = self.target.batch_size or passes.samples_in(on_source, by_head)
            self._batches = self.target.batches(
                size, self._config.train.seed, distributed.rank(), distributed.world_size()
            )
            self._first_source = first_input(on_source), source.features.requires_grad
            core.to(device)  # The model may have moved since `adapt`.
        plain = next(self._batches)
        augment = self._loop.augment if core.terms.lambda_self_training else None
        on_target = passes.run_on_target(plain, augment)
        target = passes.read_classes(on_target, by_head, seed)
        if self._observer is not None:
            self._features.append((source.features.detach(), target.features.detach()))

        def guide() -> Tensor:
            if passes.is_dense and augment is None:  # That saves a pass.
                return target.logits
            with passes.evaluating():
                return passes.read_classes(passes.run(plain), by_head, seed).logits

        inputs = (
            torch.cat([_rebuilt(on_source), _rebuilt(on_target)])
            if "decoder" in core.method.loop_inputs
            else None
        )
        reads_labels = core.terms.self_training_guard or "labels" in core.method.loop_inputs
        classes = _classes(None if passes.is_dense else labels, source.logits) if reads_labels else None
        batch, outputs = join_passes(source, target, classes, inputs)
        return core(loss, batch, outputs, self.steps_done / self.steps, guide)

    def _report(self) -> None:
        """A report's step is on the config's scale, since `steps` may differ from trial to trial."""
        step = self._config.train.steps * self.steps_done // self.steps
        if self._observer is None or step == self._reported:
            return
        curves = {name: widened(torch.stack(each)).mean().item() for name, each in self._values.items()}
        if self.core is not None:
            curves |= self.core.method.logged((self.steps_done - 1) / self.steps)
        self._values.clear()
        self._reported = step
        with keeping_random_states(self._passes.device):
            self._observer.report(Report(step, curves))

    @contextmanager
    def on_source(self) -> Iterator[None]:
        """Give batch norm the source's statistics, for a `with` block around the loop's own validation."""
        with self._passes.on_source(), nullcontext() if self.core is None else self.core.on_source():
            yield

    def infer(self, batch: Any, from_source: bool = False) -> tuple[Scores, Tensor]:
        """Return the scores and the features of a feed's batch. This changes nothing that training uses."""
        with self.on_source() if from_source else nullcontext():
            scores, features = self._passes.read(self._passes.look(batch))
        if isinstance(scores, Tensor) and scores.ndim == 2:  # Maps are decoded on their device.
            scores = scores.float().cpu()
        return scores, features.float().cpu()

    def infer_beneath(self, batch: Any, from_source: bool = False) -> Tensor:
        """Return features from before the layer, which may be pretrained where the layer itself is new."""
        with self.on_source() if from_source else nullcontext():
            return self._passes.look_beneath(batch).float().cpu()

    def doubts(self) -> list[str]:
        """Return warnings about the loop's first step, which a search shows before its trials."""
        given, can_learn = self._first_source
        found = []
        if not can_learn:
            found.append(
                "The layer's output has no gradient, so aligning it changes nothing. Name a layer that "
                "trains. If it is checkpointed, pass `use_reentrant=False`."
            )
        if given is not None and self.validation is not None:
            batch = next(
                self.validation.fixed(shuffled(len(self.validation))[:_COMPARED_ROWS], _COMPARED_ROWS)
            )
            scored = first_input(self._passes.look(batch))
            if scored is not None and not Look.of(given).has_scale_of(Look.of(scored)):
                found.append(
                    f"The loop gives the model {Look.of(given)}, but the validation data gives it "
                    f"{Look.of(scored)}. If the loop prepares its batches, do that in `forward=` too."
                )
        return found

    def discriminator_inputs(self, rows: int) -> tuple[Array, Array] | None:
        """Return up to `rows` of each domain's features from the latest steps."""
        if not self._features:
            return None
        source, target = (
            torch.cat(part)[-rows:].float().cpu().numpy() for part in zip(*self._features, strict=True)
        )
        return source, target

    def close(self) -> None:
        """Take the hooks off the model. `infer` goes on working."""
        self._detach()
        self._watch.close()
        self._in_step.close()
        self._batches = None

    def parameters(self) -> Iterator[nn.Parameter]:
        """Return those of the method's own networks. A method that has none gives one of size 0."""
        return self.networks.parameters()

    def state_dict(self) -> dict[str, Tensor]:
        return self.networks.state_dict() | {"steps_done": torch.tensor(self.steps_done)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.networks.load_state_dict({name: x for name, x in state.items() if name != "steps_done"})
        self.steps_done = int(state["steps_done"])

    def __deepcopy__(self, memo: object) -> Self:
        """A model that holds it can then be copied."""
        return self


def _classes(labels: Any, logits: Tensor) -> Tensor:
    """Return the source rows' classes. Without labels, the predictions show self-training their shares."""
    if labels is None:
        return logits.argmax(1)
    labels = torch.as_tensor(labels, device=logits.device)
    if labels.shape[:1] != logits.shape[:1]:
        raise LoopError(f"The adapter got labels of shape {tuple(labels.shape)} for {len(logits)} samples.")
    labels = labels.reshape(len(logits), -1)
    return labels.argmax(1) if labels.shape[1] > 1 else labels[:, 0].long()


def _rebuilt(found: Pass) -> Tensor:
    inputs = first_input(found)
    if inputs is None or not inputs.is_floating_point():
        raise LoopError("DSN rebuilds the model's input, so the loop has to call `model(x)` on floats.")
    return widened(inputs)
