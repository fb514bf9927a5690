"""Learning from a model's own guesses on the target."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from shiftune_models.arrays import Array, softmax
from shiftune_models.inference.simple_model import Head, LinearHead
from shiftune_models.methods.simple import Discriminant
from shiftune_models.training.simple.flags import likeliest
from shiftune_models.training.simple.heads import Rows, fit_discriminant, fit_gaussians

_SPREAD = 0.8
_SPREADINGS = 20
_SHARES = (0.2, 0.4, 0.6, 0.8, 0.9)
_FLAG_ROUNDS = 3
# The rest are the discriminant's and the student's.
_ROUNDS = 8
_MOST_DIRECTIONS = 512
_SOURCE_WEIGHT = 0.3
_STUDENT_SHRINKAGE = 0.1
_OWN_SAY = 0.4  # of a student, in the guesses that it learns next

Fit = Callable[[Rows], Head]


@dataclass(frozen=True)
class Guesser:
    known: Rows
    seen: Array  # the target's rows
    weighed: Callable[[Array], Array]  # It adds to logits whatever else is known of each row.

    def _with(self, guesses: Array, rows: Array, source_weight: float) -> Rows:
        guessed = Rows(self.seen[rows], guesses[rows].argmax(axis=1), np.ones(len(rows)))
        return replace(self.known, weights=self.known.weights * source_weight) + guessed

    def self_trained(self, head: Head, fit: Fit, source_weight: float) -> Head:
        for share in _SHARES:
            guesses = margins(self.weighed(head.logits(self.seen)))
            head = fit(self._with(guesses, most_confident(guesses, share), source_weight))
        return head

    def _spread(self, head: Head, graph: csr_array | None) -> Array:
        return propagate(graph, softmax(self.weighed(head.logits(self.seen))))

    def propagated(self, head: Head, fit: Fit, neighbours: int) -> Head:
        guesses = self._spread(head, neighbour_graph(self.seen, neighbours))
        return fit(self._with(guesses, np.arange(len(self.seen)), 0.1))

    def discriminant(self, classes: int, settings: Discriminant.Settings) -> LinearHead:
        """Each round spreads the guesses, and learns from a larger share of them."""
        basis, own = self._reduced(settings.directions * classes)
        head = fit_discriminant(own.known, classes, settings.shrinkage)
        graph = neighbour_graph(own.seen, settings.neighbours)
        for done in range(1, _ROUNDS + 1):
            guesses = own._spread(head, graph)
            rows = own._with(guesses, most_confident(guesses, done / _ROUNDS), settings.source_weight)
            head = fit_discriminant(rows, classes, settings.shrinkage)
        return replace(head, coefficients=basis @ head.coefficients)

    def taught(self, lesson: Array) -> LinearHead:
        """A teacher's probabilities stay in each round's guesses, so that its own mistakes cannot grow."""
        basis, own = self._reduced()
        guesses = lesson
        for done in range(1, _ROUNDS + 1):
            rows = own._with(guesses, most_confident(guesses, done / _ROUNDS), _SOURCE_WEIGHT)
            head = fit_gaussians(rows, lesson.shape[1], _STUDENT_SHRINKAGE)
            guesses = (1 - _OWN_SAY) * lesson + _OWN_SAY * softmax(head.logits(own.seen))
        return replace(head, coefficients=basis @ head.coefficients)

    def _reduced(self, directions: int = 0) -> tuple[Array, "Guesser"]:
        """With `directions`, keep the target's own: what varies only in the source cannot carry over."""
        most = min(directions, _MOST_DIRECTIONS) or _MOST_DIRECTIONS
        has_own = directions and len(self.seen) >= most
        basis = _leading_directions(self.seen if has_own else np.vstack([self.known.seen, self.seen]), most)
        known = replace(self.known, seen=self.known.seen @ basis)
        return basis, Guesser(known, self.seen @ basis, self.weighed)


class FlagGuesser(Guesser):
    """It guesses every flag of every row, and sets each as often as the source's model expects."""

    def _with_flags(self, scores: Array, chances: Array) -> Rows:
        return self.known + Rows(self.seen, likeliest(scores, chances), np.ones(len(scores)))

    def self_trained(self, head: Head, fit: Fit, source_weight: float) -> Head:
        chances = expit(head.logits(self.seen))
        for _ in range(_FLAG_ROUNDS):
            head = fit(self._with_flags(head.logits(self.seen), chances))
        return head

    def propagated(self, head: Head, fit: Fit, neighbours: int) -> Head:
        chances = expit(head.logits(self.seen))
        spread = propagate(neighbour_graph(self.seen, neighbours), np.hstack([chances, 1 - chances]))
        return fit(self._with_flags(spread[:, : chances.shape[1]], chances))


def sure_guesses(known: Rows, seen: Array, logits: Array, share: float) -> Rows:
    """Return rows with guessed labels like the known ones: the surest share of each class, or all flags."""
    if known.has_flags:
        return Rows(seen, likeliest(logits, expit(logits)), np.ones(len(logits)))
    sure = most_confident(margins(logits), share)
    return Rows(seen[sure], logits[sure].argmax(axis=1), np.ones(len(sure)))


def _leading_directions(rows: Array, most: int) -> Array:
    """Return them as columns. The spread of thousands of features is slow to invert, and mostly noise."""
    from sklearn.utils.extmath import randomized_svd  # slow to import

    if rows.shape[1] <= most:
        return np.eye(rows.shape[1], dtype=rows.dtype)
    return randomized_svd(rows, min(most, len(rows)), n_iter=1, random_state=0)[2].T


def margins(logits: Array) -> Array:
    """Return each logit's lead on the runner-up. Unlike a centroid's probabilities, these do not saturate."""
    return logits - np.sort(logits, axis=1)[:, -2:-1]


def most_confident(probabilities: Array, share: float) -> Array:
    """Return that share of the rows that each class is predicted for, so that no class starves."""
    labels = probabilities.argmax(axis=1)
    order = np.argsort(-probabilities.max(axis=1), kind="stable")
    by_class = (order[labels[order] == label] for label in np.unique(labels))
    return np.concatenate([own[: int(np.ceil(share * len(own)))] for own in by_class])


def neighbour_graph(seen: Array, neighbours: int) -> csr_array | None:
    """Return None if there are too few rows."""
    from sklearn.neighbors import kneighbors_graph  # slow to import

    if len(seen) <= neighbours:
        return None
    graph = csr_array(kneighbors_graph(seen, neighbours))
    return graph + graph.T


def propagate(graph: csr_array | None, probabilities: Array) -> Array:
    """Spread the labels (Zhou et al., 2004): F = a S F + (1 - a) Y."""
    if graph is None:
        return probabilities
    roots = 1 / np.sqrt(graph.sum(axis=1))[:, None]
    spread = probabilities
    for _ in range(_SPREADINGS):
        spread = _SPREAD * roots * (graph @ (roots * spread)) + (1 - _SPREAD) * probabilities
    return spread / spread.sum(axis=1, keepdims=True)
