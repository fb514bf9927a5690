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

if TYPE_CHECKING:
    from onnx import ModelProto


def trace(
    network: nn.Module,
    pick: Callable[[Any], Tensor],
    shape: Shape,
    input_name: str,
    output_name: str,
    free: Sequence[str] = (),
) -> "ModelProto":
    """`pick` makes the graph's one output from the network's. `free` names axes after the batch's."""
    from shiftune_models.io.onnx_nodes import OPSET

    copied = copy.deepcopy(network).cpu()
    copied.register_forward_hook(lambda module, inputs, outputs: pick(outputs))
    silenced = logging.root.manager.disable
    logging.disable(logging.ERROR)  # the exporter narrates each of its attempts
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                nn.Sequential(copied).eval(),
                (torch.zeros(2, *shape),),
                input_names=[input_name],
                output_names=[output_name],
                dynamic_shapes=(dict(enumerate(("batch", *free))),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        assert program is not None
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
