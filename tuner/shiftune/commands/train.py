"""`train`: production training, with its run in MLflow."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import shiftune_models
from shiftune.system.cache import using_cache
from shiftune.system.home import home
from shiftune.system.moves import relocated
from shiftune_models.configuration.config import Config
from shiftune_models.functions.production import with_local_code
from shiftune_models.inference.predictor import Predictor
from shiftune_models.io.files import PathLike
from shiftune_models.training.learner import Report


def train(
    config: Config | PathLike,
    output: PathLike | None = None,
    *,
    steps: int | None = None,
    track: bool = True,
    tracking_uri: str | None = None,
    on_report: Callable[[Report], None] | None = None,
    **options: Any,
) -> Predictor:
    """Call `shiftune_models.train`, whose other options it takes. A search's config is logged beside it.

    >>> model = train("best.yaml", "retrained", steps=200)
    """
    given = config
    config = given if isinstance(given, Config) else Config.load(given)
    if config.function:
        options |= {"steps": steps, "code": with_local_code(config, given, options.get("code", ()))}
    config = _with_moved_inputs(config if steps is None else config.stretched(steps))
    with using_cache() as folder:  # a search here has computed the features
        options = {"cache": folder} | options
        if not track or config.origin is None or os.environ.get("RANK", "0") != "0":  # as torchrun sets it
            return shiftune_models.train(config, output, on_report=on_report, **options)
        from shiftune.tracking.training_runs import TrainingRun  # slow to import

        run = TrainingRun(config, tracking_uri)

        def log(report: Report) -> None:
            run.report(report.step, report.curves)
            if on_report:
                on_report(report)

        try:
            predictor = shiftune_models.train(config, output, on_report=log, **options)
        except BaseException as error:
            run.end("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
            raise
    run.finish(predictor.config, None if output is None else Path(output))
    return predictor


def _with_moved_inputs(config: Config) -> Config:
    """Correct the paths in a config that `best` wrote before the project moved."""
    gone = [place for place in config.inputs() if Path(place).is_absolute() and not os.path.exists(place)]  # noqa: PTH110
    if gone and config.origin and home().is_dir():
        from shiftune.tracking.mlflow_store import notice_move  # slow to import

        notice_move(config.origin.search)
    return config.moved({place: relocated(place) for place in gone})
