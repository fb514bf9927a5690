"""Getting the driver's prepared arrays and the user's code to a worker."""

import getpass
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from shiftune.specs.spec import Spec
from shiftune.system.allocator import keep_freed_memory
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import top_module
from shiftune_models.data.store import ArrayStore
from shiftune_models.functions.running import FUNCTIONS, Function, find_function
from shiftune_models.io.files import locked, staged
from shiftune_models.methods import METHODS
from shiftune_models.methods.base import Algorithm
from shiftune_models.methods.user_code import holds_factory, make_importable
from shiftune_models.nets.factory import FACTORIES
from shiftune_models.training.learner import Learner
from shiftune_models.training.resolution import LEARNERS, learner_of

_PART_BYTES = 64 * 2**20


@ray.remote(num_cpus=0)
def _read_part(path: Path, start: int) -> bytes:
    with path.open("rb") as stream:
        stream.seek(start)
        return stream.read(_PART_BYTES)


@dataclass(frozen=True)
class Driver:
    """This is what a worker on any node needs of the driver."""

    store: ArrayStore
    node_id: str
    methods: dict[str, type[Algorithm]]
    learners: dict[str, type[Learner]]
    factories: dict[str, Callable[..., Any]]
    packages: list[str]  # the folders among the user's code, and a factory's file
    functions: dict[str, Function]  # those that no worker could import
    function_place: str | None  # the file or package of one that it can
    folder: Path | None  # where a function's relative paths start

    @classmethod
    def of(cls, spec: Spec, store: ArrayStore, methods: Sequence[str]) -> "Driver":
        names = [*methods, *(name for method in methods for name in METHODS.find(method).baselines)]
        factory = None if spec.function else spec.model.factory  # A function builds its own model.
        packages = [place for place in spec.code if Path(place).is_dir() or holds_factory(place, factory)]
        functions, place = {}, None
        if spec.function:
            module = sys.modules[top_module(spec.function)]
            if module.__name__ == "__main__":
                functions = {spec.function: find_function(spec.function)}
            else:
                place = next(iter(getattr(module, "__path__", ())), module.__file__)
        for package in packages:  # The user's classes then reach workers that lack the user's folders.
            ray.cloudpickle.register_pickle_by_value(sys.modules[Path(package).name.removesuffix(".py")])
        return cls(
            store,
            ray.get_runtime_context().get_node_id(),
            {name: METHODS.find(name) for name in names},
            {learner.name: learner for learner in map(learner_of, names)},
            {factory: FACTORIES[factory]} if factory else {},
            packages,
            functions,
            place,
            Path.cwd() if spec.function else None,
        )

    def prepare_worker(self) -> None:
        keep_freed_memory()
        METHODS.update(self.methods)
        LEARNERS.update(self.learners)
        FACTORIES.update(self.factories)
        for package in self.packages:
            make_importable(package)
        FUNCTIONS.update(self.functions)
        # A node that lacks these has got the code with its job.
        if self.function_place and Path(self.function_place).exists():
            make_importable(self.function_place, is_first=True)
        if self.folder and self.folder.is_dir():
            os.chdir(self.folder)

    def open(self, digest: str) -> Array:
        """Open an array of the driver's store. It is fetched once for each node that does not see that."""
        if self.store.path(digest).exists():
            return self.store.open(digest)
        cache = ArrayStore(Path(tempfile.gettempdir()) / f"shiftune-{getpass.getuser()}")
        cache.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = cache.path(digest)
        with locked(path):
            if not path.exists():
                on_driver = NodeAffinitySchedulingStrategy(self.node_id, soft=False)
                reader = _read_part.options(scheduling_strategy=on_driver)
                with staged(path) as scratch, scratch.open("wb") as stream:
                    original = self.store.path(digest)
                    stream.writelines(iter(lambda: ray.get(reader.remote(original, stream.tell())), b""))
        return cache.open(digest)
