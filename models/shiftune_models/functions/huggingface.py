"""Adapting a model that Hugging Face's Trainer trains."""

import math
from collections.abc import Mapping, Sized
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader
from transformers import TrainerCallback

from shiftune_models.functions.mistakes import LoopError
from shiftune_models.functions.run import Run
from shiftune_models.functions.trainers import add_to_optimizer, count_batches, labels_in


def adapt_trainer(
    run: Run, trainer: Any, layer: str, *, target: Any = None, validation: Any = None, **options: Any
) -> None:
    """Let `trainer.train` adapt its model to the target. Call this before `train`.

    Data sets are batched as the trainer's own are, and `validation` is its `eval_dataset` by default. The
    other options are those of `Run.adapt`. The trainer knows `steps`.

    >>> def own_training(run):
    ...     trainer = Trainer(make_model(), arguments, train_dataset=source, eval_dataset=held_out)
    ...     adapt_trainer(run, trainer, layer="bert.pooler", target=new_site)
    ...     trainer.train()
    ...     return trainer.model
    """
    if validation is None and not isinstance(trainer.eval_dataset, dict):
        validation = trainer.eval_dataset
    data = {"target": _batched(trainer, target), "validation": _batched(trainer, validation)}
    trainer.add_callback(_Adaptation(run, trainer, {"layer": layer, **data, **options}))


def _batched(trainer: Any, data: Any) -> Any:
    """Return a loader with the trainer's collator for a data set of dicts, and anything else as it is."""
    is_indexed = isinstance(data, Sized) and hasattr(data, "__getitem__") and not isinstance(data, Mapping)
    if not is_indexed or hasattr(data, "iloc") or not len(data) or not isinstance(data[0], Mapping):
        return data
    own = trainer.get_test_dataloader(data)  # It drops the columns that the model does not read.
    return DataLoader(own.dataset, trainer.args.train_batch_size, collate_fn=own.collate_fn)


class _Adaptation(TrainerCallback):
    def __init__(self, run: Run, trainer: Any, options: dict[str, Any]) -> None:
        self._run = run
        self._trainer = trainer
        self._options = options

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if state.global_step:
            raise LoopError("`adapt_trainer` cannot go on from a checkpoint, which lacks the adapter.")
        trainer = self._trainer
        try:
            batches: float = len(given["train_dataloader"])
        except TypeError:  # It is a stream.
            batches = math.inf
        steps = count_batches(state.max_steps, batches, args.gradient_accumulation_steps)
        adapter = self._run.adapt(trainer.model, **{"steps": steps, **self._options})
        add_to_optimizer(trainer.optimizer, adapter)
        # The adapter needs each batch's mean loss, which the trainer then divides among the batches.
        trainer.model_accepts_loss_kwargs = False
        is_divided = getattr(trainer, "loss_is_scaled_for_ga", None) or trainer.compute_loss_func is not None
        compute_loss = trainer.compute_loss

        def adapted_loss(model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
            labels = labels_in(inputs)  # The trainer may take them out.
            loss = compute_loss(model, inputs, *arguments, **keywords)
            if not model.training or not isinstance(loss, Tensor):
                return loss
            share = trainer.current_gradient_accumulation_steps if is_divided else 1
            return adapter(loss.mean() * share, labels=labels) / share

        trainer.compute_loss = adapted_loss

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Clear the adapter's gradients, since the trainer clears only the model's."""
        assert self._run.adapter is not None
        self._run.adapter.networks.zero_grad()

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        del self._trainer.compute_loss
