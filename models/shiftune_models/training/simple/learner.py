"""A simple method's run: its view, its head, and what it learns from its own guesses."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shiftune_models.arrays import Array, OpenArray, softmax
from shiftune_models.configuration.config import Config, TrainConfig
from shiftune_models.data.domains import distinct_rows
from shiftune_models.errors import InputError
from shiftune_models.inference.simple_model import Head, SimpleModel, View
from shiftune_models.inputs import kind_of, trained_kind
from shiftune_models.training.preparation import PreparedData, name_prior
from shiftune_models.training.simple import extrapolation, heads
from shiftune_models.training.simple.guesses import FlagGuesser, Guesser
from shiftune_models.training.simple.heads import Rows
from shiftune_models.training.simple.one_step import MOST_GUESSED_ROWS, OneStepLearner
from shiftune_models.training.simple.regressors import fit_regression
from shiftune_models.training.simple.views import FEATURE_LENGTH, Viewer

MOST_VALUES = 30_000_000  # of a domain
_REBALANCINGS = 8


@dataclass(frozen=True)
class Fitter:
    """It fits the heads of the method `linear`. Each other method changes a part of that."""

    settings: Any
    train: TrainConfig
    classes: int
    source_weight = 1.0  # beside a guessed label's

    def head(self, rows: Rows) -> Head:
        return heads.fit_linear(rows, self.classes, self.settings.penalty)

    def with_guesses(self, head: Head, guesser: Guesser) -> Head:
        if getattr(self.settings, "pseudo_labels", False):
            return guesser.self_trained(head, self.head, self.source_weight)
        return head


class _Trees(Fitter):
    def head(self, rows: Rows) -> Head:
        return heads.fit_trees(rows, self.classes, self.settings, self.train)


class _Forest(Fitter):
    def head(self, rows: Rows) -> Head:
        return heads.fit_forest(rows, self.classes, self.train.seed, self.settings.trees, self.settings.leaf)


class _Centroid(Fitter):
    source_weight = 0.5

    def head(self, rows: Rows) -> Head:
        return heads.fit_centroids(rows, self.classes)


class _Propagation(Fitter):
    def with_guesses(self, head: Head, guesser: Guesser) -> Head:
        return guesser.propagated(head, self.head, self.settings.neighbours)


class _Discriminant(_Centroid):
    """It needs the centroids only to rebalance."""

    def with_guesses(self, head: Head, guesser: Guesser) -> Head:
        return guesser.discriminant(self.classes, self.settings)


_FITTERS = {"linear": Fitter, "trees": _Trees, "forest": _Forest, "centroid": _Centroid}
_FITTERS |= {"discriminant": _Discriminant, "propagation": _Propagation, "names": _Propagation}


class SimpleLearner(OneStepLearner):
    name = "simple"
    model_type = SimpleModel

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        kind = trained_kind(config.model)
        task = prepared.domains.labelled.task
        if not kind.networks.suits_simple_learners:
            raise InputError(
                f"The method {config.method} reads vectors, and not {kind.name}. Name a pretrained "
                "model.backbone, with model.frozen: true."
            )
        super().check(config, prepared, open_array)
        view = config.params.get("view")
        if view in task.defaults.unsuited_views:
            raise InputError(f"The view {view} cannot do {task.name}. Choose another.")
        if config.params.get("link") == "log" and not (task.amounts and task.amounts.zero is not None):
            raise InputError("`link: log` needs a regression whose labels are never below data.label_floor.")
        if view == "columns" and not config.model.columns:
            raise InputError("The view `columns` needs a table with columns beside its text.")

    def _vectors(self, samples: Array) -> Array:
        samples = self.config.model.trained_part(samples)
        return self._extractor(samples) if self._extractor else samples

    def _fit(self) -> SimpleModel:
        model, domains, task = self.config.model, self.prepared.domains, self.task
        assert domains.target is not None
        fitter = _FITTERS[self.config.method](self._settings, self.config.train, task.head.width)
        self._extractor = trained_kind(model).networks.extractor(model)
        width = self._extractor.width if self._extractor else model.trained_shape[0]
        most = max(MOST_VALUES // width, 2 * task.head.width)
        rows, natural, weights = self._source_rows(most)
        samples = model.trained_rows(self.open_array(domains.labelled.digest))[rows]
        target = model.trained_rows(self.open_array(domains.target.digest))
        if self._extractor:
            self._extractor.fit(samples)
        size = FEATURE_LENGTH / width**0.5 if self._extractor else 1
        viewer = Viewer(self._vectors(samples), self._vectors(target[:most]), model.frozen, size)
        if self._settings.view == "weighted":
            weights = weights * viewer.importance_weights()
        source_view, view = self._views(viewer, natural)
        known = Rows(source_view(viewer.source), domains.labelled.labels[rows], weights)
        head = None
        if self._settings.view == "rebalanced":
            head = fitter.head(known)
            view = self._rebalanced(viewer, head, natural, known.labels)
        few = self._labelled_target(len(rows))
        if few:
            known += replace(few, seen=view(self._vectors(few.seen)))
            head = None  # It has to learn these rows too.
        made = partial(SimpleModel, model, task, source_view, view, extractor=self._extractor)
        if task.amounts:
            seen = view(viewer.target[: extrapolation.MOST_ROWS])
            return made(**fit_regression(self.config, self._settings, task, known, len(rows), seen))
        guessed = distinct_rows(domains.target, min(most, MOST_GUESSED_ROWS), self.open_array)
        guesser = self._guesser(known, self._vectors(target[guessed]), view)
        return made(self._with_guesses(fitter, head or fitter.head(known), guesser))

    def _with_guesses(self, fitter: Fitter, head: Head, guesser: Guesser) -> Head:
        return fitter.with_guesses(head, guesser)

    def _views(self, viewer: Viewer, natural: Array) -> tuple[View, View]:
        """Return the source's view and the target's."""
        name = self._settings.view
        model = self.config.model
        if name == "invariant":
            return (viewer.invariant(kind_of(model).encoding.named_inputs(model).values()),) * 2
        if name == "columns":
            return (viewer.leading(sum(column.width for column in model.columns)),) * 2
        if name == "standardised":
            return viewer.plain, viewer.standardised(natural)
        moves = {"coral": viewer.coral, "adjusted": viewer.adjusted}
        return viewer.plain, moves[name]() if name in moves else viewer.plain

    def _rebalanced(self, viewer: Viewer, head: Head, natural: Array, labels: Array) -> View:
        """Other class shares move the target's mean too, and that is no offset to correct."""
        view = viewer.plain
        for _ in range(_REBALANCINGS):
            found = softmax(head.logits(view(viewer.target[:MOST_GUESSED_ROWS]))).mean(axis=0)
            view = self._at_shares(viewer, found, natural, labels)
        return view

    def _at_shares(self, viewer: Viewer, found: Array, natural: Array, labels: Array) -> View:
        """Standardise the target to what the source would be with these shares of the classes."""
        source = self.prepared.domains.labelled
        shares = self.task.labels.shares(source.labels[source.training_rows])
        return viewer.standardised(natural * (found / shares.clip(1e-12))[labels] + 1e-12)

    def _guesser(self, known: Rows, target: Array, view: View) -> Guesser:
        alone = self._method.needs_names
        uses_names = alone or getattr(self._settings, "use_names", False)
        prior = name_prior(self.config.model, self.prepared, self.open_array) if uses_names else None
        weighed = partial(prior.weighed, features=target, alone=alone) if prior else np.asarray
        return (FlagGuesser if known.has_flags else Guesser)(known, view(target), weighed)
