"""Telling a GPU's faults from a trial's, so that one bad GPU costs no trial."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field

logger = logging.getLogger(__name__)

_MOST_STRIKES = 2


@dataclass(frozen=True)
class Gpu:
    node: str
    ids: str
    host: str = field(default="", compare=False)
    problem: str | None = field(default=None, compare=False)  # why torch cannot use it
    fault: str | None = field(default=None, compare=False)  # how this one fails its test

    def __str__(self) -> str:
        return f"GPU {self.ids} of {self.host}"


class GpuHealth:
    def __init__(self) -> None:
        self._admitted: dict[Gpu, bool] = {}  # with whether torch can use it
        # The trials that died on each since one last got further there, and how.
        self._strikes: dict[Gpu, list[tuple[int, str]]] = defaultdict(list)
        self._suspects: set[Gpu] = set()
        self.retired: dict[Gpu, str] = {}  # with the reason

    @property
    def has_any(self) -> bool:
        """Return whether any is admitted, if only on a node that is gone and may come back."""
        return bool(self._admitted)

    def admits(self, gpu: Gpu) -> bool:
        """Return whether its worker gets trials. Where torch can use no GPU at all, they run on the CPU."""
        reason = gpu.fault or (any(self._admitted.values()) and gpu.problem)
        if reason:
            self._retire(gpu, reason)
        elif gpu not in self._suspects:
            self.retired.pop(gpu, None)
            self._admitted[gpu] = not gpu.problem
        return gpu not in self.retired

    def progressed(self, gpu: Gpu) -> None:
        if gpu not in self._suspects:
            self._strikes.pop(gpu, None)

    def strike(self, gpu: Gpu, trial: int, cause: str, has_other: bool) -> bool:
        """Note a worker's death on this GPU, and return whether that retires it."""
        self._strikes[gpu].append((trial, cause))
        if has_other and len(self._strikes[gpu]) >= _MOST_STRIKES:
            self._suspects.add(gpu)
            self._retire(gpu, f"Workers keep dying on it: {cause}")
        return gpu in self._suspects

    def acquit(self, trial: int) -> None:
        """Forget the deaths of a trial that dies wherever it runs."""
        for gpu, strikes in self._strikes.items():
            strikes[:] = [strike for strike in strikes if strike[0] != trial]
            if gpu in self._suspects and len(strikes) < _MOST_STRIKES:
                self._suspects.remove(gpu)
                logger.warning("%s gets trials again, since trial %d fails on others too.", gpu, trial)

    def _retire(self, gpu: Gpu, reason: str) -> None:
        if gpu not in self.retired:
            logger.warning("%s gets no more trials. %s", gpu, reason)
        self.retired[gpu] = reason
        self._admitted.pop(gpu, None)
