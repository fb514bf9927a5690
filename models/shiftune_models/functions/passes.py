"""Reading features and scores from a user's model, by hooks that leave it the user's own."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from shiftune_models.errors import listed
from shiftune_models.functions.mistakes import LoopError
from shiftune_models.functions.pooling import Layout, cells, feature_maps, layout_of, pooled
from shiftune_models.methods.adapter import SourceStatistics, batch_norms
from shiftune_models.nets import calling
from shiftune_models.nets.calling import Scores
from shiftune_models.nets.network import Outputs
from shiftune_models.nets.runtime import in_bf16, keeping_random_states, widened

_LISTED_LAYERS = 30


@dataclass
class Pass:
    """It holds what the hooks saw of one pass."""

    layer_output: Any
    mask: Tensor | None
    head_output: Any
    is_training: bool
    output: Any = None  # It stays None if the loop calls the model's parts, and not the model.
    inputs: Any = None


class _LayerReached(Exception):
    """It ends a pass of which only the layer's output is wanted."""


class _Hooks:
    """They only store what they see, so torch.compile can trace them. A copied model gets idle ones."""

    def __init__(self) -> None:
        self.is_on = False
        self.is_ours = False  # The adapter makes this pass, and not the loop.
        self.ends_at_layer = False
        self.is_on_source = False  # The loop has asked for the source's statistics.
        self.has_evaluated = False  # The loop has made an eval pass with the target's.
        self.statistics: dict[nn.Module, SourceStatistics] = {}
        self.layer_output: Any = None
        self.mask: Tensor | None = None
        self.head_output: Any = None
        self.latest: Pass | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Hooks, ()

    def _counts(self, module: nn.Module) -> bool:
        """A pass without gradients never counts, and one in eval mode never replaces one in training."""
        if self.is_ours or not self.is_on:
            return self.is_ours
        return torch.is_grad_enabled() and (module.training or not (self.latest and self.latest.is_training))

    def after_layer(self, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        if self.is_on:
            self.layer_output = output
            self.mask = kwargs.get("attention_mask")
            if self.ends_at_layer:
                raise _LayerReached

    def after_head(self, module: nn.Module, args: Any, output: Any) -> None:
        if self._counts(module):
            self.head_output = output
            self.latest = Pass(self.layer_output, self.mask, output, module.training)

    def after_model(self, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        if self.statistics and not (self.is_ours or self.is_on_source or module.training):
            self.has_evaluated = True
        if self._counts(module):
            named = args[0] if args and isinstance(args[0], Mapping) else kwargs
            mask = named.get("attention_mask", self.mask)
            self.latest = Pass(
                self.layer_output, mask, self.head_output, module.training, output, (args, kwargs)
            )

    def around_norm(self, norm: nn.Module, *unused: Any) -> None:
        """The loop's own passes, and any recomputation, update the source's statistics."""
        if self.is_on and norm.training and not (self.is_ours or self.is_on_source):
            self.statistics[norm].trade(norm)

    def take(self) -> Pass | None:
        """Return the latest pass, and keep no reference to its graph."""
        latest = self.latest
        self.latest = self.layer_output = self.head_output = self.mask = None
        return latest


class Passes:
    """It makes the adapter's own passes through a model, and reads those that the loop makes."""

    def __init__(
        self,
        model: nn.Module,
        layer: str | nn.Module,
        forward: Callable[..., Any] | None,
        predict: Callable[[Any], Any] | None,
    ) -> None:
        self.model = model
        self._names = {module: name for name, module in model.named_modules() if name}
        self._layer = _find_layer(self._names, layer)
        self._parameter = next(model.parameters(), torch.empty(0))  # It moves with the model.
        self._forward = forward
        self._predict = predict
        self._hooks = _Hooks()
        self._handles = ExitStack()
        self._layout: Layout | None = None  # The first pass shows this, and all that follows.
        self._body: tuple[nn.Module, Layout] | None = None  # the last before the layer to give positions
        self._head: nn.Module | None = None
        self._gives_probabilities = False
        self.ends_in_sigmoid = False
        self.gives_maps = False
        self.gives_boxes = False
        self._later: set[nn.Module] = set()  # the modules that run after the layer first has

    @property
    def device(self) -> torch.device:
        return self._parameter.device

    @property
    def is_dense(self) -> bool:
        return self.gives_maps or self.gives_boxes

    def attach(self, statistics: Mapping[nn.Module, SourceStatistics]) -> None:
        hooks, keep = self._hooks, self._handles.enter_context
        hooks.is_on = True
        hooks.statistics = dict(statistics)
        keep(self._layer.register_forward_hook(hooks.after_layer, with_kwargs=True))
        keep(self.model.register_forward_hook(hooks.after_model, with_kwargs=True))
        if self._head is not None:
            keep(self._head.register_forward_hook(hooks.after_head))
        for norm in statistics:
            keep(norm.register_forward_pre_hook(hooks.around_norm))
            keep(norm.register_forward_hook(hooks.around_norm, always_call=True))

    def detach(self) -> None:
        self._handles.close()
        self._hooks.is_on = False
        self._hooks.take()

    @property
    def has_evaluated(self) -> bool:
        return self._hooks.has_evaluated

    @contextmanager
    def on_source(self) -> Iterator[None]:
        """Tell the hooks that the source's statistics are in the model already."""
        self._hooks.is_on_source = True
        try:
            yield
        finally:
            self._hooks.is_on_source = False

    def detach_after(self, objective: Tensor) -> None:
        """Wait for the end of its backward pass, which may run layers again."""
        if self._hooks.is_on:
            engine = torch.autograd.Variable._execution_engine
            objective.register_hook(lambda gradient: engine.queue_callback(self.detach))

    def of_loop(self) -> Pass:
        """Return the loop's latest pass with gradients."""
        found = self._hooks.take()
        if found is None or found.layer_output is None:
            raise LoopError(
                "The adapter was called, but the model has made no pass with gradients since its last call. "
                "Call `adapter(loss)` once after each `model(x)`, and give `run.adapt` the model that trains."
            )
        return found

    def run(self, batch: Any, augment: Callable[[Any], Any] | None = None) -> Pass:
        """Pass a feed's batch through the model, in whichever mode that is in."""
        batch = calling.moved(batch, self.device)
        if augment:
            batch = calling.changed(batch, Tensor.clone)  # It may work in place.
            is_tuple = calling.has_items(batch)
            batch = calling.like_tuple(batch, [augment(batch[0]), *batch[1:]]) if is_tuple else augment(batch)
        hooks = self._hooks
        hooks.is_ours = True
        returned = None
        try:
            with suppress(_LayerReached):
                returned = calling.run_forward(self.model, batch, self._forward)
        finally:
            hooks.is_ours = False
        found = hooks.latest or Pass(hooks.layer_output, hooks.mask, None, self.model.training)
        hooks.take()
        found.output = returned if found.output is None else found.output
        return found

    def run_on_target(self, batch: Any, augment: Callable[[Any], Any] | None) -> Pass:
        """Make a pass with gradients. A detector's is in eval mode, since in training it needs labels.

        Its batch norm goes on learning the statistics, and its heads are skipped unless they have some.
        """
        if not self.gives_boxes:
            return self.run(batch, augment)
        norms = {norm for norm in batch_norms(self.model) if norm.training}
        self._hooks.ends_at_layer = self._later.isdisjoint({self._layer, *norms})
        try:
            with _in_eval_mode(module for module in self.model.modules() if module not in norms):
                return self.run(batch)
        finally:
            self._hooks.ends_at_layer = False

    def _scores(self, found: Pass, by_head: bool = False) -> Scores:
        if by_head:
            return calling.scores_of(found.head_output)
        return calling.scores_of(found.output, self._predict)

    def _logits(self, scores: Tensor, by_head: bool = False) -> Tensor:
        scores = widened(scores)
        return calling.as_logits(scores) if self._gives_probabilities and not by_head else scores

    def _maps(self, found: Pass) -> list[Tensor]:
        assert self._layout is not None
        return feature_maps(found.layer_output, self._layout)

    def samples_in(self, found: Pass, by_head: bool) -> int:
        return len(self._maps(found)[0] if self.gives_boxes else self._scores(found, by_head))

    def read(self, found: Pass, by_head: bool = False) -> tuple[Scores, Tensor]:
        """Return the scores, and a row of features for each sample."""
        assert self._layout is not None
        scores = self._scores(found, by_head)
        output = self._maps(found)[0] if self.is_dense else found.layer_output
        features = pooled(output, len(scores), found.mask, self._layout)
        return self._logits(scores, by_head) if isinstance(scores, Tensor) else scores, features

    def read_classes(self, found: Pass, by_head: bool = False, seed: Sequence[int] = ()) -> Outputs:
        """Return the rows that a method reads: the samples, or for masks and boxes some cells of the maps.

        One score is read as the second of two classes. The methods that suit other tasks read no logits.
        """
        if not self.is_dense:
            logits, features = self.read(found, by_head)
        else:
            features = cells(self._maps(found), seed)
            logits = features.new_zeros(len(features), 1)
        if self.gives_maps:
            logits = self._logits(cells(calling.leaves(self._scores(found, by_head)), seed), by_head)
        assert isinstance(logits, Tensor)
        logits = logits.logit(1e-6) if self.ends_in_sigmoid and not by_head else logits
        logits = nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits
        return Outputs({"features": features}, logits)

    def look(self, batch: Any) -> Pass:
        """Make a pass in eval mode and full precision, and leave everything as it was."""
        pending = self._hooks.take()
        with self._looking(), ExitStack() as stack:
            if not self._hooks.is_on:
                self.attach({})
                stack.callback(self.detach)
            found = self._first_pass(batch) if self._layout is None else self.run(batch)
        self._hooks.latest = pending
        return found

    def look_beneath(self, batch: Any) -> Tensor:
        """Return the mean of the last sequence or feature map that comes before the layer."""
        if self._body is None:
            raise LoopError("No sequence or feature map comes before the layer.")
        (module, layout), seen = self._body, list[Any]()
        with module.register_forward_hook(lambda module, args, output: seen.append(output)):
            found = self.look(batch)
        return pooled(seen[-1] if seen else None, len(self._scores(found)), found.mask, layout)

    def _first_pass(self, batch: Any) -> Pass:
        """Learn how to read this model, from the order of its modules and the shapes of their outputs."""
        ran: list[tuple[nn.Module, torch.Size]] = []
        channels: list[tuple[nn.Module, int]] = []  # of each map

        def note(module: nn.Module, args: Any, output: Any) -> None:
            first = next(iter(output.values()), None) if isinstance(output, Mapping) else output
            if isinstance(first, Tensor) and first.ndim == 4:
                channels.append((module, first.shape[1]))
            is_dense = isinstance(output, Tensor) and not output.is_nested
            ran.append((module, output.shape if is_dense else torch.Size([0])))

        with ExitStack() as handles, calling.SigmoidWatch() as sigmoids:
            for module in self._names:
                if not isinstance(module, torch.jit.ScriptModule):
                    handles.enter_context(module.register_forward_hook(note))
            found = self.run(batch)
        order = [module for module, _ in ran]
        if self._layer not in order:
            running = _outermost_first([self._names[module] for module in dict.fromkeys(order)])
            raise LoopError(f"The layer {self._names[self._layer]!r} never runs. These do: {running}.")
        scores = self._scores(found)
        end = order.index(self._layer) + 1
        self._later = set(order[end:])
        if not isinstance(scores, Tensor):
            self.gives_boxes = True
            self._head = self._layer  # Nothing later is read, so the loop may call an inner module.
            self._layout = layout_of(order[:end])
            return found
        self.gives_maps = scores.ndim == 4
        is_tuple = calling.has_items(found.output) and len(found.output) > 1
        is_features = is_tuple and scores is found.layer_output and not self._predict
        if is_features or not scores.is_floating_point():
            wrong = "the features of the layer" if is_features else "whole numbers"
            raise LoopError(
                f"The model's predictions are {wrong}. Give `run.adapt` a `predict=` that picks the logits, "
                "or the values, from the model's output."
            )
        self._layout = layout_of(order[:end])
        last = max((n for n, (_, shape) in enumerate(ran[:end], 1) if len(shape) > 2), default=end)
        self._body = (
            (order[last - 1], layout_of(order[:last])) if last < end and not self.gives_maps else None
        )
        self._gives_probabilities = calling.are_probabilities(scores)
        self.ends_in_sigmoid = sigmoids.gave(scores)
        heads = [x for x, shape in ran if shape.numel() == scores.numel() and list(x.parameters())]
        if self.gives_maps:  # They may be resized after the last module.
            heads = [x for x, count in channels if count == scores.shape[1] and list(x.parameters())]
        self._head = heads[-1] if heads else None
        return found

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        is_fast = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)  # It would skip layers, or make nested tensors.
        try:
            with _in_eval_mode(self.model.modules()), torch.no_grad():
                yield
        finally:
            torch.backends.mha.set_fastpath_enabled(is_fast)

    @contextmanager
    def _looking(self) -> Iterator[None]:
        buffers = [(x, name, own, own.clone()) for x in self.model.modules() for name, own in _buffers(x)]
        # Compiling for these passes could change how the training passes are compiled.
        eager = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
        try:
            with eager, self.evaluating(), keeping_random_states(self.device), in_bf16(self.device, False):
                yield
        finally:
            for module, name, own, values in buffers:
                own.data.copy_(values)  # Through `data`, a backward pass that is pending sees no change.
                module._buffers[name] = own


@contextmanager
def _in_eval_mode(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Each module gets its own mode back, so frozen batch norm stays frozen."""
    modes = [(module, module.training) for module in modules]
    for module, _ in modes:
        module.training = False  # Some modules change their weights in `eval`.
    try:
        yield
    finally:
        for module, mode in modes:
            module.training = mode


def _buffers(module: nn.Module) -> list[tuple[str, Tensor]]:
    """A lazy module's have no values yet, and an expanded one cannot be written to."""
    return [
        (k, x)
        for k, x in module.named_buffers(recurse=False)
        if not nn.parameter.is_lazy(x) and x.is_contiguous()
    ]


def _find_layer(names: Mapping[nn.Module, str], layer: str | nn.Module) -> nn.Module:
    modules = {name: module for module, name in names.items()}
    name = names.get(layer) if isinstance(layer, nn.Module) else str(layer).removeprefix("_orig_mod.")
    if name not in modules:
        raise LoopError(f"The model has no layer {layer!r}. It has {_outermost_first(list(modules))}.")
    return modules[name]


def _outermost_first(names: list[str]) -> str:
    return listed(sorted(names, key=lambda name: name.count(".")), _LISTED_LAYERS)


def first_input(found: Pass) -> Tensor | None:
    """Return the first tensor that the model was called with."""
    return next(iter(calling.leaves(found.inputs or ())), None)
