"""Running the start of a user's function once, to learn its task and its data and to find its mistakes."""

import logging
import math
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.configuration.settings import Params
from shiftune_models.data.domains import Domains, Labelled, Unlabelled
from shiftune_models.data.store import ArrayStore
from shiftune_models.functions.adapter import LoopAdapter
from shiftune_models.functions.descriptors import Pair, choose_descriptors, describe_inputs
from shiftune_models.functions.feeds import Feed, shuffled
from shiftune_models.functions.labels import find_task
from shiftune_models.functions.learner import labels_of, other_split, store_handles
from shiftune_models.functions.mistakes import LoopError
from shiftune_models.functions.run import Run
from shiftune_models.functions.running import run_function, showing_traceback
from shiftune_models.inference.own_model import own_config
from shiftune_models.nets.calling import Batch
from shiftune_models.nets.runtime import using_threads
from shiftune_models.tasks.base import Task
from shiftune_models.training.learner import Report, Stopped
from shiftune_models.validation.measures import PROBE_ROWS
from shiftune_models.validation.scoring import MOST_ROWS, sample_size
from shiftune_models.validation.shift import CALIBRATED_ROWS

logger = logging.getLogger(__name__)

_FURTHER_SECONDS = 1.5  # A short function ends within these, and so shows a wrong `steps` or a late error.
_USUAL_BATCH_SIZE = 64
_FEW_LABELS = 20


@dataclass(frozen=True)
class Inspection:
    config: Config  # with the task, the number of steps and the look of the inputs
    domains: Domains  # of handles. The validation data stands in for the source.
    descriptors: Pair  # of the first rows of each domain
    offers: set[str]
    width: int  # of the layer's features
    target: Feed
    target_ids: list[str]  # in the order of its handles
    digests: tuple[str, str]  # of the validation data and of the target
    follows_seed: bool = False  # Its data is drawn or split by the run's seed.
    unread: Sequence[str] = ()  # the user's settings that it did not read

    @property
    def as_image(self) -> Callable[[Array], Array] | None:
        """Return what gives the picture of a handle of the target, if its labels have a place in one."""
        return (lambda handle: self.target.picture(handle[1])) if self.target.holds_scenes else None


def task_of(adapter: LoopAdapter, data: DataConfig) -> Task:
    """Return the task that the model's outputs and the validation labels show, unless `data` names it."""
    validation = _validation_of(adapter)
    scores, _ = adapter.infer(next(validation.fixed([0])), True)
    return find_task(validation.labels(), validation.classes, scores, adapter.model, data)


def given_labels(feed: Feed, task: Task) -> Array:
    """Return the labels of data that the spec names, which the function had no chance to scale as its own."""
    labels = labels_of(feed, task)
    if not task.labels.classes and len(labels) > _FEW_LABELS and np.ptp(task.labels.stratify(labels)) == 0:
        logger.warning(
            "The %s labels all lie at one end of the validation's. If the function scales its labels, give "
            "these in the same units.",
            feed.role,
        )
    return labels


def _validation_of(adapter: LoopAdapter) -> Feed:
    if adapter.validation is None or len(adapter.validation) < 2:
        raise LoopError(
            "Give `run.adapt` held-out, labelled source data as `validation=`. Trials are scored on it."
        )
    return adapter.validation


def _digests(adapter: LoopAdapter) -> tuple[str, str]:
    return _validation_of(adapter).digest(), adapter.target.digest()


def _descriptors(adapter: LoopAdapter, rows: Array, scored: Array, strata: Array) -> Pair:
    validation, target = _validation_of(adapter), adapter.target

    def described(compute: Callable[[Batch], torch.Tensor]) -> Pair:
        return validation.map(compute, rows).numpy(), target.map(compute, scored).numpy()

    features = [described(lambda batch: adapter.infer(batch, True)[1])]
    with suppress(LoopError, RuntimeError):  # There may be nothing beneath, or no row of it for each sample.
        beneath = described(lambda batch: adapter.infer_beneath(batch, True))
        if beneath[0].shape[1] == beneath[1].shape[1]:
            features.append(beneath)
    inputs = describe_inputs(adapter.model, adapter.infer, validation.fixed(rows), target.fixed(scored))
    return choose_descriptors(inputs, features, strata)


class _Glance:
    """It stops the function as soon as that has named its data."""

    def adapted(self, adapter: LoopAdapter) -> None:
        self.digests = _digests(adapter)
        self.split = len(adapter.target), _validation_of(adapter).labels().tolist()
        raise Stopped

    def report(self, report: Report) -> None:
        return


class _Inspector:
    """It looks at the function just after its first update, when a pretrained layer is still what it was."""

    def __init__(self, config: Config, store: ArrayStore) -> None:
        self._config = config
        self._store = store
        self._deadline = math.inf
        self.found: Inspection | None = None

    def adapted(self, adapter: LoopAdapter) -> None:
        _validation_of(adapter)

    def report(self, report: Report) -> None:
        return

    def stepped(self, adapter: LoopAdapter) -> None:
        if self.found is None and (adapter.is_checked or adapter.steps_done == adapter.steps):
            self.look(adapter)
        if time.monotonic() > self._deadline:
            raise Stopped

    def look(self, adapter: LoopAdapter) -> Inspection:
        config, target, validation = self._config, adapter.target, _validation_of(adapter)
        if target.dropped:
            logger.warning("The target's batches hold %s. That is dropped unread.", ", ".join(target.dropped))
        for doubt in adapter.doubts():
            logger.warning("%s", doubt)
        task = task_of(adapter, config.data)
        size = max(target.batch_size or validation.batch_size or _USUAL_BATCH_SIZE, 2)
        train = replace(config.train, steps=adapter.steps, batch_size=size)
        config = replace(config, data=replace(config.data, task=task.name, label_floor=None), train=train)

        # Each validation row comes twice: held out to score on, and then as the source's share of its label.
        rows, order = shuffled(len(validation))[:MOST_ROWS], shuffled(len(target))
        twice = np.tile(np.arange(len(rows)), 2)
        digest, held_out = (
            store_handles(validation, rows[twice], self._store),
            np.arange(len(twice)) < len(rows),
        )
        source = Labelled(digest, labels_of(validation, task)[rows[twice]], held_out, task, twice)
        domains = Domains(source, Unlabelled(store_handles(target, order, self._store)))
        if config.data.target_validation:
            feed = target.like(config.data.target_validation, "target_validation")
            given = shuffled(len(feed))
            digest = store_handles(feed, given, self._store)
            labelled = Labelled(digest, given_labels(feed, task)[given], np.ones(len(given), bool), task)
            domains = replace(domains, target_validation=labelled)

        scored = order[: sample_size(config)]
        rows = rows[: max(CALIBRATED_ROWS if task.defaults.uses_overlap else 0, PROBE_ROWS, len(scored))]
        descriptors = _descriptors(adapter, rows, scored, source.strata[: len(rows)])
        ids = [target.ids[row] for row in order]
        self.found = Inspection(
            own_config(config, target.look),
            domains,
            descriptors,
            adapter.offers,
            adapter.infer(next(target.fixed([0])))[1].shape[1],
            target,
            ids,
            _digests(adapter),
        )
        self._deadline = time.monotonic() + _FURTHER_SECONDS
        return self.found


def inspect_function(
    config: Config, other_params: Params, store: ArrayStore, device: torch.device
) -> Inspection:
    """`config` should name a method with networks of its own, so that it shows whether those would learn.

    With `other_params` or another seed, the function has to give the same samples.
    """
    inspector = _Inspector(config, store)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        redirect_stdout(sys.stderr),  # A command's own output may be read by a program.
        using_threads(config.train.threads),
        showing_traceback(f"The function {config.function}"),
    ):
        run = Run(config, device, Path(folder), inspector)
        with suppress(Stopped):
            run_function(run)
        assert run.adapter is not None
        found = replace(inspector.found or inspector.look(run.adapter), unread=run.params.unread())
        split = len(found.target), _validation_of(run.adapter).labels().tolist()

        def glance(params: Params, seed: int) -> _Glance:
            seen = _Glance()
            other = replace(config, params=config.params | params, train=replace(config.train, seed=seed))
            with suppress(Stopped):
                run_function(Run(other, device, Path(folder), seen))
            return seen

        seed, other_seed = config.train.seed, config.train.seed ^ 1
        try:
            if glance(other_params, other_seed).digests == found.digests:
                return found
        except Exception:  # Settings that fail may spoil only their own trials, which check their data too.
            return found
        # A setting may rightly change the inputs, as an image size does, unless they are drawn at random.
        follows_seed, with_others = (
            glance({}, other_seed).digests != found.digests,
            glance(other_params, seed),
        )
        if with_others.split != split or (follows_seed and with_others.digests != found.digests):
            raise other_split()
        return replace(found, follows_seed=follows_seed)
