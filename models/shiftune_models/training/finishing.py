"""What a model needs of its target once it is trained: a profile of it, and a threshold that suits it."""

import logging
from dataclasses import replace
from pathlib import Path

from shiftune_models.arrays import OpenArray
from shiftune_models.configuration.config import Config, each_place
from shiftune_models.data.domains import Domains, as_often, copies_of
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.inference.column_profiles import ColumnProfile
from shiftune_models.inference.drifting import profile_data
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inference.profiles import Profiles, stored_gauges
from shiftune_models.inputs.opening import open_samples
from shiftune_models.validation.scoring import scored_rows

logger = logging.getLogger(__name__)


def with_profile(
    predictor: Predictor,
    samples: Domains,
    features: Domains,
    open_array: OpenArray,
    columns: ColumnProfile | None,
) -> Predictor:
    """`features` is what the model reads: `samples` again, unless it has an encoder."""
    config, found = predictor.config, None
    is_read = "target" in config.data.hashes or not config.data.target  # or else labelled ones stand in
    if is_read and samples.target and features.target:
        arrays = (open_array(each.digest) for each in (samples.target, features.target))
        found = Profiles.of(stored_gauges(config.model, *arrays), columns)
    elif (places := each_place(config.data.target or ())) and all(Path(x).exists() for x in places):
        try:  # training did without the target, and so does the model
            found = profile_data(predictor, places, config.data.skip_corrupt)
        except InputError as error:
            logger.warning("The model gets no profile of its target, for `drift` to compare with. %s", error)
    return replace(predictor, profile=found.to_bytes() if found else None)


def with_threshold(predictor: Predictor, features: Domains, store: ArrayStore, searched: Config) -> Predictor:
    """The threshold in `searched` was set for the trial's weights, on the trial's target."""
    config, task = predictor.config, predictor.task
    if (rule := config.decision) is None or not rule.is_fitted:
        return predictor
    assert features.target is not None
    rows = scored_rows(config, features, store.open)
    probabilities = predictor.head(store.open(features.target.digest)[rows], None)
    probabilities = probabilities[as_often(copies_of(features.target, rows))]
    if rule.labels and _has_same_target(config, searched, store):
        return replace(predictor, config=replace(config, decision=task.carry_decision(rule, probabilities)))
    if rule.labels:
        logger.warning(
            "The threshold was set on labels of another target, so it is now a guess. Set it on a labelled "
            "sample of this one, with `shiftune decide`."
        )
    return replace(predictor, config=replace(config, decision=task.fit_decision(rule, probabilities, None)))


def _has_same_target(config: Config, searched: Config, store: ArrayStore) -> bool:
    digest = config.data.hashes.get("target")
    if config.model != searched.model and config.data.target:  # another source has rescaled it
        digest = store.prepare(open_samples(config.data.target, "target", config.data), searched.model).digest
    return digest == searched.data.hashes.get("target")
