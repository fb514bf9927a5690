"""Calling a user's own model on a batch of their own form, in a trial and in production alike."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from shiftune_models.errors import InputError, listed

Batch = Any  # a tensor, a list of texts, or a tuple or a mapping of those
Scores = Tensor | Sequence[Mapping[str, Tensor]]  # a row or a map for each sample, or else its boxes
_DETECTED = {"boxes", "labels", "scores"}


class Pictures(list[Tensor]):
    """A batch of pictures that may differ in size, as torchvision's detectors read them."""


def are_texts(batch: Batch) -> bool:
    return isinstance(batch, list | tuple) and bool(batch) and isinstance(batch[0], str)


def has_items(batch: Batch) -> bool:
    """Return whether it is a tuple or a list of several parts, such as inputs and labels."""
    return isinstance(batch, list | tuple) and not (are_texts(batch) or isinstance(batch, Pictures))


def changed(batch: Batch, change: Callable[[Tensor], Any]) -> Batch:
    """Return the batch with each of its tensors changed. A mapping and a named tuple keep their type."""
    if isinstance(batch, Tensor):
        return change(batch)
    if isinstance(batch, Pictures):
        return Pictures(map(change, batch))
    if isinstance(batch, Mapping):
        return like_mapping(batch, {key: changed(value, change) for key, value in batch.items()})
    return like_tuple(batch, [changed(item, change) for item in batch]) if has_items(batch) else batch


def like_mapping(batch: Any, values: dict[str, Any]) -> Batch:
    """A tokenizer's own mapping has a method `to`, which a user's `forward` may call."""
    return type(batch)(values) if hasattr(batch, "to") else values


def like_tuple(batch: Any, items: list[Any]) -> Batch:
    is_named = hasattr(batch, "_fields") and len(items) == len(batch)
    return type(batch)(*items) if is_named else tuple(items)


def leaves(batch: Batch) -> list[Tensor]:
    found: list[Tensor] = []
    changed(batch, found.append)
    return found


def picture_in(batch: Batch) -> Tensor:
    """Return the first picture of a batch, with its channels first."""
    found = next((values for values in leaves(batch) if values.ndim in (3, 4)), None)
    if found is None:
        raise InputError("Masks and boxes belong to pictures, and a batch holds none as a tensor.")
    return found[0] if found.ndim == 4 else found


def moved(batch: Batch, device: torch.device) -> Batch:
    return changed(batch, lambda values: values.to(device))


def rows_in(batch: Batch) -> int:
    if isinstance(batch, Mapping):
        return rows_in(next(iter(batch.values())))
    return rows_in(batch[0]) if has_items(batch) else len(batch)


def unwrapped(model: nn.Module) -> nn.Module:
    """Return the model without the wrappers of `torch.compile` and of training on several devices."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    inner = model._modules.get("_orig_mod")
    return model if inner is None else unwrapped(inner)


def own_weights(model: nn.Module) -> bytes:
    """Return the model's own state_dict as safetensors, which needs a copy of each weight that is tied."""
    state = unwrapped(model).state_dict()
    others = [key for key, value in state.items() if not isinstance(value, Tensor)]
    if others:
        raise InputError(f"The model's state_dict can hold only tensors, and not {listed(others)}.")
    plain = {
        key.replace("_orig_mod.", ""): value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for key, value in state.items()
    }
    return safetensors.torch.save(plain)


def run_forward(model: nn.Module, batch: Batch, forward: Callable[..., Any] | None) -> Any:
    """Run a batch by `forward(batch)` or `forward(model, batch)`, or else in the usual way."""
    if forward is None:
        return call_model(model, batch)
    wanted = inspect.signature(forward).parameters.values()
    required = [x for x in wanted if x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD]
    return forward(model, batch) if len(required) > 1 else forward(batch)


def call_model(model: nn.Module, batch: Batch) -> Any:
    """Give the model a tuple's first item, or as keywords those keys of a mapping that it names."""
    inputs = batch[0] if has_items(batch) else batch
    if not isinstance(inputs, Mapping):
        return model(inputs)
    names = inspect.signature(unwrapped(model).forward).parameters
    named = {key: value for key, value in inputs.items() if key in names}
    if named:
        return model(**named)
    if any(x.kind is x.VAR_KEYWORD for x in names.values()):
        return model(**inputs)
    tensors = leaves(inputs)
    return model(tensors[0] if len(tensors) == 1 else inputs)


def scores_of(output: Any, predict: Callable[[Any], Any] | None = None) -> Scores:
    """Return the logits, the values or the boxes in a model's output."""
    found = predict(output) if predict else output
    if has_items(found) and found and isinstance(found[0], Mapping) and found[0].keys() >= _DETECTED:
        return list(found)
    if hasattr(found, "logits"):
        found = found.logits
    elif isinstance(found, Mapping):
        found = found.get("logits", found.get("out", list(found.values())))
    if has_items(found):  # A loss may come first.
        found = next((x for x in found if isinstance(x, Tensor) and x.ndim), None)
    if not isinstance(found, Tensor) or found.ndim not in (0, 1, 2, 4):
        shown = f"has the shape {tuple(found.shape)}" if isinstance(found, Tensor) else "holds no tensor"
        raise InputError(
            f"The model's output, a {type(output).__name__}, {shown}. Give run.adapt a function `predict=` "
            "that turns it into a row of logits, or one number, for each sample. A segmenter's logits are "
            "N x C x H x W, and a detector gives a list of dicts with `boxes`, `labels` and `scores`."
        )
    return found if found.ndim >= 2 else found.reshape(-1, 1)


def are_probabilities(scores: Tensor) -> bool:
    return scores.shape[1] > 1 and bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 0.01).all())


def as_logits(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=1e-30).log()


class SigmoidWatch(torch.overrides.TorchFunctionMode):
    """Within a `with` block, it notes the latest sigmoid. Only that tells one probability from one logit."""

    _latest = torch.empty(0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        is_resized = name == "interpolate" and any(x is self._latest for x in args)
        if is_resized or name in ("sigmoid", "sigmoid_", "special_expit"):
            self._latest = result
        return result

    def gave(self, scores: Scores) -> bool:
        if not isinstance(scores, Tensor):
            return False
        return self._latest.flatten().float().cpu().equal(scores.flatten().float().cpu())
