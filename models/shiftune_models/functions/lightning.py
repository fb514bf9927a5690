"""Adapting a model that Lightning trains."""

import functools
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from shiftune_models.functions.mistakes import LoopError
from shiftune_models.functions.run import Run
from shiftune_models.functions.trainers import add_to_optimizer, count_batches, labels_in
from shiftune_models.nets.calling import call_model

_CHECKPOINT_KEY = "shiftune_adapter"


def adapt_lightning(run: Run, trainer: Any, layer: str | nn.Module, **options: Any) -> None:
    """Let `trainer.fit` adapt its module to the target. Call this before `fit`.

    `layer` is one of the module's, and the other options are those of `Run.adapt`. The trainer knows `steps`.

    >>> def own_training(run):
    ...     module, trainer = MyModule(), lightning.Trainer(max_epochs=10)
    ...     adapt_lightning(run, trainer, layer="body", target=new_site, validation=held_out)
    ...     trainer.fit(module, loader)
    ...     return module
    """
    for name in ("lightning.pytorch", "pytorch_lightning"):  # Each refuses the other's callbacks.
        package = sys.modules.get(name)
        if package and isinstance(trainer, package.Trainer):
            hooks = _Hooks(run, package.LightningModule, {"layer": layer, **options})
            own = {hook: getattr(hooks, hook) for hook in dir(hooks) if hook.startswith("on_")}
            trainer.callbacks.append(package.callbacks.LambdaCallback(**own))
            return
    raise LoopError(f"`adapt_lightning` takes Lightning's Trainer, and got a {type(trainer).__name__}.")


def _count_steps(trainer: Any) -> int:
    trainer.fit_loop.setup_data()
    updates = trainer.estimated_stepping_batches
    if not 0 < updates < math.inf:
        raise LoopError("Lightning cannot tell how long it will train. Give its Trainer `max_steps`.")
    return count_batches(updates, trainer.num_training_batches, trainer.accumulate_grad_batches)


def _only_network(module: nn.Module) -> Callable[[Any], Any]:
    """Return what runs a batch through a module that has no `forward` of its own."""
    networks = [child for child in module.children() if any(True for _ in child.parameters())]
    if len(networks) != 1:
        raise LoopError(
            f"{type(module).__name__} has no `forward`, so the target cannot be passed through it. Add one "
            "that returns the logits or the values."
        )
    return lambda batch: call_model(networks[0], batch)


class _Hooks:
    def __init__(self, run: Run, base: Any, options: dict[str, Any]) -> None:
        self._run = run
        self._base = base
        self._options = options
        self._resumed: dict[str, Any] | None = None

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        if not module.automatic_optimization:
            raise LoopError(
                "`adapt_lightning` needs automatic optimisation. Call `run.adapt` yourself, and pass your "
                "loss through its adapter before `manual_backward`."
            )
        options = dict(self._options)
        options["steps"] = options.get("steps") or _count_steps(trainer)
        if type(module).forward is self._base.forward and not options.get("forward"):
            options["forward"] = _only_network(module)
        adapter = self._run.adapt(module, **options)
        add_to_optimizer(trainer.optimizers[0], adapter)
        if self._resumed:
            adapter.load_state_dict(self._resumed)
        training_step = module.training_step

        @functools.wraps(training_step)
        def adapted_step(batch: Any, *arguments: Any, **keywords: Any) -> Any:
            found = training_step(batch, *arguments, **keywords)
            if isinstance(found, Mapping):
                return {**found, "loss": adapter(found["loss"], labels=labels_in(batch))}
            return adapter(found, labels=labels_in(batch)) if isinstance(found, Tensor) else found

        module.training_step = adapted_step

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        vars(module).pop("training_step", None)

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if self._run.adapter:
            checkpoint[_CHECKPOINT_KEY] = self._run.adapter.state_dict()

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        self._resumed = checkpoint.get(_CHECKPOINT_KEY)
