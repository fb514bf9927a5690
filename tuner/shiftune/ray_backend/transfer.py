"""Getting prepared arrays to the node that a trial runs on, once."""

import getpass
import tempfile
from dataclasses import dataclass
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from shiftune_models.arrays import Array
from shiftune_models.data.store import ArrayStore
from shiftune_models.io.files import locked, staged

_PART_BYTES = 64 * 2**20


@ray.remote(num_cpus=0)
def _read_part(path: Path, start: int) -> bytes:
    with path.open("rb") as stream:
        stream.seek(start)
        return stream.read(_PART_BYTES)


@dataclass(frozen=True)
class DriverArrays:
    """The driver's store, as any node sees it."""

    store: ArrayStore
    node_id: str

    def open(self, digest: str) -> Array:
        if self.store.path(digest).exists():  # the same machine, or a shared disk
            return self.store.open(digest)
        return self.fetch(digest, ArrayStore(Path(tempfile.gettempdir()) / f"shiftune-{getpass.getuser()}"))

    def fetch(self, digest: str, cache: ArrayStore) -> Array:
        path = cache.path(digest)
        cache.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(path):
            if not path.exists():
                on_driver = NodeAffinitySchedulingStrategy(self.node_id, soft=False)
                reader = _read_part.options(scheduling_strategy=on_driver)
                with staged(path) as scratch, scratch.open("wb") as stream:
                    while part := ray.get(reader.remote(self.store.path(digest), stream.tell())):
                        stream.write(part)
        return cache.open(digest)
