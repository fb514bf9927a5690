"""`export`: a model as ONNX, with its preprocessing and its task's outputs inside."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, ShiftuneError, first_words
from shiftune_models.inference.onnx_files import save_onnx
from shiftune_models.inference.predictor import Predictor, as_predictor
from shiftune_models.inputs import kind_of
from shiftune_models.io.files import PathLike, check_output_file
from shiftune_models.io.onnx_nodes import OWN_PREFIX, Nodes
from shiftune_models.io.weights_aside import weights_aside

EXPORT_VERSION = 1
_CHECKED_ROWS = 3


def export(model: Predictor | PathLike, output: PathLike, *, allow_factory: str | None = None) -> Path:
    """Write the model as ONNX. ONNX Runtime has to agree with the model before the file is kept.

    The file holds the preprocessing, the classes' names and any threshold. Weights of over 2 GB go into a
    second file beside it, `NAME.onnx.HASH.data`, which has to stay with it.

    >>> export("model", "model.onnx").name
    'model.onnx'
    """
    path = Path(output)
    if path.suffix.lower() != ".onnx" and not path.is_dir():
        raise InputError(f"The export is ONNX. Name a file such as {path.with_suffix('.onnx')}.")
    check_output_file(path, "model.onnx", _is_export)
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # before anything imports ONNX Runtime
    predictor = as_predictor(model, "cpu", allow_factory)
    config = predictor.config
    encoder = predictor.encoder
    kind = kind_of(config.model)
    with weights_aside() as aside:
        exported = predictor.model.to_onnx("features" if encoder else kind.name)
        exported = encoder.onnx_before(exported, kind.name) if encoder else exported
    inputs = [each.name for each in exported.graph.input]
    _calibrate(exported.graph, predictor)
    predictor.task.outputs.add_to_onnx(exported.graph)
    feed, encoded = kind.encoding.onnx_inputs(exported, config.model, _CHECKED_ROWS)
    facts: dict[str, Any] = {
        "version": EXPORT_VERSION,
        **predictor.task.to_dict(),
        "preprocessing": kind.encoding.onnx_preprocessing(config.model),
    }
    if config.data.time_step:
        facts["preprocessing"] |= {"time_step": config.data.time_step, "time_unit": config.data.time_unit}
    if config.decision:
        facts["decision"] = vars(config.decision)
    if encoder:
        feed |= encoder.onnx_feed(encoded, inputs)
        facts |= encoder.onnx_facts(inputs)
    onnx.helper.set_model_props(exported, {key: json.dumps(value) for key, value in facts.items()})
    agrees = partial(predictor.task.outputs.agree_with_onnx, predictor.infer(encoded))
    save_onnx(exported, aside, path, lambda written: _check(written, feed, agrees))
    return path


def _is_export(path: Path) -> bool:
    try:
        earlier = onnx.load(path, load_external_data=False)
    except DecodeError:
        return False
    return {"version", "preprocessing"} <= {entry.key for entry in earlier.metadata_props}


def _calibrate(graph: onnx.GraphProto, predictor: Predictor) -> None:
    nodes = Nodes("temperature")
    raw = f"{OWN_PREFIX}uncalibrated"
    calibrated = predictor.task.calibration.apply_onnx(nodes, raw, predictor.config.temperature)
    if calibrated != raw:
        last = next(node for node in graph.node if "probabilities" in node.output)
        last.output[0] = raw
        nodes.add("Identity", calibrated, output="probabilities")
        graph.node.extend(nodes)


def _check(path: Path, feed: dict[str, Array], agrees: Callable[[dict[str, Array]], bool]) -> None:
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        found = dict(zip(names, session.run(names, feed), strict=True))
    except OSError:
        raise
    except Exception as error:  # such as from a network that fixes its batch size
        raise ShiftuneError(f"The ONNX export of this network does not run: {first_words(error)}") from error
    if not agrees(found):
        raise ShiftuneError("ONNX Runtime gives other answers than the model, so nothing was written.")
