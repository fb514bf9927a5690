"""The width of a regression's intervals, where no search has measured it for this very run."""

from dataclasses import replace

from shiftune_models.arrays import OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import Domains, distinct_rows
from shiftune_models.inputs import kind_of, trained_kind
from shiftune_models.training.learner import Learner
from shiftune_models.training.simple.extrapolation import with_reference
from shiftune_models.validation.regression import CALIBRATED_ROWS, Overlap, interval_factor


def with_fresh_intervals(learner: Learner, domains: Domains, open_array: OpenArray) -> Config:
    config, labelled, infer = learner.config, domains.labelled, learner.model.infer
    rows = labelled.validation_rows[:CALIBRATED_ROWS]
    samples, overlap, outputs = open_array(labelled.digest)[rows], None, None
    found = infer(samples, from_source=bool(domains.source), keep_features=True)
    if domains.source and domains.target:
        target = open_array(domains.target.digest)[distinct_rows(domains.target, CALIBRATED_ROWS, open_array)]
        if config.model.has_encoder or config.model.pretrained:
            described = found.features, infer(target, from_source=True, keep_features=True).features
        else:
            described = trained_kind(config.model).descriptors(samples, target)
        overlap = Overlap.of(*described, kind_of(config.model).holds_causes)
        if config.train.extrapolates:
            overlap = with_reference(overlap, labelled, open_array, samples, target)
        outputs = infer(target).probabilities
    factor = interval_factor(
        found.probabilities, labelled.labels[rows], overlap, outputs, labelled.weights_of(rows)
    )
    # Target labels may have shown the search that they have to be wider than the source suggests.
    return replace(config, temperature=max(factor, config.temperature) if config.origin else factor)
