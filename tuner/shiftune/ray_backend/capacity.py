"""How many trials a cluster can run at once: on the nodes it has, and on those its autoscaler can add."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from packaging.version import Version

from shiftune.specs.spec import ResourcesSpec
from shiftune_models.errors import InputError

Node = Mapping[str, float]


@dataclass(frozen=True)
class Growth:
    """This is what an autoscaler can add."""

    types: Sequence[tuple[Node, int]] = ()  # each kind of worker, and the most of it
    most_workers: float = math.inf
    is_unknown: bool = False  # there is an autoscaler, and its node types cannot be seen from here

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Growth":
        """Read it from a cluster.yaml."""
        most = config.get("max_workers", 2)  # Ray's default
        types = [
            (kind.get("resources") or {}, kind.get("max_workers", most))
            for name, kind in config.get("available_node_types", {}).items()
            if name != config.get("head_node_type")
        ]
        # Ray finds out the resources that are not written only when it asks the cloud.
        known = [(node, count) for node, count in types if count and "CPU" in node]
        return cls(known, most, any(count and "CPU" not in node for node, count in types))


@dataclass(frozen=True)
class Slots:
    cpus: float  # that a trial gets
    gpus: float
    count: int  # the most that may run at once, as far as is known at the start
    growth: Growth = Growth()
    limit: int | None = None
    is_stated: bool = False  # the spec asks for these GPUs
    gpu_problem: str | None = None  # why torch can use none of them, if that is known
    workers: int = 1  # that train one trial together, each with these CPUs and GPUs

    def on(self, node: Node) -> int:
        by_cpu, gpus = int(node.get("CPU", 0) / self.cpus + 1e-9), int(node.get("GPU", 0))
        if not self.gpus:
            return by_cpu
        # A share of a GPU cannot straddle two of them.
        return min(by_cpu, gpus * int(1 / self.gpus + 1e-9))

    def lack(self, nodes: Sequence[Node]) -> str | None:
        """Return what to tell the user, if none of these nodes can run a trial."""
        if sum(map(self.on, nodes)) >= self.workers:
            return None
        need = f"No node that is up has the {self.cpus:g} CPUs and {self.gpus:g} GPUs of a trial"
        if self.workers > 1:
            need = f"The nodes that are up lack room for the {self.workers} workers of a trial"
        cure = "If none comes within minutes, `ray status` on the head says why."
        return f"{need}, so the search waits for one. {cure}"

    def wanted(self, nodes: Sequence[Node], idle: int = 0) -> int:
        """Return how many workers to ask for. Those that do not fit yet are the autoscaler's demand.

        `idle` ones hold a retired GPU, and do not count toward the limit.
        """
        live = sum(map(self.on, nodes)) // self.workers
        possible = 0
        workers = self.growth.most_workers
        for node, most in sorted(self.growth.types, key=lambda kind: -self.on(kind[0])):
            possible += self.on(node) * int(min(most, workers))
            workers -= min(most, workers)
        possible //= self.workers
        limit = self.limit and self.limit + idle
        if self.growth.is_unknown:
            possible = limit or 2 * live + 1
        return min(max(live, possible), limit or max(live, possible))

    def spare(self, nodes: Sequence[Node], workers: int, idle: int = 0) -> int:
        """Return how many trials that use no GPU fit beside so many workers that hold one."""
        has_spares = self.gpus and self.workers == 1
        return max(replace(self, gpus=0).wanted(nodes, idle) - workers, 0) if has_spares else 0

    def without_gpus(self, nodes: Sequence[Node]) -> "Slots":
        """Give up the GPUs, if the spec does not ask for them and that runs more trials at once."""
        count = replace(self, gpus=0).wanted(nodes)
        return self if self.is_stated or count <= self.wanted(nodes) else replace(self, gpus=0, count=count)


def find_slots(
    resources: ResourcesSpec, concurrency: int | None, nodes: Sequence[Node], growth: Growth
) -> Slots:
    """Count node by node, since Ray would wait for ever for eight CPUs on nodes that have four each."""
    kinds = [*nodes, *(node for node, _ in growth.types)]
    most_gpus, most_cpus = (max(node.get(kind, 0) for node in kinds) for kind in ("GPU", "CPU"))
    cpus, gpus = resources.cpus_per_trial, resources.gpus_per_trial
    if gpus is None and growth.is_unknown and not most_gpus and not most_cpus:
        raise InputError(
            "The cluster has no workers yet, and its node types cannot be seen. Set resources.gpus_per_trial."
        )
    gpus = min(most_gpus, 1) if gpus is None else gpus
    if resources.workers_per_trial > 1 and Version(version("ray")) < Version("2.51"):
        raise InputError("resources.workers_per_trial above 1 needs Ray 2.51 or later. Upgrade Ray.")
    is_stated = resources.gpus_per_trial is not None
    slots = Slots(cpus, gpus, 0, growth, concurrency, is_stated, workers=resources.workers_per_trial)
    if slots.wanted(nodes):
        return replace(slots, count=slots.wanted(nodes))
    room = replace(slots, workers=1, limit=None).wanted(nodes)
    if room:
        raise InputError(
            f"resources.workers_per_trial is {slots.workers}, but only {room} fit with {cpus:g} CPUs "
            f"and {gpus:g} GPUs each. Lower it, or lower cpus_per_trial or gpus_per_trial."
        )
    others = ", or can be added with more" if growth.types else ""
    if not most_cpus:
        raise InputError("The cluster has no node that runs trials, and cannot add one. Start a worker.")
    for key, wanted, most in (("gpus", gpus, most_gpus), ("cpus", cpus, most_cpus)):
        if wanted > most:
            raise InputError(
                f"resources.{key}_per_trial is {wanted:g}, but no node has more than {most:g} "
                f"{key[:3].upper()}s{others}. Lower it to {most:g}, or leave it out."
            )
    raise InputError(f"No node has both {cpus:g} CPUs and {gpus:g} GPUs. Lower resources.cpus_per_trial.")
