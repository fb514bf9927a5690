"""Writing an ONNX model of any size, whole or not at all.

One file holds at most 2 GB, so larger weights go into a second one. That is named by its content, so an
earlier export keeps its own until the model's file has been replaced.
"""

import glob
import hashlib
from collections.abc import Callable
from pathlib import Path

import onnx
from onnx.external_data_helper import set_external_data

from shiftune_models.io.files import locked, staged

_MOST_BYTES = 2_000_000_000  # this leaves room for the metadata, within protobuf's 2 GiB
_LEAST_MOVED_BYTES = 1024  # ONNX Runtime needs shapes and the like in the graph itself


def save_onnx(model: onnx.ModelProto, path: Path, check: Callable[[Path], None]) -> None:
    """`check` is given a copy of the file, and raises to keep it from replacing `path`."""
    path = path.resolve()
    size = sum(part.ByteSize() for part in (*model.graph.initializer, *model.graph.node))
    with locked(path):
        files = _weight_files(path)
        try:
            with staged(path) as scratch:
                if size < _MOST_BYTES:
                    onnx.save(model, scratch)
                    check(scratch)
                else:
                    files.add(_save_apart(model, scratch, path, check))
        finally:
            for unused in files - _weight_files(path):
                unused.unlink(missing_ok=True)


def _save_apart(model: onnx.ModelProto, scratch: Path, path: Path, check: Callable[[Path], None]) -> Path:
    """Write the graph to `scratch` and its weights beside `path`, and return the weights' file."""
    constants = (attribute.t for node in model.graph.node for attribute in node.attribute)
    tensors = [x for x in (*model.graph.initializer, *constants) if len(x.raw_data) >= _LEAST_MOVED_BYTES]
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.raw_data)
    weights = path.with_name(f"{path.name}.{digest.hexdigest()[:12]}.data")
    with staged(weights) as written:
        with written.open("wb") as stream:
            for tensor in tensors:
                offset = stream.tell()
                set_external_data(tensor, written.name, offset, stream.write(tensor.raw_data))
                tensor.ClearField("raw_data")
        onnx.save(model, scratch)
        check(scratch)
        for entry in (entry for tensor in tensors for entry in tensor.external_data):
            if entry.key == "location":
                entry.value = weights.name
        onnx.save(model, scratch)
    return weights


def _weight_files(path: Path) -> set[Path]:
    """Return those beside it that the export at `path` names."""
    beside = path.parent.glob(f"{glob.escape(path.name)}.*.data")
    return {file for file in beside if path.is_file() and file.name.encode() in path.read_bytes()}
