"""A long run of a fixed network, on whichever of torch and ONNX Runtime is the faster for it here."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from shiftune_models.arrays import Array
from shiftune_models.data.batches import to_float

if TYPE_CHECKING:
    from onnx import ModelProto

WORTH_SECONDS = 120  # the export takes about 15, and saves up to a third
_ROWS = 4  # ONNX Runtime keeps the memory of its largest batch

Run = Callable[[Array], Array]


def _timed(run: Run, batch: Array) -> tuple[Array, float]:
    started = time.process_time()
    return run(batch), time.process_time() - started


def _on_onnx_runtime(graph: "ModelProto") -> Run:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
    name = graph.graph.input[0].name

    def run(batch: Array) -> Array:
        parts = to_float(torch.tensor(batch)).split(_ROWS)
        return np.concatenate([session.run(None, {name: part.numpy()})[0] for part in parts])

    return run


def on_fastest(run: Run, export: Callable[[], "ModelProto"], batches: Sequence[Array]) -> Iterator[Array]:
    """What `run` gives for each batch, but for the last digits."""
    first, seconds = _timed(run, batches[0])
    yield first
    if seconds / torch.get_num_threads() * (len(batches) - 1) > WORTH_SECONDS:
        try:
            found, its_seconds = _timed(other := _on_onnx_runtime(export()), batches[0])
            agrees = np.allclose(found, first, rtol=0, atol=1e-3 * abs(first).max())
            run = other if agrees and its_seconds < seconds else run
        except Exception:  # not every network exports, and torch does the same work
            pass
    yield from map(run, batches[1:])
