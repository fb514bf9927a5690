"""The outputs and models of a search's trials, in its storage."""

from pathlib import PurePosixPath

from shiftune.selection.outputs import TrialOutputs
from shiftune.state.storage import Storage, pack, unpack
from shiftune_models.errors import ShiftuneError
from shiftune_models.tasks.base import Task


class OutputStore:
    """Outputs are kept by trial in the search's storage, so choosing a winner does not wait for MLflow."""

    def __init__(self, storage: Storage, task: Task) -> None:
        self._storage = storage
        self._task = task

    def __setitem__(self, number: int, outputs: TrialOutputs) -> None:
        self._storage.write(f"outputs/{number}.npz", outputs.to_bytes())

    def __getitem__(self, number: int) -> TrialOutputs:
        content = self._storage.read(f"outputs/{number}.npz")
        if content is None:
            raise ShiftuneError(f"The outputs of trial {number} are gone from {self._storage.root}.")
        return TrialOutputs.from_bytes(content, self._task)

    def keep_model(self, number: int, name: str, weights: bytes) -> None:
        """Keep a trial's model for an ensemble to mix, or to predict the rest of the target if it wins."""
        self._storage.write(f"models/{number}.zip", pack({name: weights}))

    def with_models(self) -> set[int]:
        return {int(PurePosixPath(name).stem) for name in self._storage.names("models")}

    def model(self, number: int) -> tuple[str, bytes]:
        """Return the model's name in MODELS, and its weights."""
        content = self._storage.read(f"models/{number}.zip")
        if content is None:
            raise ShiftuneError(f"The model of trial {number} is gone from {self._storage.root}.")
        return unpack(content).popitem()
