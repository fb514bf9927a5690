"""Fitting a `RefitModel` to prepared data."""

import warnings
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import Labelled, distinct_rows
from shiftune_models.inference.models import EnsembleModel, RefitModel, reader_of
from shiftune_models.inference.refit_reader import Reader
from shiftune_models.nets.runtime import using_threads
from shiftune_models.tasks import refitting_of
from shiftune_models.tasks.strata import or_ones
from shiftune_models.training.preparation import PreparedData
from shiftune_models.training.refit.recipe import Answered, fit_correction
from shiftune_models.training.refit.space import fit_space
from shiftune_models.training.simple.heads import Rows

_MOST_ROWS = 2000  # of each domain
_MOST_PASSED_ROWS = 500  # of the target, where each takes a pass through a large network


def has_labels(config: Config, prepared: PreparedData) -> bool:
    return bool(prepared.target_labels or (_learns_samples(config) and prepared.domains.target_train))


def members_data(config: Config, prepared: PreparedData) -> PreparedData:
    """Return the data without the samples that the refit learns, or its cross-fitting would flatter."""
    if not _learns_samples(config):
        return prepared
    return replace(prepared, domains=replace(prepared.domains, target_train=None))


def fit_refit(
    members: EnsembleModel, prepared: PreparedData, open_array: OpenArray
) -> tuple[RefitModel, Array]:
    """Return the model, and its out-of-fold outputs for the labelled samples."""
    import sklearn.ensemble  # noqa: F401  # The limit holds only for libraries that are loaded.

    threads = members.config.train.threads
    with threadpool_limits(threads), using_threads(threads), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # Few labels may well all differ.
        return _fit(reader_of(members), prepared, open_array)


def _fit(reader: Reader, prepared: PreparedData, open_array: OpenArray) -> tuple[RefitModel, Array]:
    config, task, target = reader.config, reader.task, prepared.domains.target
    assert target is not None
    refitting, seed = refitting_of(task), config.train.seed
    # A network has learnt what the source can tell of its own features.
    source = _source_rows(reader, prepared.domains.labelled, open_array) if reader.reads_samples else None
    rows = distinct_rows(target, _MOST_ROWS if reader.reads_samples else _MOST_PASSED_ROWS, open_array)
    few = _labelled_samples(config, prepared, open_array)
    (others, their_vectors), (own, vectors) = reader(open_array(target.digest)[rows]), reader(few.seen)
    guesses, width = task.outputs.predict(others.outputs), refitting.width
    unlabelled = Answered(their_vectors, others.outputs[:, :width], guesses, np.ones(len(rows)))
    labelled = Answered(vectors, own.outputs[:, :width], few.labels, few.weights)
    strata = source and replace(source, labels=task.labels.stratify(source.labels))
    are_features = config.model.frozen or not reader.reads_samples
    space = fit_space(unlabelled.vectors, unlabelled.means, strata, are_features, seed)
    metric = str(config.params["metric"])
    correction, means = fit_correction(space, refitting, metric, source, unlabelled, labelled, seed)
    model = RefitModel(reader, correction)
    temperature = refitting.temperature(model.outputs(means, own.outputs), few.labels, few.weights)
    model = replace(model, temperature=temperature)
    return model, model.outputs(means, own.outputs)


def _source_rows(reader: Reader, source: Labelled, open_array: OpenArray) -> Rows:
    """Return the vectors of a random sample, which also fits any extractor."""
    rows = source.training_rows[:_MOST_ROWS]
    samples = open_array(source.digest)[rows]
    if reader.extractor:
        reader.extractor.fit(reader.config.model.trained_part(samples))
    return Rows(reader.vectors(samples), source.labels[rows], or_ones(source.weights, source.labels)[rows])


def _labelled_samples(config: Config, prepared: PreparedData, open_array: OpenArray) -> Rows:
    """Return the samples that are labelled by id, and then any of data.target_train."""
    domains, parts = prepared.domains, []
    if prepared.target_labels and domains.target:
        labels = np.array(list(prepared.target_labels.values()))
        samples = open_array(domains.target.digest)[list(prepared.target_labels)]
        parts.append(Rows(samples, labels, np.ones(len(labels))))
    if _learns_samples(config) and domains.target_train:
        few, rows = domains.target_train, domains.target_train.training_rows
        weights = or_ones(few.weights, few.labels)[rows]
        parts.append(Rows(open_array(few.digest)[rows], few.labels[rows], weights))
    return sum(parts[1:], parts[0])


def _learns_samples(config: Config) -> bool:
    return bool(config.params.get("learns_target_train"))
