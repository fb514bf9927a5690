"""What a model needs of its target once it is trained: a profile of it, and a threshold that suits it."""

import logging
from dataclasses import replace
from pathlib import Path

from shiftune_models.arrays import OpenArray
from shiftune_models.configuration.config import each_place
from shiftune_models.data.domains import Domains
from shiftune_models.errors import InputError
from shiftune_models.inference.drifting import profile_data
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inference.profiles import Profiles, stored_gauges
from shiftune_models.validation.scoring import scored_rows

logger = logging.getLogger(__name__)


def with_profile(
    predictor: Predictor, samples: Domains, features: Domains, open_array: OpenArray
) -> Predictor:
    """`features` is what the model reads: `samples` again, unless it has an encoder."""
    config, found = predictor.config, None
    if samples.target and features.target:
        arrays = (open_array(each.digest) for each in (samples.target, features.target))
        found = Profiles.of(stored_gauges(config.model, *arrays))
    elif (places := each_place(config.data.target or ())) and all(Path(x).exists() for x in places):
        try:  # training did without the target, and so does the model
            found = profile_data(predictor, places, config.data.skip_corrupt)
        except InputError as error:
            logger.warning("The model gets no profile of its target, for `drift` to compare with. %s", error)
    return replace(predictor, profile=found.to_bytes() if found else None)


def with_threshold(
    predictor: Predictor, features: Domains, open_array: OpenArray, is_same: bool
) -> Predictor:
    """The config's was set for the trial's weights. `is_same` says that the target is still the trial's."""
    config, task = predictor.config, predictor.task
    if (rule := config.decision) is None or not rule.is_fitted:
        return predictor
    assert features.target is not None
    read = open_array(features.target.digest)[scored_rows(config, features, open_array)]
    probabilities = predictor.head(read, None)
    if is_same and rule.labels:
        return replace(predictor, config=replace(config, decision=task.carry_decision(rule, probabilities)))
    if rule.labels:
        logger.warning(
            "The threshold was set on labels of another target, so it is now a guess. Set it on a labelled "
            "sample of this one, with `shiftune decide`."
        )
    return replace(predictor, config=replace(config, decision=task.fit_decision(rule, probabilities, None)))
