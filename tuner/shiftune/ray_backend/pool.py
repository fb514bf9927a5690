"""Workers for what a search does outside its trials, such as computing features."""

import copy
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import ray
import torch

from shiftune.ray_backend.capacity import Slots
from shiftune.ray_backend.devices import on_own_device
from shiftune.ray_backend.transfer import Driver
from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.errors import ShiftuneError
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.nets.pretrained import Encoder
from shiftune_models.nets.runtime import placed, using_threads

T = TypeVar("T")
_MOST_DEATHS = 3  # for each worker
_built: dict[str, Encoder] = {}  # a worker's latest encoder, which takes longer to build than a call to run


def on_worker(driver: Driver, threads: int, work: Callable[..., T], call: Sequence[Any]) -> T:
    driver.prepare_worker()
    with using_threads(threads):
        return on_own_device(lambda device: work(*call, driver.open, device))


def encode_chunk(
    weights: str, model: ModelConfig, digest: str, rows: Array, open_array: OpenArray, device: torch.device
) -> Array:
    key = f"{model} {weights} {device}"
    if key not in _built:
        _built.clear()
        _built[key] = placed(build_encoder(model, open_array(weights).tobytes()), device)
    return _built[key].encode(open_array(digest)[rows])


@ray.remote
class _Worker:
    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


class WorkerPool:
    """Its processes last until `close`, and then free their GPUs.

    Ray's tasks would not do: it ends a GPU task's process after each call, or else leaves that process on
    the GPU for good.
    """

    def __init__(self, slots: Slots) -> None:
        self.slots = slots
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, int | None]] = {}  # by its answer: a worker, and its call if any

    def map(self, what: str, function: Callable[..., T], calls: Sequence[Sequence[Any]]) -> list[T]:
        count = min(self.slots.count, len(calls))
        waiting = deque(range(len(calls)))
        found: dict[int, T] = {}
        deaths = 0
        while len(found) < len(calls):
            while len(self._idle) + len(self._busy) < count:
                worker = _Worker.options(num_cpus=self.slots.cpus, num_gpus=self.slots.gpus).remote()  # type: ignore[attr-defined]
                # It gets work only once it answers, since its node may never come.
                self._busy[worker.call.remote(int)] = worker, None
            while waiting and self._idle:
                worker = self._idle.pop()
                answer = worker.call.remote(function, *calls[waiting[0]])
                self._busy[answer] = worker, waiting.popleft()
            (answer,), _ = ray.wait(list(self._busy))
            worker, number = self._busy.pop(answer)
            try:
                result = ray.get(answer)
            except ray.exceptions.RayError as error:
                ray.kill(worker)
                deaths += 1
                if isinstance(error, ray.exceptions.RayTaskError) or deaths > _MOST_DEATHS * count:
                    self.close()
                    raise ShiftuneError(f"{what} failed: {getattr(error, 'cause', None) or error}") from error
                if number is not None:
                    waiting.append(number)
                continue
            self._idle.append(worker)
            if number is not None:
                found[number] = copy.deepcopy(result)  # A copy frees Ray's object store.
        return [found[number] for number in range(len(calls))]

    def close(self) -> None:
        for worker in [*self._idle, *(worker for worker, _ in self._busy.values())]:
            ray.kill(worker)
        self._idle.clear()
        self._busy.clear()
