"""Training any config outside a search: by its own function if it names one, and otherwise by our trainer."""

import functools
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shiftune_models.configuration.config import Config, top_module
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.functions.adapter import LoopAdapter
from shiftune_models.functions.distributed import rank
from shiftune_models.functions.inspection import task_of
from shiftune_models.functions.run import Run
from shiftune_models.functions.running import run_function, showing_traceback
from shiftune_models.inference.model_folder import check_replaceable, check_rule_stays
from shiftune_models.inference.own_model import OwnModel
from shiftune_models.inference.predictor import Predictor
from shiftune_models.io.files import PathLike, locked
from shiftune_models.methods.user_code import holds_factory, load_code, make_importable
from shiftune_models.nets.calling import own_weights
from shiftune_models.nets.devices import choose_device
from shiftune_models.nets.factory import ALLOWANCE, admit
from shiftune_models.nets.runtime import using_threads
from shiftune_models.training import production
from shiftune_models.training.learner import Report

logger = logging.getLogger(__name__)

_OWNED_BY_THE_FUNCTION = ("steps", "source", "target", "target_train", "labels")


@functools.wraps(production.train)
def train(config: Config | PathLike, output: PathLike | None = None, **options: Any) -> Predictor:
    loaded = config if isinstance(config, Config) else Config.load(config)
    if not loaded.function:
        return production.train(loaded, output, **options)
    for key in _OWNED_BY_THE_FUNCTION:
        if options.pop(key, None) is not None:
            raise InputError(
                f"The function {loaded.function} has its own steps and data, so --{key.replace('_', '-')} "
                "cannot change them. Change the function."
            )
    options.pop("cache", None)
    options["code"] = with_local_code(loaded, config, options.get("code", ()))
    return _train_function(loaded, None if output is None else Path(output), **options)


def with_local_code(config: Config, given: Config | PathLike, code: Sequence[PathLike]) -> list[PathLike]:
    """Add the modules of a function and its factory, where they lie beside the `given` config or here."""
    found = list(code)
    folders = [Path.cwd()] if isinstance(given, Config) else [Path(given).absolute().parent, Path.cwd()]
    for name in filter(None, (config.function, config.model.factory)):
        places = (folder / f"{top_module(name)}{ending}" for folder in folders for ending in (".py", ""))
        local = next((place for place in places if place.is_file() or any(place.glob("*.py"))), None)
        if local and not any(holds_factory(place, name) for place in found):
            found.append(local)
    return found


@dataclass(frozen=True)
class _Reporter:
    """It is the observer of a production run."""

    on_report: Callable[[Report], None] | None

    def adapted(self, adapter: LoopAdapter) -> None:
        return

    def report(self, report: Report) -> None:
        if not report.finite:
            raise ShiftuneError(f"Training diverged by step {report.step}. Lower the rate or alpha_max.")
        if self.on_report and not rank():
            self.on_report(report)


def _train_function(
    config: Config,
    output: Path | None,
    *,
    code: Sequence[PathLike],
    device: str | None = None,
    allow_factory: str | None = None,
    on_report: Callable[[Report], None] | None = None,
) -> Predictor:
    if output is not None:
        check_replaceable(output, config)
    _import_code(config, code, allow_factory)
    folder = (output or Path("model")).absolute()
    with using_threads(config.train.threads), showing_traceback(f"The function {config.function}"):
        run = Run(config, choose_device(device), folder.with_name(f"{folder.name}-run"), _Reporter(on_report))
        weights = own_weights(run_function(run))
        assert run.adapter is not None
        task = task_of(run.adapter, config.data)
    predictor = Predictor(config, task, OwnModel(config, task, weights, run.device))
    if config.decision and config.decision.is_fitted:
        logger.warning("The threshold is still the trial's. If the data has changed, run `shiftune decide`.")
    if output is not None and not run.rank:
        with locked(output):
            check_rule_stays(output, config.decision)  # `decide` may have run meanwhile
            predictor.save(output)
    return predictor


def _import_code(config: Config, code: Sequence[PathLike], allowed: str | None) -> None:
    """The user's own files may run. Whatever else a config names needs permission, as any factory does."""
    function, factory = str(config.function), config.model.factory
    named = [place for place in code if holds_factory(place, function) or holds_factory(place, factory)]
    is_allowed = function in (allowed, *map(str.strip, os.environ.get(ALLOWANCE, "").split(",")))
    if not (is_allowed or any(holds_factory(place, function) for place in (*named, "__main__"))):
        raise InputError(
            f"This config is trained by the Python function {function}, whose module is neither here nor "
            f"beside the config. Give its file as --code FILE. If it is installed, and you trust it, allow "
            f"it with --allow-factory {function} (allow_factory in Python)."
        )
    for place in named:
        if not Path(place).exists():
            raise InputError(f"There is no Python file or folder at {place}. Correct --code.")
        make_importable(place, is_first=True)
    load_code([place for place in code if place not in named])
    is_trusted = any(holds_factory(place, factory) for place in (*named, top_module(function)))
    admit(config.model, factory if is_trusted else allowed)
