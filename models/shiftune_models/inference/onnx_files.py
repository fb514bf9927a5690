"""Writing an ONNX model of any size, whole or not at all.

One file holds at most 2 GB, so larger weights go into a second one. That is named by its content, so an
earlier export keeps its own until the model's file has been replaced.
"""

import glob
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnx
from onnx.external_data_helper import ExternalDataInfo, set_external_data

from shiftune_models.io.files import locked, staged
from shiftune_models.io.weights_aside import LARGE_BYTES

_MOST_BYTES = 2_000_000_000


def save_onnx(
    model: onnx.ModelProto, aside: Mapping[str, Any], path: Path, check: Callable[[Path], None]
) -> None:
    """Save the graph, with the weights that `weights_aside` set `aside`.

    `check` gets a draft, and raises to keep it from replacing `path`.
    """

    def content(tensor: onnx.TensorProto) -> bytes:
        return aside[ExternalDataInfo(tensor).location].tobytes() if tensor.external_data else tensor.raw_data

    constants = (attribute.t for node in model.graph.node for attribute in node.attribute)
    every = (*model.graph.initializer, *constants)
    tensors = [tensor for tensor in every if tensor.external_data or len(tensor.raw_data) >= LARGE_BYTES]
    path = path.resolve()
    with locked(path):
        files = _weight_files(path)
        try:
            if model.ByteSize() + sum(tensor.nbytes for tensor in aside.values()) < _MOST_BYTES:
                for tensor in tensors:
                    tensor.raw_data = content(tensor)
                    tensor.ClearField("external_data")
                    tensor.ClearField("data_location")
            else:
                digest = hashlib.sha256()
                for tensor in tensors:
                    digest.update(content(tensor))
                weights = path.with_name(f"{path.name}.{digest.hexdigest()[:12]}.data")
                files.add(weights)
                with staged(weights) as draft, draft.open("wb") as stream:
                    for tensor in tensors:
                        span = stream.tell(), stream.write(content(tensor))
                        tensor.raw_data = b""  # `set_external_data` wants the field to be there
                        set_external_data(tensor, weights.name, *span)
                        tensor.ClearField("raw_data")
            with staged(path) as scratch:
                onnx.save(model, scratch)
                check(scratch)
        finally:
            for unused in files - _weight_files(path):
                unused.unlink(missing_ok=True)


def _weight_files(path: Path) -> set[Path]:
    """Return those beside it that the export at `path` names."""
    beside = path.parent.glob(f"{glob.escape(path.name)}.*.data")
    return {file for file in beside if path.is_file() and file.name.encode() in path.read_bytes()}
