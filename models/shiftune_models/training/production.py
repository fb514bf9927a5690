"""Training a config outside any search."""

import logging
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from shiftune_models.configuration.config import Config, Member, map_places
from shiftune_models.data.bounds import bounded
from shiftune_models.data.samples import Samples
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.inference.learnt import Learnt
from shiftune_models.inference.model_folder import check_replaceable, check_rule_stays
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs import fit_encoding
from shiftune_models.inputs.memory import kept_places
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.inputs.opening import open_domains
from shiftune_models.io.files import PathLike, locked
from shiftune_models.io.remote import is_uri
from shiftune_models.methods import METHODS, check_needs
from shiftune_models.methods.user_code import load_code
from shiftune_models.nets.devices import choose_device
from shiftune_models.nets.factory import admit
from shiftune_models.nets.runtime import has_bf16, placed, using_threads
from shiftune_models.tasks import task_named
from shiftune_models.training import preparation
from shiftune_models.training.augmenting import without_harm
from shiftune_models.training.features import encode_here
from shiftune_models.training.finishing import recalibrated, with_profile, with_threshold
from shiftune_models.training.learner import CrossFitted, Learner, Report, Resumable
from shiftune_models.training.preparation import PreparedData
from shiftune_models.training.refit.configs import leaves_samples_to_refit, pinned, refit_around
from shiftune_models.training.refit.labels import checked_labels, labelled_rows, with_label_file
from shiftune_models.training.resolution import start_learner
from shiftune_models.training.resuming import CheckpointFile
from shiftune_models.training.styling import with_styles

logger = logging.getLogger(__name__)


def train(
    config: Config | PathLike,
    output: PathLike | None = None,
    *,
    steps: int | None = None,
    source: Any = None,
    target: Any = None,
    target_train: Any = None,
    labels: PathLike | None = None,
    device: str | None = None,
    code: Sequence[PathLike] = (),
    allow_factory: str | None = None,
    cache: PathLike | None = None,
    on_report: Callable[[Report], None] | None = None,
) -> Predictor:
    """Train a config, or a config file, and save the model to the folder `output` if one is given.

    `steps` stretches the schedules. `source`, `target` and `target_train` replace the config's data. With an
    `output`, the same call resumes after an interruption. `code` lists files and packages that register
    methods or hold the factory. The folder `cache` keeps prepared data. `labels` is a table of `id`
    and `label` for some of the target's samples. The method `refit` then learns them, on top of the config.

    >>> train("best.yaml", "retrained").classes
    ('faulty', 'sound')
    """
    config = config if isinstance(config, Config) else Config.load(config)
    config = config if steps is None else config.stretched(steps)
    if not config.train.selected_as and config.train.selected_step not in (None, config.train.steps):
        # Such a config cannot show whether its steps were edited.
        logger.warning(
            "Training ends at step %d of %d, the config's train.selected_step. For all, set it to null.",
            *(config.train.selected_step, config.train.steps),
        )
    load_code(code, config.model.factory)
    admit(config.model, allow_factory)
    chosen = choose_device(device)
    if output is not None:
        check_replaceable(Path(output), config)
    with tempfile.TemporaryDirectory() as scratch, using_threads(config.train.threads):
        store = ArrayStore(Path(cache or scratch))
        given = {"source": source, "target": target, "target_train": target_train}
        searched = config
        config = _on_other_data(config, given, store.folder / "inputs")
        if labels is not None:
            config = replace(config, data=replace(config.data, target_labels=str(Path(labels).absolute())))
        check_needs(config.method, list(config.data.places()), config.model.teachers)
        searched_on = config.data.hashes if config.origin and steps is None else {}
        config, prepared = _prepare(config, store)
        samples = prepared.domains
        is_new = config.data.target_train and not searched.data.target_train
        if is_new and leaves_samples_to_refit(config, samples.labelled.task):
            config = refit_around(config, samples.labelled, config.labels, config.data.target_train)
        prepared = with_styles(prepared, config, store)
        encoder = None
        if config.model.has_encoder and prepared.backbone_weights:
            weights = store.open(prepared.backbone_weights).tobytes()
            encoder = placed(build_encoder(config.model, weights), chosen)
            prepared = encode_here(prepared, encoder, store)
        prepared = preparation.with_guessed_labels(prepared, config, store)
        learner = start_learner(config, prepared, store.open, chosen)
        if config.train.precision == "bf16" and not has_bf16(chosen):
            logger.warning("This device lacks bf16, so training is slow. Use `train.precision: auto`.")
        checkpoint = None
        if output is not None and isinstance(learner, Resumable):
            checkpoint = CheckpointFile(Path(output), learner.config, learner)
        _run(learner, checkpoint, on_report or (lambda report: None))
        config = learner.config
        is_calibrated = isinstance(learner, CrossFitted) or config.data.hashes.items() <= searched_on.items()
        if learner.task.defaults.uses_overlap and not is_calibrated:
            config = recalibrated(learner)
        learnt = Learnt.of_domains(config, samples, store.open, prepared.target_labels)
        predictor = Predictor(config, learner.task, learner.model, encoder, learnt=learnt.to_bytes())
        predictor = with_threshold(predictor, prepared.domains, store, searched)
        predictor = with_profile(predictor, samples, prepared, store.open)
    if output is not None:
        with locked(Path(output)):
            check_rule_stays(Path(output), searched.decision)  # `decide` may have run meanwhile.
            predictor.save(output)
    if checkpoint:
        checkpoint.discard()
    return predictor


def _run(learner: Learner, checkpoint: CheckpointFile | None, on_report: Callable[[Report], None]) -> None:
    if checkpoint:
        checkpoint.restore()
    with closing(learner.run()) as reports:
        for report in reports:
            if checkpoint:
                (checkpoint.save if report.finite else checkpoint.discard)()
            if not report.finite:
                cure = "Lower lr or alpha_max in the config."
                raise ShiftuneError(f"Training diverged by step {report.step}. {cure}")
            on_report(report)


def _on_other_data(config: Config, given: Mapping[str, Any], folder: Path) -> Config:
    def locate(place: str) -> str:
        return place if is_uri(place) else str(Path(os.path.expanduser(place)).absolute())

    kept = {role: kept_places(data, role, folder, config) for role, data in given.items() if data is not None}
    places: dict[str, Any] = {role: map_places(locate, own) for role, own in kept.items()}
    replaced = set(places) - ({"target"} if config.labels else set())  # The labels' ids name that target.
    hashes = {role: found for role, found in config.data.hashes.items() if role not in replaced}
    weights = () if "source" in places else config.data.source_weights
    return replace(config, data=replace(config.data, **places, hashes=hashes, source_weights=weights))


def _prepare(config: Config, store: ArrayStore) -> tuple[Config, PreparedData]:
    method = METHODS.find(config.method)
    has_intervals = task_named(config.data.task).defaults.uses_overlap
    has_threshold = config.decision and config.decision.is_fitted
    if has_threshold and not (config.data.target or config.data.target_train):
        raise InputError("The config's decision is set on the target. Give data.target, or --target.")
    if config.data.target_labels and not (config.data.source and config.data.target):
        raise InputError("Labels by id need a source and a target. Add them to target_train instead.")
    may_refit = config.data.target_labels or config.data.target_train
    reads_target = method.needs_target or may_refit or config.data.unknown_classes
    weighs_sources = config.params.get("sources") == "nearest"
    target = config.data.target if reads_target or has_intervals or has_threshold or weighs_sources else None
    opened = open_domains(replace(config.data, target=target, target_validation=None), config.model)
    kept = {role: getattr(config.data, role) for role in ("target", "target_validation")}
    config = replace(config, data=replace(opened.data, **kept))
    encoded = fit_encoding(config.model, opened, config.data)
    model = encoded if method.needs_teachers else replace(encoded, teachers=())
    prepared, model, target_ids = preparation.prepare_data(opened, config.data, model, store)
    runs: list[Config | Member] = [config, *config.members]
    if any(METHODS.find(run.method).needs_names or run.params.get("use_names") for run in runs):
        prepared = preparation.with_names(prepared, model, store)
    if config.labels and prepared.domains.target:
        found = prepared.domains.target.digest, target_ids
        if encoded != config.model and "target" in config.data.hashes:
            found = _target_as_searched(config, opened["target"], store)
        config = checked_labels(config, *found)
    if "augmentation" not in config.params:
        model = without_harm(model, prepared.domains.labelled, store.open)
    hashes = {role: found for role, found in prepared.hashes().items() if role != "target" or role in opened}
    changed = [role for role, found in hashes.items() if config.data.hashes.get(role, found) != found]
    if encoded != config.model and config.data.hashes.get("source") != hashes.get("source"):
        changed = [role for role in changed if role == "source"]  # A new source rescales the other inputs.
    for role in changed:
        logger.warning("The %s has changed since the search, so the model will not be the trial's.", role)
    config = replace(config, data=replace(config.data, hashes=hashes), model=model)
    source = prepared.domains.labelled
    if config.data.target_labels:
        config = with_label_file(config, source, target_ids)
    if config.labels:
        config = pinned(config, target_ids)
        prepared = replace(prepared, target_labels=labelled_rows(config, source.task, target_ids))
    return config, prepared


def _target_as_searched(config: Config, target: Samples, store: ArrayStore) -> tuple[str, list[str]]:
    """Return the target's hash and its rows' ids, as the config encoded them before a new source."""
    target = bounded(target, config.model)
    stored = store.prepare(target, config.model)
    return stored.digest, [target.ids[row] for row in stored.order]
