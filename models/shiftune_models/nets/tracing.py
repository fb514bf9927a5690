"""A network as an ONNX graph."""

import copy
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from shiftune_models.arrays import Shape
from shiftune_models.errors import ShiftuneError, first_words
from shiftune_models.io.weights_aside import set_aside

if TYPE_CHECKING:
    from onnx import ModelProto

_SCENE_SIZE = (176, 304)  # No backbone was trained on this, so none takes a short cut for it.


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
        set_aside(program.model.graph)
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
