"""A network as an ONNX graph."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from shiftune_models.arrays import Shape
from shiftune_models.errors import ShiftuneError, first_words

if TYPE_CHECKING:
    from onnx import ModelProto

LARGE_BYTES = 1024  # ONNX Runtime needs smaller tensors, such as shapes, in the graph itself
_SCENE_SIZE = (176, 304)  # No backbone was trained on this, so none takes a short cut for it.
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


def _set_aside(graph: Any, weights: dict[str, Any]) -> None:
    from onnxscript import ir

    for value in graph.initializers.values():
        tensor = value.const_value
        key = str(len(weights))
        if tensor.nbytes >= LARGE_BYTES:
            weights[key] = tensor
            value.const_value = ir.ExternalTensor(key, None, None, tensor.dtype, shape=tensor.shape, name=key)


def trace(
    network: nn.Module,
    pick: Callable[[Any], Tensor],
    shape: Shape,
    input_name: str,
    output_name: str,
    free: Sequence[str] = (),
) -> "ModelProto":
    """`pick` makes the graph's one output from the network's. `free` names axes after the batch's."""
    copied = copy.deepcopy(network).cpu()
    copied.register_forward_hook(lambda module, inputs, outputs: pick(outputs))
    axes = dict(enumerate(("batch", *free)))
    return _exported(nn.Sequential(copied), torch.zeros(2, *shape), axes, [input_name], [output_name])


def trace_maps(network: nn.Module, levels: Sequence[Sequence[int]], count: int) -> "ModelProto":
    """Trace a network that turns a list of one scene's maps into `count` others, at any height and width.

    `levels` has the stride and the channels of each input.
    """
    example = [torch.zeros(1, channels, *(x // stride for x in _SCENE_SIZE)) for stride, channels in levels]
    axes = [dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC) for _ in levels]
    inputs, outputs = [f"in{n}" for n in range(len(levels))], [f"out{n}" for n in range(count)]
    copied = copy.deepcopy(network).cpu().to(memory_format=torch.contiguous_format)
    return _exported(copied, example, axes, inputs, outputs)


def _exported(
    network: nn.Module, example: Any, axes: Any, inputs: list[str], outputs: list[str]
) -> "ModelProto":
    from shiftune_models.io.onnx_nodes import OPSET

    silenced = logging.root.manager.disable
    logging.disable(logging.ERROR)  # the exporter narrates each of its attempts
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network.eval(),
                (example,),
                input_names=inputs,
                output_names=outputs,
                dynamic_shapes=(axes,),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        weights = _aside.get()
        if weights is not None:
            _set_aside(program.model.graph, weights)
        exported = program.model_proto
    except Exception as error:  # of tracing, or of an operator that ONNX lacks
        raise ShiftuneError(
            f"torch cannot export this network to ONNX ({first_words(error.__cause__ or error)}). "
            "`shiftune promote` serves it without ONNX."
        ) from error
    finally:
        logging.disable(silenced)
    for node in exported.graph.node:
        del node.metadata_props[:]  # stack traces, with local paths
    return exported
