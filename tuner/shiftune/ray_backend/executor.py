"""Running a search's work on Ray. That is slow to import, and a light search never does so."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from shiftune.engine.backbones import Machine
from shiftune.engine.coordinator import Coordinator
from shiftune.engine.executor import Executor, InDriver
from shiftune.engine.plan import Plan
from shiftune.engine.trial_queue import uses_gpu
from shiftune.engine.workload import Workload
from shiftune.ray_backend.local_head import end_head_in_advance, has_ray, head_for, head_in_advance
from shiftune.specs.spec import Spec
from shiftune.system.environment import address_to_join
from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.nets.pretrained import ENCODER_ROWS
from shiftune_models.training.features import portions
from shiftune_models.training.preparation import PreparedData

if TYPE_CHECKING:
    from shiftune.ray_backend.pool import WorkerPool

logger = logging.getLogger(__name__)

T = TypeVar("T")
# These limit one call that encodes, since its answer passes through Ray's object store.
_MOST_BATCHES = 256
_MOST_VALUES = 40_000_000
_CALLS_A_WORKER = 2  # whose answers the driver holds at once


class OnRay(Executor):
    def __init__(self, spec: Spec, store: ArrayStore, stack: ExitStack) -> None:
        super().__init__(spec, store, stack)
        if address_to_join():
            slots = self._pool.slots
            self.machine = Machine(slots.count * slots.cpus, slots.gpus > 0)
        stack.enter_context(head_for(spec))  # It starts while the data is prepared.

    def suited_to(self, plan: Plan) -> Executor:
        if has_ray() or not plan.is_light:
            return self
        end_head_in_advance()
        return InDriver(self.spec, self.store, self.stack)

    @cached_property
    def _pool(self) -> "WorkerPool":
        """Wait for Ray, which is put off until there is work."""
        self.stack.enter_context(head_in_advance())  # It starts while Ray is imported.
        from shiftune.ray_backend import cluster, pool

        self.stack.enter_context(cluster.connected())
        return self.stack.enter_context(closing(pool.WorkerPool(cluster.slots_for(self.spec))))

    def start(self, most: int | None) -> int:
        slots = self._pool.slots  # This comes first, so that the head starts while Ray is imported.
        from shiftune.ray_backend.cluster import live_nodes

        self._pool.slots = replace(slots, limit=most, count=min(slots.count, most or slots.count))
        lack = self._pool.slots.lack(live_nodes())
        if lack:
            logger.warning("%s", lack)
        return self._pool.slots.count

    @property
    def has_gpu(self) -> bool:
        return self._pool.slots.gpus > 0

    def encode(self, prepared: PreparedData, model: ModelConfig, digest: str, rows: Array) -> Iterable[Array]:
        from shiftune.ray_backend.pool import encode_chunk

        self.note(f"Computing the features of {len(rows):,} samples with {model.backbone}, once.")
        most = max(min(_MOST_BATCHES, _MOST_VALUES // (ENCODER_ROWS * math.prod(model.trained_shape))), 1)
        step = ENCODER_ROWS * min(math.ceil(len(rows) / (ENCODER_ROWS * self._pool.slots.count)), most)
        parts = portions(model, self.store.open(digest), rows, step)
        calls = [(prepared.weights_of(model), model, digest, part) for part in parts]
        at_once = _CALLS_A_WORKER * self._pool.slots.count
        for start in range(0, len(calls), at_once):
            yield from chain(*self.map("Computing features", encode_chunk, calls[start : start + at_once]))

    def map(self, what: str, work: Callable[..., T], calls: Sequence[Sequence[Any]]) -> list[T]:
        from shiftune.ray_backend.pool import on_worker
        from shiftune.ray_backend.transfer import Driver

        threads = max(int(self._pool.slots.cpus), 1)
        driver = Driver.of(self.spec, self.store, self.spec.method or ())
        return self._pool.map(what, on_worker, [(driver, threads, work, call) for call in calls])

    def run_trials(self, coordinator: Coordinator, workload: Workload) -> None:
        from shiftune.ray_backend.cluster import live_nodes
        from shiftune.ray_backend.transfer import Driver
        from shiftune.ray_backend.tune_loop import run_trials

        self._pool.close()  # The trials need its cores and GPUs.
        slots, space = self._pool.slots, coordinator.plan.space
        spare = slots.spare(live_nodes(), slots.count)
        if spare and (space.simple or not all(map(uses_gpu, space.methods))):
            self.note(f"Up to {spare} more that use no GPU run beside them, on CPU cores.")
        run_trials(coordinator, workload, Driver.of(self.spec, self.store, space.methods), slots)
