"""The device that Ray gave this worker, and whether it works."""

import logging
import re
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import ray
import torch

from shiftune.engine.gpus import Gpu
from shiftune_models.data import batches
from shiftune_models.nets import devices

logger = logging.getLogger(__name__)

T = TypeVar("T")
_TEST_SECONDS = 120
# Most of these are a plain RuntimeError in torch.
_DEVICE_ERROR = re.compile(r"CUDA error|CUDA driver|HIP error|cuDNN error|CUBLAS_STATUS|CUSOLVER_STATUS")


def inspect_gpu() -> Gpu | None:
    """Test the GPU that Ray has assigned, if any. A worker without one can still see them all."""
    ids = ray.get_gpu_ids()
    if not ids:
        return None
    batches.set_gpu_share(_share())
    found: Future[tuple[str | None, str | None]] = Future()
    threading.Thread(target=lambda: found.set_result(_test()), daemon=True).start()
    try:
        problem, fault = found.result(_TEST_SECONDS)
    except TimeoutError:
        problem, fault = None, f"It hangs: a small test took over {_TEST_SECONDS} s."
    node = ray.get_runtime_context().get_node_id()
    return Gpu(node, ",".join(map(str, ids)), socket.gethostname(), problem, fault)


def _test() -> tuple[str | None, str | None]:
    try:
        problem = devices.why_no_gpu()
        return problem, None if problem else devices.device_fault(devices.choose_device(None))
    except Exception as error:  # even asking a broken card for its name fails
        return None, f"{type(error).__name__}: {error}".splitlines()[0]


def device_of(gpu: Gpu | None) -> torch.device:
    return devices.choose_device("cpu" if gpu is None or gpu.problem or gpu.fault else None)


def may_be_the_gpus(error: Exception) -> bool:
    """Return whether the error spoils the process. If it is the trial's fault, another GPU will show that."""
    if isinstance(error, torch.OutOfMemoryError) and torch.cuda.is_initialized():
        free, total = torch.cuda.mem_get_info()
        return free + torch.cuda.memory_reserved() < _share() * total / 2  # other programs hold the rest
    return isinstance(error, torch.AcceleratorError) or bool(_DEVICE_ERROR.search(str(error)))


def on_own_device(work: Callable[[torch.device], T]) -> T:
    """Do the work on this worker's GPU, or on the CPU if that fails."""
    device = device_of(inspect_gpu())
    try:
        return work(device)
    except Exception as error:
        if device.type == "cpu" or not may_be_the_gpus(error):
            raise
        logger.warning("A GPU of %s failed, so its work moves to the CPU: %s", socket.gethostname(), error)
    return work(torch.device("cpu"))


def _share() -> float:
    return ray.get_runtime_context().get_assigned_resources().get("GPU", 1)
