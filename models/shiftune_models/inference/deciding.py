"""`decide`: giving a trained model a threshold or costs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shiftune_models.configuration.config import Config, each_place
from shiftune_models.configuration.decision import FEWEST_LABELS, read_decision
from shiftune_models.errors import InputError
from shiftune_models.estimate import Estimate
from shiftune_models.inference.evaluation import answer
from shiftune_models.inference.model_folder import Expected, check_model_output
from shiftune_models.inference.predictor import Predictor, as_predictor
from shiftune_models.io.files import PathLike


def decide(
    model: Predictor | PathLike,
    data: Any = None,
    *,
    flag: str | Sequence[str] | None = None,
    catch: float | str | None = None,
    threshold: float | str | None = None,
    costs: Mapping[str, Any] | None = None,
    labels: PathLike | None = None,
    output: PathLike | None = None,
    device: str | None = None,
    allow_factory: str | None = None,
    skip_corrupt: bool = False,
    cache: PathLike | None = None,
    show_progress: bool = False,
) -> Predictor:
    """Give a model the rule by which its probabilities become a label, and return that model.

    The rule is to `catch` a share of the classes in `flag`, to flag them from a `threshold`, or to pay the
    least of `costs`. A cost is that of missing a class, or a mapping from each wrong answer to its cost.
    `data` is a random sample of the target with labels, or with a table of them as `labels`. Only `catch`
    needs it. A model folder is changed in place, unless `output` names another.

    >>> model = decide("model", "labelled.csv", flag="faulty", catch=0.9, output="careful")
    >>> model.config.decision.labels > 0
    True
    """
    folder = model if output is None and not isinstance(model, Predictor) else output
    if folder is not None:
        check_model_output(Path(folder))
    predictor = as_predictor(model, device, allow_factory, cache, show_progress)
    config, task = predictor.config, predictor.task
    rule, answered = read_decision(predictor.classes, flag, catch, threshold, costs), None
    if data is None and (rule.catch or labels):
        raise InputError("Give labelled data from the target too: its samples set the threshold.")
    if data is not None:
        _refuse_training_data(config, data if labels is None else labels)
        answered = answer(predictor, data, labels, skip_corrupt)
        known = answered.probabilities[answered.rows], answered.labels
        rule = task.fit_decision(rule, answered.probabilities, known)
        if rule.catch and not rule.labels:
            raise InputError(
                f"Fewer than {FEWEST_LABELS} of the labelled samples are "
                f"{' or '.join(map(repr, rule.flag))}, which cannot "
                f"set a threshold. Label more: about {2.3 / (1 - rule.catch):.0f} of them give a firm one."
            )
    # Another rule gives other answers, so what was expected of the old one no longer holds.
    decided = replace(predictor, config=replace(config, decision=rule), expected=None)
    if answered:
        found = answered.evaluation(decided)
        low, high = (round(end, 4) for end in found.intervals["accuracy"])
        estimate = Estimate("accuracy", round(found.accuracy or 0, 4), low, high, found.samples)
        certainty = float(task.certainty(answered.probabilities).mean())
        decided = replace(decided, expected=Expected(estimate, certainty))
    if folder is not None:
        decided.save(folder)
    return decided


def _refuse_training_data(config: Config, given: Any) -> None:
    """A model is too sure of what it has learnt, so the threshold would miss new samples."""
    roles = (config.data.source, config.data.target_train, config.data.target_labels)
    learnt = {Path(place).resolve() for own in roles for place in each_place(own or ())}
    if isinstance(given, str | os.PathLike) and Path(given).resolve() in learnt:
        raise InputError(
            f"The model was trained on {given}, so a threshold from it would not hold on new samples. Label "
            "other samples of the target."
        )
