"""Workers for what a search does outside its trials, such as computing features."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import ray

from shiftune.ray_backend.capacity import Slots
from shiftune_models.arrays import Array
from shiftune_models.errors import ShiftuneError

_MOST_DEATHS = 3  # for each worker


@ray.remote
class _Worker:
    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


class WorkerPool:
    """Its processes last until `close`, and then free their GPUs.

    Ray's tasks would not do: it ends a GPU task's process after each call, or else leaves that process on
    the GPU for good.
    """

    def __init__(self, slots: Callable[[], Slots]) -> None:
        """`slots` may wait for Ray, so it is called only once there is work."""
        self.slots = slots
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, int | None]] = {}  # by its answer: a worker, and its call if any

    def map(self, what: str, function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[Array]:
        """Return the result of each call. `what` names the work in an error."""
        count = min(self.slots().count, len(calls))
        waiting = deque(range(len(calls)))
        found: dict[int, Array] = {}
        deaths = 0
        while len(found) < len(calls):
            while len(self._idle) + len(self._busy) < count:
                self._start_worker()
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
                found[number] = np.array(result)  # a copy, which frees Ray's object store
        return [found[number] for number in range(len(calls))]

    def _start_worker(self) -> None:
        """It gets work only once it answers, since its node may never come."""
        slots = self.slots()
        worker = _Worker.options(num_cpus=slots.cpus, num_gpus=slots.gpus).remote()  # type: ignore[attr-defined]
        self._busy[worker.call.remote(int)] = worker, None

    def close(self) -> None:
        for worker in [*self._idle, *(worker for worker, _ in self._busy.values())]:
            ray.kill(worker)
        self._idle.clear()
        self._busy.clear()
