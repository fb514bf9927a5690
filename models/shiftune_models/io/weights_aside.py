"""Keeping large weights out of ONNX graphs while those are joined."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

LARGE_BYTES = 1024  # ONNX Runtime needs smaller tensors, such as shapes, in the graph itself.
_aside = ContextVar[dict[str, Any] | None]("aside", default=None)


@contextmanager
def weights_aside() -> Iterator[dict[str, Any]]:
    """Yield the weights of the graphs traced in here, which hold only their keys as external locations.

    Joining graphs copies them several times, and protobuf cannot merge a message of over 2 GB.
    """
    weights: dict[str, Any] = {}
    token = _aside.set(weights)
    try:
        yield weights
    finally:
        _aside.reset(token)


def set_aside(graph: Any) -> None:
    """Take a traced graph's large weights out of it, if this is within `weights_aside`."""
    from onnxscript import ir

    weights = _aside.get()
    if weights is None:
        return
    for value in graph.initializers.values():
        tensor = value.const_value
        key = str(len(weights))
        if tensor.nbytes >= LARGE_BYTES:
            weights[key] = tensor
            value.const_value = ir.ExternalTensor(key, None, None, tensor.dtype, shape=tensor.shape, name=key)
