"""`export`: a model as one ONNX file, with its preprocessing and its task's outputs inside."""

import json
import os
from pathlib import Path

import numpy as np
import onnx

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, ShiftuneError, first_words
from shiftune_models.inference.predictor import Predictor, as_predictor
from shiftune_models.inputs import kind_of
from shiftune_models.io.files import PathLike, check_output_file, staged
from shiftune_models.io.onnx_nodes import OWN_PREFIX, Nodes

EXPORT_VERSION = 1
_TOLERANCE, _CHECKED_ROWS = 1e-3, 3


def export(model: Predictor | PathLike, output: PathLike, *, allow_factory: str | None = None) -> Path:
    """Write ONNX with a free batch size. ONNX Runtime has to agree with the model before the file is kept.

    The file holds the preprocessing, the classes' names and any threshold.

    >>> export("model", "model.onnx").name
    'model.onnx'
    """
    path = Path(output)
    check_output_file(path, "model.onnx")
    if path.suffix.lower() != ".onnx":
        raise InputError(f"The export is ONNX. Name a file such as {path.with_suffix('.onnx')}.")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # before anything imports ONNX Runtime
    predictor = as_predictor(model, "cpu", allow_factory)
    described, task = predictor.config.model, predictor.task
    kind, encoder = kind_of(described), predictor.encoder
    exported = predictor.model.to_onnx("features" if encoder else kind.name)
    exported = encoder.onnx_before(exported, kind.name) if encoder else exported
    _calibrate(exported.graph, predictor)
    task.add_onnx_outputs(exported.graph)
    feed, encoded = kind.onnx_inputs(exported, described, _CHECKED_ROWS)
    facts = {"version": EXPORT_VERSION, **task.to_dict(), "preprocessing": kind.onnx_preprocessing(described)}
    facts |= {"decision": vars(rule)} if (rule := predictor.config.decision) else {}
    if encoder:
        feed, facts = feed | encoder.onnx_feed(encoded), facts | encoder.onnx_facts()
    onnx.helper.set_model_props(exported, {key: json.dumps(value) for key, value in facts.items()})
    with staged(path) as scratch:
        _save_checked(exported, scratch, feed, predictor.infer(encoded))
    return path


def _calibrate(graph: onnx.GraphProto, predictor: Predictor) -> None:
    nodes, raw = Nodes("temperature"), f"{OWN_PREFIX}uncalibrated"
    if (tempered := predictor.task.tempered_onnx(nodes, raw, predictor.config.temperature)) != raw:
        last = next(node for node in graph.node if "probabilities" in node.output)
        last.output[0] = raw
        nodes.add("Identity", tempered, output="probabilities")
        graph.node.extend(nodes)


def _save_checked(exported: onnx.ModelProto, path: Path, feed: dict[str, Array], expected: Array) -> None:
    import onnxruntime

    try:
        onnx.save(exported, path)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        found = session.run(["probabilities"], feed)[0]
    except OSError:
        raise
    except Exception as error:  # such as a network over ONNX's 2 GB, or one that fixes its batch size
        raise ShiftuneError(f"The ONNX export of this network does not run: {first_words(error)}") from error
    if found.shape != expected.shape or not np.allclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE):
        raise ShiftuneError("ONNX Runtime gives other probabilities than the model, so nothing was written.")
