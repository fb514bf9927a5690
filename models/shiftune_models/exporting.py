"""`export`: a model as one ONNX file, with its preprocessing and class names inside."""

import copy
import json
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from shiftune_models.data.pixels import Array
from shiftune_models.errors import InputError, ShiftuneError, first_words
from shiftune_models.files import PathLike, check_output_file, staged
from shiftune_models.onnx_graphs import OPSET, OUTPUTS, add_labels, read_columns, sample_columns
from shiftune_models.predictor import Predictor, as_predictor

EXPORT_VERSION = 1
_TOLERANCE, _CHECKED_ROWS = 1e-3, 3


class _Whole(nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.encoder, self.network = copy.deepcopy(predictor.encoder), copy.deepcopy(predictor.network)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(self.encoder(inputs)["pooled"] if self.encoder else inputs).logits.softmax(1)


def export(model: Predictor | PathLike, output: PathLike, *, allow_factory: str | None = None) -> Path:
    """Write ONNX with a free batch size. ONNX Runtime has to agree with the model before the file is kept."""
    path = Path(output)
    check_output_file(path, "model.onnx")
    if path.suffix.lower() != ".onnx":
        raise InputError(f"The export is ONNX. Name a file such as {path.with_suffix('.onnx')}.")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # before anything imports ONNX Runtime
    predictor = as_predictor(model, "cpu", allow_factory)
    whole, shape = _Whole(predictor).cpu().eval(), predictor.config.model.input_shape
    columns, random = predictor.config.model.columns, np.random.default_rng(0)
    inputs = random.random((_CHECKED_ROWS, *shape), dtype=np.float32)
    name = "images" if len(shape) == 3 else "vectors"
    exported, feed = _traced(whole, torch.from_numpy(inputs[:2]), name), {name: inputs}
    if columns:
        read_columns(exported.graph, columns)
        exported.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
        feed, inputs = sample_columns(columns, _CHECKED_ROWS, random)
    add_labels(exported.graph, predictor.classes)
    facts = {"version": EXPORT_VERSION, "classes": predictor.classes, "preprocessing": _describe(predictor)}
    onnx.helper.set_model_props(exported, {key: json.dumps(value) for key, value in facts.items()})
    with staged(path) as scratch, torch.no_grad():
        _save_checked(exported, scratch, feed, whole(torch.from_numpy(inputs)).numpy())
    return path


def _traced(whole: nn.Module, example: Tensor, name: str) -> onnx.ModelProto:
    silenced = logging.root.manager.disable
    logging.disable(logging.ERROR)  # the exporter narrates each of its attempts
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                whole,
                (example,),
                input_names=[name],
                output_names=[OUTPUTS[0]],
                dynamic_shapes=({0: "batch"},),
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


def _describe(predictor: Predictor) -> dict[str, Any]:
    """What is left for the caller to do."""
    model = predictor.config.model
    if model.columns:
        return {"kind": "table", "columns": [column.name for column in model.columns]}
    if len(model.input_shape) == 1:
        return {"kind": "vectors", "shape": model.input_shape}
    colour = "RGB" if model.input_shape[0] == 3 else "grey"
    steps = ["turn upright", "lay on white", f"convert to {colour}", "resize bilinearly", "divide by 255"]
    return {"kind": "images", "shape": model.input_shape, "steps": steps}


def _save_checked(exported: onnx.ModelProto, path: Path, feed: dict[str, Array], expected: Array) -> None:
    import onnxruntime

    try:
        onnx.save(exported, path)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        found = session.run([OUTPUTS[0]], feed)[0]
    except OSError:
        raise
    except Exception as error:  # such as a network over ONNX's 2 GB, or one that fixes its batch size
        raise ShiftuneError(f"The ONNX export of this network does not run: {first_words(error)}") from error
    if found.shape != expected.shape or not np.allclose(found, expected, atol=_TOLERANCE):
        raise ShiftuneError("ONNX Runtime gives other probabilities than the model, so nothing was written.")
