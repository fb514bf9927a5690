"""Fitting a `RefitModel` to prepared data."""

from dataclasses import replace

import numpy as np

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.inference.models import EnsembleModel
from shiftune_models.inference.refit_model import Reader, RefitModel
from shiftune_models.tasks import refitting_of
from shiftune_models.training.preparation import PreparedData, spread_rows
from shiftune_models.training.refit.recipe import fit_correction
from shiftune_models.training.simple.heads import Rows
from shiftune_models.training.simple.views import Viewer


def has_labels(config: Config, prepared: PreparedData) -> bool:
    return bool(prepared.target_labels or (_learns_samples(config) and prepared.domains.target_train))


def members_data(config: Config, prepared: PreparedData) -> PreparedData:
    """Return the data without the samples that the refit learns, or its cross-fitting would flatter."""
    if not _learns_samples(config):
        return prepared
    return replace(prepared, domains=replace(prepared.domains, target_train=None))


def _learns_samples(config: Config) -> bool:
    return bool(config.params.get("learns_target_train"))


def _labelled_samples(config: Config, prepared: PreparedData, open_array: OpenArray) -> Rows:
    """Return the samples that are labelled by id, and then any of data.target_train."""
    domains, parts = prepared.domains, []
    if prepared.target_labels and domains.target:
        labels = np.array(list(prepared.target_labels.values()))
        samples = open_array(domains.target.digest)[list(prepared.target_labels)]
        parts.append(Rows(samples, labels, np.ones(len(labels))))
    if _learns_samples(config) and domains.target_train:
        few, rows = domains.target_train, domains.target_train.training_rows
        parts.append(Rows(open_array(few.digest)[rows], few.labels[rows], np.ones(len(rows))))
    return sum(parts[1:], parts[0])


def fit_refit(
    members: EnsembleModel, prepared: PreparedData, open_array: OpenArray
) -> tuple[RefitModel, Array]:
    """Return the model, and its out-of-fold outputs for the labelled samples."""
    config, task, domains = members.config, members.task, prepared.domains
    assert domains.target is not None
    reader, few = Reader.of(members), _labelled_samples(config, prepared, open_array)
    rows = np.sort(spread_rows(domains.labelled, 2000 if reader.reads_samples else 200))
    samples = open_array(domains.labelled.digest)[rows]
    if reader.extractor:
        reader.extractor.fit(config.model.trained_part(samples))
    source, found = reader(samples).features, reader(few.seen)
    view = Viewer(source, found.features, config.model.frozen).plain
    correction, means, spreads = fit_correction(
        Rows(view(source), domains.labelled.labels[rows], np.ones(len(rows))),
        replace(few, seen=view(found.features)),
        found.outputs[:, : refitting_of(task).width],
        config.train.seed,
    )
    model = RefitModel(reader, view, correction)
    model = replace(model, temperature=task.calibration.fit(model.outputs(means, spreads), few.labels, None))
    return model, model.outputs(means, spreads)
