"""The MLflow run of a production training, beside the search that its config came from."""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from mlflow.entities import Metric, Param

from shiftune.system.urls import first_line
from shiftune.tracking import layout
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.reader import StoredSearch
from shiftune_models.configuration.config import Config
from shiftune_models.errors import ShiftuneError
from shiftune_models.io.documents import to_yaml

logger = logging.getLogger(__name__)


class TrainingRun:
    """It logs a training to MLflow. The first failure is only a warning, and ends the logging."""

    def __init__(self, config: Config, tracking_uri: str | None) -> None:
        self._config = config
        self._uri = tracking_uri
        self._id = ""
        self._is_on = True

    def report(self, step: int, curves: Mapping[str, float]) -> None:
        metrics = [
            Metric(layout.key_for(name), value, int(time.time() * 1000), step)
            for name, value in curves.items()
        ]
        self._write(lambda: self._client.log_batch(self._id, metrics))

    def finish(self, config: Config, model: Path | None) -> None:
        self._write(lambda: self._files.write({layout.CONFIG: to_yaml(config.to_dict()).encode()}))
        if model:
            self._write(lambda: self._files.write_folder(model, layout.MODEL))
        self.end("FINISHED")

    def end(self, status: str) -> None:
        if self._id:
            self._write(lambda: self._client.set_terminated(self._id, status))

    def _write(self, write: Callable[[], object]) -> None:
        if not self._is_on:
            return
        try:
            if not self._id:
                self._open()
            write()
        except Exception as error:  # Each kind of artifact store raises its own.
            self._is_on = False
            cause = error if isinstance(error, ShiftuneError) else first_line(error)
            logger.warning("Training goes on without logging to MLflow. %s", cause)

    def _open(self) -> None:
        config = self._config
        origin = config.origin
        assert origin is not None
        search = StoredSearch(origin.reference, self._uri)
        if not search.is_origin_of(config):
            raise ShiftuneError(f"The config is not known to be from {search.full_name}.")
        trial = search.run_of(origin.trial).info.run_id
        experiment = search.experiment_id
        tags = {
            layout.VERSION: str(layout.LAYOUT_VERSION),
            layout.TRIAL_RUN: trial,
            layout.NOTE: f"Trained from [trial {origin.trial}](#/experiments/{experiment}/runs/{trial}).",
        }
        self._client = search.client
        run = self._client.create_run(experiment, tags=tags, run_name=f"train-{origin.trial}")
        self._id = run.info.run_id
        self._files = Artifacts(self._client, run)
        own = {"function": config.function} if config.function else {"steps": config.train.steps}
        given = {"method": config.method, **own, **config.params}
        params = [Param(layout.key_for(name), str(value)) for name, value in given.items()]
        self._client.log_batch(self._id, params=params)
