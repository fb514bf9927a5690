"""Fitting a linear model to a text's terms, which are too many to hold densely."""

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
from shiftune_models.training.simple.guesses import sure_guesses
from shiftune_models.training.simple.heads import Rows
from shiftune_models.training.simple.one_step import MOST_GUESSED_ROWS, OneStepLearner

_MOST_ROWS = 200_000
_MOST_COEFFICIENTS = 2_000_000
_GUESSED_SHARE = 0.6  # There is one round, since more of them drift towards the target's own words.
_RIDGE_SCALE = 10  # With this, one penalty suits both tasks.


class TermsLearner(OneStepLearner):
    name = "terms"
    model_type = TermsModel

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        if not (config.model.frozen and config.model.network.tokenizes):
            raise InputError(
                f"The method {config.method} reads text, with model.frozen: true. Choose another."
            )
        super().check(config, prepared, open_array)

    def _fit(self) -> TermsModel:
        model, source, target = (
            self.config.model,
            self.prepared.domains.labelled,
            self.prepared.domains.target,
        )
        assert target is not None
        rows, _, weights = self._source_rows(_MOST_ROWS)
        known = Rows(terms_of(self.open_array(source.digest)[rows], model), source.labels[rows], weights)
        few = self._labelled_target(len(rows))
        if few:
            known += Rows(terms_of(few.seen, model), few.labels, few.weights)
        others = None
        if self._settings.pseudo_labels and self.task.defaults.pseudo_labels:
            guessed = distinct_rows(target, MOST_GUESSED_ROWS, self.open_array)
            others = terms_of(self.open_array(target.digest)[guessed], model)
        terms, rarities = self._vocabulary(
            known.seen if others is None else csr_array(vstack([known.seen, others]))
        )
        known = Rows(weighted_terms(known.seen, terms, rarities), known.labels, known.weights)
        coefficients, intercepts = self._line(known)
        if others is not None:
            seen = weighted_terms(others, terms, rarities)
            known += sure_guesses(known, seen, seen @ coefficients + intercepts, _GUESSED_SHARE)
            coefficients, intercepts = self._line(known)
        return TermsModel(model, self.task, terms, rarities, coefficients.astype(np.float32), intercepts)

    def _vocabulary(self, frequencies: csr_array) -> tuple[Array, Array]:
        """Return the commonest terms, and their inverse document frequencies."""
        counts = (frequencies > 0).sum(axis=0)
        commonest = np.argsort(-counts, kind="stable")[: _MOST_COEFFICIENTS // self.task.head.width]
        terms = np.sort(commonest[counts[commonest] >= min(counts.max(), 2)])
        return terms, np.log((1 + frequencies.shape[0]) / (1 + counts[terms])) + 1

    def _line(self, rows: Rows) -> tuple[Array, Array]:
        """Return the coefficients and the intercepts. A regression's intervals all have one width."""
        from sklearn.linear_model import Ridge  # slow to import

        if not self.task.amounts:
            head = heads.fit_linear(rows, self.task.head.width, self._settings.penalty)
            return head.coefficients, head.intercepts
        line = Ridge(_RIDGE_SCALE * self._settings.penalty).fit(rows.seen, rows.labels, rows.weights)
        spread = np.average(heads.log_errors(rows, line.predict(rows.seen)).labels, weights=rows.weights)
        return np.column_stack([line.coef_, 0 * line.coef_]), np.array([line.intercept_, spread])
