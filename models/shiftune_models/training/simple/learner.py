"""A simple method's run: its view, its head, and what it learns from its own guesses."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.settings import take
from shiftune_models.data.domains import distinct_rows
from shiftune_models.errors import InputError
from shiftune_models.inference.simple_model import Head, LinearHead, SimpleModel, View
from shiftune_models.inputs import kind_of, trained_kind
from shiftune_models.methods import METHODS
from shiftune_models.methods.simple import Centroid, Propagation, Trees
from shiftune_models.tasks.strata import round_robin
from shiftune_models.training.learner import Learner, Report
from shiftune_models.training.preparation import PreparedData
from shiftune_models.training.simple import heads
from shiftune_models.training.simple.heads import Rows
from shiftune_models.training.simple.views import Viewer

MOST_VALUES = 30_000_000  # of a domain
MOST_GUESSED_ROWS = 10_000  # of the target
_REBALANCINGS, _LOSS_ROWS = 8, 1000
_PSEUDO_SHARES = (0.2, 0.4, 0.6, 0.8, 0.9)
_TARGET_LABELS_SHARE = 0.25  # of the source's weight, at least


class SimpleLearner(Learner):
    name = "simple"

    def __init__(
        self, config: Config, prepared: PreparedData, open_array: OpenArray, device: torch.device
    ) -> None:
        super().__init__(config, prepared, open_array, device)
        self.check(config, prepared, open_array)
        self._domains, self._open_array = prepared.domains, open_array
        self._method, self._task = METHODS.find(config.method), prepared.domains.labelled.task
        self._settings: Any = take(self._method.Settings, config.params)
        width, classes = config.model.trained_shape[0], self._task.width
        blind = View(np.zeros(width), np.zeros(width))
        self._model = SimpleModel(blind, blind, LinearHead(np.zeros((width, classes)), np.zeros(classes)))

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        if not (kind := trained_kind(config.model)).is_flat:
            raise InputError(
                f"The method {config.method} reads vectors, and not {kind.name}. Name a pretrained "
                "model.backbone, with model.frozen: true."
            )
        if (task := prepared.domains.labelled.task.name) not in METHODS.find(config.method).tasks:
            raise InputError(f"The method {config.method} cannot do {task}. Choose another.")

    @property
    def model(self) -> SimpleModel:
        return self._model

    def run(self) -> Iterator[Report]:
        if self.steps_done:
            return
        with (
            threadpool_limits(self.config.train.threads),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),  # separable classes
        ):
            self._model = self._fit()
        self.steps_done = self.config.train.selected_step or self.config.train.steps
        source = self._domains.labelled
        rows = source.training_rows[:_LOSS_ROWS]
        found = self._model.infer(self._open_array(source.digest)[rows], from_source=True).probabilities
        yield Report(
            self.steps_done, {"label_loss": float(self._task.log_losses(found, source.labels[rows]).mean())}
        )

    def checkpoint(self) -> bytes:
        return self._model.weights() + bytes([bool(self.steps_done)])

    def restore(self, checkpoint: bytes) -> None:
        self._model = SimpleModel.load(self.config, self._task, checkpoint[:-1], self.device)
        self.steps_done = checkpoint[-1] * (self.config.train.selected_step or self.config.train.steps)

    def _fit(self) -> SimpleModel:
        source, name = self._domains.labelled, self._settings.view
        assert self._domains.target is not None
        most = max(MOST_VALUES // self.config.model.trained_shape[0], 2 * self._task.width)
        rows = source.training_rows
        # Past the limit, common classes give up rows first, and their weights make up for that.
        rows = np.sort(rows[round_robin(source.strata[rows])[:most]])
        labels, shares = source.labels[rows], source.shares
        natural = (shares / self._task.shares(labels).clip(1e-12))[labels]
        target = self._open_array(self._domains.target.digest)
        viewer = Viewer(self._open_array(source.digest)[rows], target[:most], self.config.model.frozen)
        weights = natural / shares[labels] if self._settings.sampling == "balanced" else natural
        weights = weights / weights.mean() * (viewer.importance_weights() if name == "weighted" else 1)

        own = view = viewer.plain
        if name == "invariant":
            own = view = viewer.invariant(kind_of(self.config.model).named_inputs(self.config.model).values())
        elif name in ("standardised", "coral"):
            view = viewer.coral() if name == "coral" else viewer.standardised(natural)
        known = Rows(own(viewer.source), labels, weights)
        head = self._head(known)
        guessed = target[distinct_rows(self._domains.target, min(most, MOST_GUESSED_ROWS), self._open_array)]
        for _ in range(_REBALANCINGS * (name == "rebalanced")):
            # Other class shares move the target's mean too, and that is no offset to correct.
            found = softmax(head.logits(view(viewer.target[:MOST_GUESSED_ROWS])), axis=1).mean(axis=0)
            view = viewer.standardised(natural * (found / shares.clip(1e-12))[labels] + 1e-12)
        if few := self._domains.target_train:
            given = few.training_rows
            weight = max(_TARGET_LABELS_SHARE * len(labels) / len(given), 1)
            known += Rows(
                view(self._open_array(few.digest)[given]), few.labels[given], np.full(len(given), weight)
            )
            head = self._head(known)
        return SimpleModel(own, view, self._with_guesses(head, known, view(guessed)))

    def _head(self, rows: Rows) -> Head:
        train, classes = self.config.train, self._task.width
        if self._method is Trees:
            return heads.fit_trees(rows, classes, self._settings, train.seed, train.threads)
        if self._method is Centroid:
            return heads.fit_centroids(rows, classes)
        return heads.fit_linear(rows, classes, getattr(self._settings, "penalty", 1.0))

    def _with_guesses(self, head: Head, known: Rows, seen: Array) -> Head:
        def taught(guesses: Array, rows: Array, source_weight: float = 1) -> Head:
            pseudo = Rows(seen[rows], guesses[rows].argmax(axis=1), np.ones(len(rows)))
            return self._head(replace(known, weights=known.weights * source_weight) + pseudo)

        if self._method is Propagation:
            guesses = heads.propagate(seen, softmax(head.logits(seen), axis=1), self._settings.neighbours)
            return taught(guesses, np.arange(len(seen)), 0.1)
        for share in _PSEUDO_SHARES if getattr(self._settings, "pseudo_labels", False) else ():
            # Log-probabilities, since a centroid's probabilities all round to 1.
            guesses = head.logits(seen)
            guesses = guesses - np.sort(guesses, axis=1)[:, -2:-1]
            head = taught(
                guesses, heads.most_confident(guesses, share), 0.5 if self._method is Centroid else 1
            )
        return head
