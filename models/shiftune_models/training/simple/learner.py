"""A simple method's run: its view, its head, and what it learns from its own guesses."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import softmax

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import distinct_rows
from shiftune_models.errors import InputError
from shiftune_models.inference.simple_model import Head, LinearHead, SimpleModel, View
from shiftune_models.inputs import kind_of, trained_kind
from shiftune_models.methods.simple import Centroid, Discriminant, Names, Propagation, Trees, TreeSettings
from shiftune_models.training.preparation import PreparedData, name_prior
from shiftune_models.training.simple import extrapolation, heads
from shiftune_models.training.simple.guesses import Guesser
from shiftune_models.training.simple.heads import Rows
from shiftune_models.training.simple.one_step import MOST_GUESSED_ROWS, OneStepLearner
from shiftune_models.training.simple.views import FEATURE_LENGTH, Viewer

MOST_VALUES = 30_000_000  # of a domain
_REBALANCINGS = 8
_SPREAD_TREES = TreeSettings(rounds=40, leaves=8)


class SimpleLearner(OneStepLearner):
    name = "simple"

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        if not (kind := trained_kind(config.model)).is_flat:
            raise InputError(
                f"The method {config.method} reads vectors, and not {kind.name}. Name a pretrained "
                "model.backbone, with model.frozen: true."
            )
        super().check(config, prepared, open_array)
        task, params = prepared.domains.labelled.task, config.params
        if not task.has_classes and params.get("view") == "rebalanced":
            raise InputError(f"The view rebalanced cannot do {task.name}. Choose another.")
        if params.get("link") == "log" and task.zero is None:
            raise InputError("`link: log` needs a regression whose labels are never below data.label_floor.")
        if params.get("view") == "columns" and not config.model.columns:
            raise InputError("The view `columns` needs a table with columns beside its text.")

    def _blind(self) -> SimpleModel:
        model, outputs = self.config.model, self._task.width
        self._extractor = trained_kind(model).extractor(model)
        self._width = self._extractor.width if self._extractor else model.trained_shape[0]
        blind = View(np.zeros(self._width), np.zeros(self._width))
        head = LinearHead(np.zeros((self._width, outputs)), np.zeros(outputs))
        return SimpleModel(model, self._task, blind, blind, head)

    def _vectors(self, samples: Array) -> Array:
        samples = self.config.model.trained_part(samples)
        return self._extractor(samples) if self._extractor else samples

    def _fit(self) -> SimpleModel:
        source, name, model = self._domains.labelled, self._settings.view, self.config.model
        assert self._domains.target is not None
        most = max(MOST_VALUES // self._width, 2 * self._task.width)
        rows, natural, weights = self._source_rows(most)
        samples, labels = model.trained_rows(self._open_array(source.digest))[rows], source.labels[rows]
        if self._extractor:
            self._extractor.fit(samples)
        target = model.trained_rows(self._open_array(self._domains.target.digest))
        length = FEATURE_LENGTH / self._width**0.5 if self._extractor else 1
        viewer = Viewer(self._vectors(samples), self._vectors(target[:most]), model.frozen, length)
        weights = weights * (viewer.importance_weights() if name == "weighted" else 1)

        own, view = self._views(viewer, natural)
        known = Rows(own(viewer.source), labels, weights)
        if name == "rebalanced":
            head = self._head(known)
            shares = self._task.shares(source.labels[source.training_rows])
            for _ in range(_REBALANCINGS):
                # Other class shares move the target's mean too, and that is no offset to correct.
                found = softmax(head.logits(view(viewer.target[:MOST_GUESSED_ROWS])), axis=1).mean(axis=0)
                view = viewer.standardised(natural * (found / shares.clip(1e-12))[labels] + 1e-12)
        if few := self._labelled_target(len(labels)):
            known += Rows(view(self._vectors(few[0])), *few[1:])
        made = partial(SimpleModel, model, self._task, own, view, extractor=self._extractor)
        if not self._task.has_classes:
            return self._regression(made, known, len(labels), view(viewer.target[: extrapolation.MOST_ROWS]))
        head = head if name == "rebalanced" and not few else self._head(known)
        guessed = distinct_rows(self._domains.target, min(most, MOST_GUESSED_ROWS), self._open_array)
        unseen, prior = self._vectors(target[guessed]), None
        if self._method is Names or getattr(self._settings, "use_names", False):
            prior = name_prior(model, self._prepared, self._open_array)
        by_name = (
            partial(prior.weighed, features=unseen, alone=self._method is Names) if prior else np.asarray
        )
        return made(self._with_guesses(head, Guesser(known, view(unseen), by_name)))

    def _views(self, viewer: Viewer, natural: Array) -> tuple[View, View]:
        """The source's, and the target's."""
        name, model = self._settings.view, self.config.model
        if name == "invariant":
            return (view := viewer.invariant(kind_of(model).named_inputs(model).values())), view
        if name == "columns":
            return (view := viewer.leading(sum(column.width for column in model.columns))), view
        if name == "standardised":
            return viewer.plain, viewer.standardised(natural)
        moved = {"coral": viewer.coral, "adjusted": viewer.adjusted}
        return viewer.plain, moved[name]() if name in moved else viewer.plain

    def _regression(
        self, made: Callable[..., SimpleModel], rows: Rows, count: int, target: Array
    ) -> SimpleModel:
        """The first `count` rows are the source's."""
        settings, train = self._settings, self.config.train
        origin = self._task.origin(rows.labels)
        edge = extrapolation.check_edge(rows[:count], target, origin) if train.extrapolates else None
        made = partial(made, widening=edge and edge.widening)
        if self._method is not Trees:
            line = heads.fit_ridge(rows, settings.penalty)
            errors = heads.log_errors(rows, line.logits(rows.seen)[:, 0])
            return made(line, heads.fit_ridge(errors, settings.penalty + len(rows.labels)))
        form = edge.form if edge else None
        values = extrapolation.fit_values(
            rows, target, form, settings, self._task.zero, train.seed, train.threads
        )
        errors = heads.log_errors(rows, values(rows.seen))
        return made(
            **vars(values), spread=heads.fit_trees(errors, 1, _SPREAD_TREES, train.seed, train.threads)
        )

    def _head(self, rows: Rows) -> Head:
        train, classes = self.config.train, self._task.width
        if self._method is Trees:
            return heads.fit_trees(rows, classes, self._settings, train.seed, train.threads)
        if self._method in (Centroid, Discriminant):  # the latter needs it only to rebalance
            return heads.fit_centroids(rows, classes)
        return heads.fit_linear(rows, classes, self._settings.penalty)

    def _with_guesses(self, head: Head, guesser: Guesser) -> Head:
        settings = self._settings
        if self._method is Discriminant:
            return guesser.discriminant(self._task.width, settings.neighbours, settings.shrinkage)
        if self._method in (Propagation, Names):
            return guesser.propagated(head, self._head, settings.neighbours)
        if getattr(settings, "pseudo_labels", False):
            return guesser.self_trained(head, self._head, 0.5 if self._method is Centroid else 1)
        return head
