"""The checkpoint from which an interrupted `train` goes on."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from safetensors import SafetensorError

from shiftune_models.configuration.config import Config
from shiftune_models.errors import InputError
from shiftune_models.io.files import write_bytes
from shiftune_models.methods import METHODS
from shiftune_models.migrations.checkpoints import checkpoint_names
from shiftune_models.training.learner import Resumable
from shiftune_models.training.resolution import settings_for

logger = logging.getLogger(__name__)


class CheckpointFile:
    """It lies beside the model folder, and is named by the config, without what changes no weight."""

    def __init__(self, output: Path, config: Config, learner: Resumable) -> None:
        data = config.data.moved(lambda place: "")  # The data's hashes stand for it.
        origin = config.origin and replace(config.origin, search_id=None)
        config = replace(config, data=data, origin=origin, train=replace(config.train, selected_as=()))
        built_in = {name for method in METHODS.built_in for name in settings_for(method, None)}
        settings = settings_for(config.method, config.model)
        defaults = {name: each.default for name, each in settings.items() if name in built_in}
        self._learner = learner
        self._folder = Path(f"{output.resolve()}.checkpoint")
        files = [self._folder / name for name in checkpoint_names(config.to_dict(), defaults)]
        self._file = next(filter(Path.exists, files), files[0])

    def restore(self) -> None:
        if not self._file.exists():
            if any(self._folder.glob("[!.]*")):
                logger.warning("%s is of another config or data, so training starts anew.", self._folder)
            return
        try:
            self._learner.restore(self._file.read_bytes())
        except (SafetensorError, RuntimeError, KeyError):
            raise InputError(f"The checkpoint {self._file} is damaged. Delete it to start anew.") from None
        logger.warning("Resuming from step %d, in %s.", self._learner.steps_done, self._folder)

    def save(self) -> None:
        write_bytes(self._file, self._learner.checkpoint())

    def discard(self) -> None:
        self._file.unlink(missing_ok=True)
        with suppress(OSError):  # Another config's checkpoint is kept.
            self._folder.rmdir()
