"""Fitting a linear model to a text's terms, which are too many to hold densely."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import distinct_rows
from shiftune_models.data.terms import terms_of
from shiftune_models.errors import InputError
from shiftune_models.inference.terms_model import TermsModel, weighted_terms
from shiftune_models.training.preparation import PreparedData
from shiftune_models.training.simple import heads
from shiftune_models.training.simple.guesses import most_confident
from shiftune_models.training.simple.heads import Rows
from shiftune_models.training.simple.one_step import MOST_GUESSED_ROWS, OneStepLearner

_MOST_ROWS, _MOST_COEFFICIENTS = 200_000, 2_000_000
_GUESSED_SHARE = 0.6  # in one round: more of them drift towards the target's own words
_RIDGE_SCALE = 10  # so that one penalty suits both tasks


class TermsLearner(OneStepLearner):
    name = "terms"

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        if not (config.model.frozen and config.model.architecture.get("tokenizes")):
            raise InputError(
                f"The method {config.method} reads text, with model.frozen: true. Choose another."
            )
        super().check(config, prepared, open_array)

    def _blind(self) -> TermsModel:
        outputs = np.zeros((1, self._task.width), np.float32)
        return TermsModel(
            self.config.model, self._task, np.zeros(1, np.int64), np.ones(1), outputs, outputs[0]
        )

    def _terms(self, digest: str, rows: Array) -> csr_array:
        return terms_of(self._open_array(digest)[rows], self.config.model)

    def _fit(self) -> TermsModel:
        source, target, width = self._domains.labelled, self._domains.target, self._task.width
        assert target is not None
        rows, _, weights = self._source_rows(_MOST_ROWS)
        frequencies, labels = self._terms(source.digest, rows), source.labels[rows]
        if few := self._labelled_target(len(rows)):
            frequencies = csr_array(vstack([frequencies, terms_of(few[0], self.config.model)]))
            labels, weights = np.concatenate([labels, few[1]]), np.concatenate([weights, few[2]])
        teaches_itself = self._settings.pseudo_labels and self._task.has_classes
        every = frequencies
        if teaches_itself:
            others = self._terms(target.digest, distinct_rows(target, MOST_GUESSED_ROWS, self._open_array))
            every = csr_array(vstack([frequencies, others]))
        counts = (every > 0).sum(axis=0)  # of the texts that have each term
        commonest = np.argsort(-counts, kind="stable")[: _MOST_COEFFICIENTS // width]
        terms = np.sort(commonest[counts[commonest] >= min(counts.max(), 2)])
        rarities = np.log((1 + every.shape[0]) / (1 + counts[terms])) + 1
        known = Rows(weighted_terms(frequencies, terms, rarities), labels, weights)
        coefficients, intercepts = self._line(known)
        if teaches_itself:
            seen = weighted_terms(others, terms, rarities)
            logits = seen @ coefficients + intercepts
            sure = most_confident(logits - np.sort(logits, axis=1)[:, -2:-1], _GUESSED_SHARE)
            coefficients, intercepts = self._line(
                Rows(
                    csr_array(vstack([known.seen, seen[sure]])),
                    np.concatenate([labels, logits[sure].argmax(axis=1)]),
                    np.concatenate([weights, np.ones(len(sure))]),
                )
            )
        blind = self._blind()
        return replace(
            blind,
            terms=terms,
            rarities=rarities,
            coefficients=coefficients.astype(np.float32),
            intercepts=intercepts,
        )

    def _line(self, rows: Rows) -> tuple[Array, Array]:
        """A regression's intervals all have one width."""
        from sklearn.linear_model import Ridge  # slow to import

        if self._task.has_classes:
            head = heads.fit_linear(rows, self._task.width, self._settings.penalty)
            return head.coefficients, head.intercepts
        line = Ridge(_RIDGE_SCALE * self._settings.penalty).fit(rows.seen, rows.labels, rows.weights)
        spread = np.average(heads.log_errors(rows, line.predict(rows.seen)).labels, weights=rows.weights)
        return np.column_stack([line.coef_, 0 * line.coef_]), np.array([line.intercept_, spread])
