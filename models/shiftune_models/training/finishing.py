"""What a trained model needs of its target: the width of its intervals, a threshold, and a profile."""

import logging
from dataclasses import replace
from pathlib import Path

from shiftune_models.arrays import OpenArray
from shiftune_models.configuration.config import Config, each_place
from shiftune_models.data.domains import Domains, as_often, copies_of, distinct_rows
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.inference.drifting import profile_data
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inference.profiles import Profiles, stored_indicators
from shiftune_models.inputs import trained_kind
from shiftune_models.inputs.opening import open_samples
from shiftune_models.same_target import Fingerprint, as_target_of, is_same_target
from shiftune_models.tasks import decisions_of
from shiftune_models.training.learner import Learner
from shiftune_models.training.preparation import PreparedData
from shiftune_models.training.simple.reference import with_reference
from shiftune_models.validation.scoring import scored_rows
from shiftune_models.validation.shift import CALIBRATED_ROWS, measure_overlap

logger = logging.getLogger(__name__)


def recalibrated(learner: Learner) -> Config:
    """Return its config with a fresh calibration, for a run that no search has measured."""
    config, domains, open_array = learner.config, learner.prepared.domains, learner.open_array
    labelled = domains.labelled
    infer = learner.model.infer
    rows = labelled.validation_rows[:CALIBRATED_ROWS]
    samples = open_array(labelled.digest)[rows]
    held_out = infer(samples, from_source=bool(domains.source), keep_features=True)
    overlap = on_target = None
    if domains.source and domains.target:
        target = open_array(domains.target.digest)[distinct_rows(domains.target, CALIBRATED_ROWS, open_array)]
        if config.model.has_encoder or config.model.pretrained:
            described = held_out.features, infer(target, from_source=True, keep_features=True).features
        else:
            described = trained_kind(config.model).views.descriptors(samples, target)
        overlap = measure_overlap(*described)
        if config.train.extrapolates:
            overlap = with_reference(overlap, labelled, open_array, samples, target)
        on_target = infer(target).outputs
    known = held_out.outputs, labelled.labels[rows], labelled.weights_of(rows)
    factor = learner.task.calibration.fit(*known, target=on_target, overlap=overlap)
    # Target labels may have shown the search that intervals have to be wider than the source suggests.
    return replace(config, temperature=max(factor, config.temperature) if config.origin else factor)


def with_profile(
    predictor: Predictor, samples: Domains, prepared: PreparedData, open_array: OpenArray
) -> Predictor:
    """`prepared` holds what the model reads, which is `samples` again unless it has an encoder."""
    config = predictor.config
    places = each_place(config.data.target or ())
    is_read = "target" in config.data.hashes or not places  # Without a target, labelled samples stand in.
    found = None
    if is_read and samples.target and prepared.domains.target:
        arrays = (open_array(each.digest) for each in (samples.target, prepared.domains.target))
        found = Profiles.of(stored_indicators(config.model, *arrays), prepared.target_columns)
    elif places and all(Path(x).exists() for x in places):
        try:  # Training did without the target, and so can the model.
            found = profile_data(predictor, places, config.data.skip_corrupt)
        except InputError as error:
            logger.warning("The model gets no profile of its target, for `drift` to compare with. %s", error)
    return replace(predictor, profile=found.to_bytes() if found else None)


def with_threshold(predictor: Predictor, features: Domains, store: ArrayStore, searched: Config) -> Predictor:
    """The threshold in `searched` was set for the trial's weights, on the trial's target."""
    config, rule = predictor.config, predictor.config.decision
    if rule is None or not rule.is_fitted:
        return predictor
    assert features.target is not None
    rows = scored_rows(config, features, store.open)
    outputs = predictor.head(store.open(features.target.digest)[rows], None)
    outputs = outputs[as_often(copies_of(features.target, rows))]
    decisions = decisions_of(predictor.task)
    if rule.labels and _has_same_target(config, searched, store):
        return replace(predictor, config=replace(config, decision=decisions.carry(rule, outputs)))
    if rule.labels:
        logger.warning(
            "The threshold was set on labels of another target, so it is now a guess. Set it on a labelled "
            "sample of this one, with `shiftune decide`."
        )
    return replace(predictor, config=replace(config, decision=decisions.fit(rule, outputs, None)))


def _has_same_target(config: Config, searched: Config, store: ArrayStore) -> bool:
    if config.model != searched.model and config.data.target:  # Another source may have rescaled it.
        samples = open_samples(config.data.target, "target", config.data)
        return as_target_of(searched, samples, store) is not None
    return is_same_target(Fingerprint.of(config), Fingerprint.of(searched))
