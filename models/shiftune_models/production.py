"""Training a config outside any search."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from shiftune_models.assembly import check_needs, completed
from shiftune_models.config import Config
from shiftune_models.data.readers import open_samples
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import ShiftuneError
from shiftune_models.files import PathLike
from shiftune_models.materials import Materials, encode_here, prepare_materials
from shiftune_models.methods import find_method, load_methods
from shiftune_models.model_folder import check_model_output
from shiftune_models.nets.pretrained import Encoder
from shiftune_models.predictor import Predictor
from shiftune_models.runtime import choose_device, using_threads
from shiftune_models.training import Report, Trainer

logger = logging.getLogger(__name__)


def train(
    config: Config | PathLike,
    output: PathLike | None = None,
    *,
    device: str | None = None,
    code: Sequence[PathLike] = (),
    cache: PathLike | None = None,
    on_report: Callable[[Report], None] | None = None,
) -> Predictor:
    """Train a config, or a config file, and save the model to the folder `output` if one is given.

    `code` lists files and packages that register methods. The folder `cache` keeps prepared data.
    """
    config = config if isinstance(config, Config) else Config.load(config)
    for file in code:
        load_methods(file)
    check_needs(config.method, list(config.data.places()), config.model.teachers)
    chosen, encoder = choose_device(device), None
    if output is not None:
        check_model_output(Path(output))
    with tempfile.TemporaryDirectory() as scratch, using_threads(config.train.threads):
        store = ArrayStore(Path(cache or scratch))
        config, materials = _prepare(config, store)
        if config.model.frozen and materials.backbone_weights:
            encoder = Encoder(config.model, store.open(materials.backbone_weights).tobytes()).to(chosen)
            materials = encode_here(materials, encoder, store)
        trainer = Trainer(config, materials, store.open, chosen)
        for report in trainer.run():
            if not report.finite:
                raise ShiftuneError(
                    f"Training diverged by step {report.step}. Lower lr or alpha_max in the config."
                )
            if on_report:
                on_report(report)
    predictor = Predictor(config, materials.domains.labelled.classes, trainer.network.eval(), encoder)
    if output is not None:
        predictor.save(output)
    return predictor


def _prepare(config: Config, store: ArrayStore) -> tuple[Config, Materials]:
    method = find_method(config.method)
    trained_on = ["source", "target_train", *["target"] * method.needs_target]
    opened = {
        role: open_samples(place, role) for role, place in config.data.places().items() if role in trained_on
    }
    model = config.model if method.needs_teachers else replace(config.model, teachers=())
    materials, model, _ = prepare_materials(opened, config.data, model, store)
    hashes = {role: found for role, found in materials.hashes().items() if role != "target" or role in opened}
    for role, found in hashes.items():
        if config.data.hashes.get(role, found) != found:
            logger.warning(
                "The %s has changed since the search, so this model will differ from the trial's.", role
            )
    return completed(replace(config, data=replace(config.data, hashes=hashes), model=model)), materials
