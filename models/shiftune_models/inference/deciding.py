"""`decide`: giving a trained model a threshold or costs."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import each_place
from shiftune_models.configuration.decision import FEWEST_LABELS, Decision, read_decision
from shiftune_models.data.label_files import read_labels
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.inference.evaluation import Answered, answer
from shiftune_models.inference.learnt import Learnt
from shiftune_models.inference.model_folder import Expected, check_model_output, check_search_stays
from shiftune_models.inference.predictor import Predictor, as_predictor
from shiftune_models.inputs.opening import open_samples
from shiftune_models.io.files import PathLike, locked
from shiftune_models.tasks import decisions_of
from shiftune_models.tasks.estimates import rounded

logger = logging.getLogger(__name__)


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
    needs it. Samples that the model was trained on are left out. A model folder is changed in place, unless
    `output` names another.

    >>> model = decide("model", "labelled.csv", flag="faulty", catch=0.9, output="careful")
    >>> model.config.decision.labels > 0
    True
    """
    folder = model if output is None and not isinstance(model, Predictor) else output
    if folder is not None:
        check_model_output(Path(folder))
    # Otherwise a model that is pulled meanwhile would be replaced by the old one, with its new rule.
    with nullcontext() if folder is None else locked(Path(folder)):
        predictor = as_predictor(model, device, allow_factory, cache, show_progress)
        if folder is not None:
            check_search_stays(Path(folder), predictor.config.search_reference)
        rule = read_decision(predictor.classes, flag, catch, threshold, costs)
        if data is None and (rule.catch or labels):
            raise InputError("Give labelled data from the target too: its samples set the threshold.")
        answered = None if data is None else _fresh(predictor, answer(predictor, data, labels, skip_corrupt))
        decided = _with_rule(predictor, rule, answered)
        if folder is not None:
            decided.save(folder)
    return decided


def _with_rule(predictor: Predictor, rule: Decision, answered: Answered | None) -> Predictor:
    task = predictor.task
    if answered:
        known = answered.outputs[answered.rows], answered.labels
        rule = decisions_of(task).fit(rule, answered.outputs, known, answered.weights)
        if rule.catch and not rule.labels:
            raise InputError(
                f"Fewer than {FEWEST_LABELS} of the labelled samples are "
                f"{' or '.join(map(repr, rule.flag))}, which cannot "
                f"set a threshold. Label more: about {2.3 / (1 - rule.catch):.0f} of them give a firm one."
            )
    # Another rule gives other answers, so what was expected of the old one no longer holds.
    decided = replace(predictor, config=replace(predictor.config, decision=rule), expected=None)
    if answered:
        found = answered.evaluation(decided)
        served = predictor.expected.estimate.metric if predictor.expected else "accuracy"
        metric = served if served in found.intervals else "accuracy"
        low, high = found.intervals[metric]
        estimate = rounded(metric, getattr(found, metric), low, high, found.samples)
        certainty = float(task.outputs.certainty(answered.outputs).mean())
        decided = replace(decided, expected=Expected(estimate, certainty))
    return decided


def _fresh(predictor: Predictor, answered: Answered) -> Answered:
    """Leave out the samples that it was trained on. It is too sure of them to set a threshold by."""
    config = predictor.config
    learnt = Learnt.from_bytes(predictor.learnt) if predictor.learnt else _learnt_from_files(predictor)
    if learnt is None:
        return answered
    assert answered.samples is not None
    is_labelled = np.isin(np.arange(len(answered.outputs)), answered.rows)
    chunks = answered.samples.only(is_labelled).chunks(config.model)
    is_learnt = np.zeros_like(is_labelled)
    is_learnt[is_labelled] = learnt.recognises(config, chain.from_iterable(chunks))
    is_kept = ~is_learnt[answered.rows]
    if is_kept.all():
        return answered
    if not is_kept.any():
        raise InputError(
            "The model was trained on these samples, so a threshold from them would not hold on new ones. "
            "Label other samples of the target."
        )
    logger.warning(
        "The model was trained on %d of these samples, so only the other %d count.",
        *(is_learnt.sum(), is_kept.sum()),
    )
    return Answered(
        answered.outputs[~is_learnt],
        (np.cumsum(~is_learnt) - 1)[answered.rows[is_kept]],
        answered.labels[is_kept],
        list(compress(answered.typed, is_kept)),
        None if answered.weights is None else answered.weights[is_kept],
    )


def _learnt_from_files(predictor: Predictor) -> Learnt | None:
    """Return hashes of the training data from the files that the model names, if those are here."""
    config = predictor.config
    data = config.data
    with tempfile.TemporaryDirectory() as scratch:
        store = ArrayStore(Path(predictor.cache or scratch))

        def encoded(places: list[str]) -> tuple[Array, list[str]]:
            samples = open_samples(places, "training", data)
            stored = store.prepare(samples, config.model)
            return store.open(stored.digest), [samples.ids[row] for row in stored.order]

        parts = []
        target = None
        sources = [place for place, _ in data.weighted_sources()]
        for places in filter(None, (sources, each_place(data.target_train or ()))):
            with suppress(InputError):
                parts.append(encoded(places)[0])
        with suppress(InputError):
            if data.target:
                target, ids = encoded(each_place(data.target))
                if data.target_labels:
                    given = read_labels(Path(data.target_labels), ids, predictor.task, True, data)
                    parts.append(target[list(given)])
        return Learnt.of(config, chain.from_iterable(parts), target) if parts else None
