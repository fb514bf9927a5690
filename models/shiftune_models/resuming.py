"""The checkpoint from which an interrupted `train` goes on."""

import hashlib
import json
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from safetensors import SafetensorError

from shiftune_models.errors import InputError
from shiftune_models.files import staged
from shiftune_models.training import Trainer

logger = logging.getLogger(__name__)


class Checkpoint:
    """Beside the model folder, and named by the config, with the data's hashes in place of its paths."""

    def __init__(self, output: Path, trainer: Trainer) -> None:
        config = replace(trainer.config, data=trainer.config.data.moved(lambda place: ""))
        described = json.dumps(config.to_dict(), sort_keys=True)
        self._folder, self._trainer = Path(f"{output.resolve()}.checkpoint"), trainer
        self._file = self._folder / f"{hashlib.sha256(described.encode()).hexdigest()[:16]}.safetensors"

    def restore(self) -> None:
        if not self._file.exists():
            if any(self._folder.glob("[!.]*")):
                logger.warning(
                    "%s is of another config or other data, so training starts anew.", self._folder
                )
            return
        try:
            self._trainer.restore(self._file.read_bytes())
        except (SafetensorError, RuntimeError, KeyError):
            raise InputError(f"The checkpoint {self._file} is damaged. Delete it to start anew.") from None
        logger.warning("Resuming from step %d, in %s.", self._trainer.steps_done, self._folder)

    def save(self) -> None:
        with staged(self._file) as scratch:
            scratch.write_bytes(self._trainer.checkpoint())

    def discard(self) -> None:
        self._file.unlink(missing_ok=True)
        with suppress(OSError):  # another config's is kept
            self._folder.rmdir()
