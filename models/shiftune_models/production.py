"""Training a config outside any search."""

import logging
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from shiftune_models.assembly import complete_params
from shiftune_models.config import Config
from shiftune_models.data.domains import Domains, prepare_source, prepare_target
from shiftune_models.data.readers import open_samples
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import ShiftuneError
from shiftune_models.files import PathLike
from shiftune_models.methods import find_method
from shiftune_models.model_folder import check_model_output
from shiftune_models.predictor import Predictor
from shiftune_models.runtime import choose_device
from shiftune_models.training import Report, Trainer

logger = logging.getLogger(__name__)


def train(
    config: Config | PathLike,
    output: PathLike | None = None,
    *,
    device: str | None = None,
    on_report: Callable[[Report], None] | None = None,
) -> Predictor:
    """Train a config, or a config file, and save the model to the folder `output` if one is given."""
    config = config if isinstance(config, Config) else Config.load(config)
    config = replace(config, params=complete_params(config))
    chosen = choose_device(device)
    if output is not None:
        check_model_output(Path(output))
    with tempfile.TemporaryDirectory() as scratch:
        store = ArrayStore(Path(scratch))
        domains = _prepare(config, store)
        config = replace(config, data=replace(config.data, hashes=domains.hashes()))
        trainer = Trainer(config, domains, store.open, chosen)
        for report in trainer.run():
            if not report.finite:
                raise ShiftuneError(
                    f"Training diverged by step {report.step}. Lower lr or alpha_max in the config."
                )
            if on_report:
                on_report(report)
    predictor = Predictor(config, domains.source.classes, trainer.network.eval())
    if output is not None:
        predictor.save(output)
    return predictor


def _prepare(config: Config, store: ArrayStore) -> Domains:
    data, shape = config.data, config.model.input_shape
    source = prepare_source(open_samples(data.source, "source"), shape, store, data.validation_fraction)
    target = None
    if data.target and find_method(config.method).needs_target:
        target, _ = prepare_target(open_samples(data.target, "target"), shape, store)
    domains = Domains(source, target)
    for role, found in domains.hashes().items():
        if data.hashes.get(role, found) != found:
            logger.warning(
                "The %s data has changed since the search, so this model will differ from the trial's.", role
            )
    return domains
