"""Learning a correction from a few target labels, and cross-fitting all of it."""

from dataclasses import dataclass, replace

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.inference.correction import Correction, Space, with_odds
from shiftune_models.tasks.one_sided import one_sided_share
from shiftune_models.tasks.parts import Refitting
from shiftune_models.tasks.strata import label_ranks
from shiftune_models.training.refit.experts import Evidence
from shiftune_models.training.simple.heads import Rows

_TREES, _TREES_OF_A_FOLD = 100, 20
_FOLDS, _MANY_LABELS = 10, 300  # Many labels get half as many folds.
_SOURCE_ROWS, _LEAST_SOURCE_ROWS = 5, 300  # for each label, and in all. More only take longer.
_PRIOR = (2.0, 1.0, 1.0)  # the weights of the kernel, the forest and the discriminant
_MEMBERS_WORTH = 16  # Their weight in the prior is this over the number of labels.
_PRIOR_STRENGTH = 10
_FIRMLY = 1e3  # The weights add up to 1.
_SHIFTS, _SHIFT_DOUBT = np.linspace(-5, 5, 101), 1.5  # of a flag's log odds, and their deviation beforehand
_PROBES, _UNLIKELY, _FAR_SHARE = 300, 0.03, 0.25


@dataclass(frozen=True)
class Answered:
    """Samples of the target. Those without labels have the members' predictions in their place."""

    vectors: Array
    means: Array  # the members' answers
    labels: Array
    weights: Array

    def __getitem__(self, rows: Array) -> "Answered":
        return Answered(*(values[rows] for values in vars(self).values()))

    def __add__(self, other: "Answered") -> "Answered":
        return Answered(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


def fit_correction(
    space: Space,
    refitting: Refitting,
    metric: str,
    source: Rows | None,
    unlabelled: Answered,
    labelled: Answered,
    seed: int,
) -> tuple[Correction, Array]:
    """Return the correction, and for each labelled sample the answer of one that has not seen its label.

    The source's rows and the unlabelled ones are in a random order. That of the labels changes nothing.
    """
    count = len(labelled.labels)
    contents = np.unique(labelled.vectors, axis=0, return_inverse=True)[1].ravel()
    ranks = np.random.default_rng(seed).permutation(contents.max() + 1)[contents]
    order = np.lexsort((label_ranks(labelled.labels), ranks))
    labelled = replace(labelled, weights=labelled.weights / labelled.weights.mean())[order]
    odds = None
    if labelled.labels.ndim > 1:  # Like a temperature, these are fitted to all labels, and change no order.
        odds = _odds(labelled)
        unlabelled, labelled = (replace(x, means=with_odds(x.means, odds)) for x in (unlabelled, labelled))
    others = space.points(unlabelled.vectors, unlabelled.means)
    anchors = np.zeros(0, int)
    if refitting.width > 1:  # A number's offset in one corner usually holds in the others.
        placed = space.points(labelled.vectors, labelled.means).placed
        anchors = _anchors(others.placed, placed, labelled.labels)
    elif one_sided_share(labelled.labels, labelled.means[:, 0], unlabelled.labels, unlabelled.weights):
        anchors = np.arange(min(_PROBES, len(unlabelled.labels)))
    known = unlabelled[anchors] + labelled
    if source:
        source = source[: max(_SOURCE_ROWS * count, _LEAST_SOURCE_ROWS)]
        source = replace(source, seen=space.view(source.seen))
    points, numbers = space.points(known.vectors, known.means), refitting.numbers(known.labels)
    evidence = Evidence(points, known.labels, numbers, known.weights, others, source, space.waves, seed)
    experts, guesses = evidence.fit(np.arange(len(numbers)), _TREES)

    # Copies of a sample share a fold. Anchors are in none.
    folds = np.append(np.full(len(anchors), -1), ranks[order] % (_FOLDS // (1 + (count > _MANY_LABELS))))
    splits = [(folds == x, (folds != x) & (folds >= 0)) for x in np.unique(folds[folds >= 0])]
    splits = [(held, rest) for held, rest in splits if rest.any()]
    answers = np.repeat(known.means[..., None], 1 + experts.count, axis=-1).astype(np.float64)
    factors = np.ones(numbers.shape)
    for held, rest in splits:
        own, own_guesses = evidence.fit(np.flatnonzero(~held), _TREES_OF_A_FOLD)
        answers[held] = own(points[held], space.waves)
        factors[held] = refitting.factors(metric, own_guesses, int(rest.sum()))
    errors = (answers - numbers[..., None]) * np.sqrt(known.weights)[:, None, None]
    found = answers[..., 0].copy()
    for held, rest in splits:
        found[held] = answers[held] @ _mixing_weights(errors[rest]) * factors[held]
    mixing = np.outer(refitting.factors(metric, guesses, count), _mixing_weights(errors[folds >= 0]))
    return Correction(space, experts, mixing, odds), found[folds >= 0][np.argsort(order)]


def _odds(labelled: Answered) -> Array:
    """Return the likeliest factor on each flag's odds.

    The experts would otherwise answer a flag that has become commoner with noise, and spoil its order.
    """
    fits = []
    for shift in _SHIFTS:
        chances = with_odds(labelled.means.clip(1e-5, 1 - 1e-5), np.exp(shift))
        logs = labelled.weights @ np.log(np.where(labelled.labels, chances, 1 - chances))
        fits.append(logs - (shift / _SHIFT_DOUBT) ** 2 / 2)
    return np.exp(_SHIFTS[np.argmax(fits, axis=0)]).astype(np.float32)


def _anchors(unlabelled: Array, labelled: Array, labels: Array) -> Array:
    """Return unlabelled rows whose predicted classes are learnt as if they were labels.

    There are none for labels that were drawn from the whole target. Labels of one class, or of one corner,
    would otherwise overrule the members everywhere.
    """
    from scipy.spatial.distance import cdist  # slow to import

    probes, labelled = unlabelled[:_PROBES], labelled[: len(unlabelled)]
    nearer = (cdist(probes, unlabelled) < cdist(probes, labelled).min(axis=1)[:, None]).sum(axis=1) - 1
    if (labels == labels[0]).all():
        return np.flatnonzero(nearer > 0)
    # This is the chance that a random draw of labels would miss so many neighbours.
    is_far = (1 + len(labelled) / len(unlabelled)) ** -nearer < _UNLIKELY
    return np.flatnonzero(is_far[: len(labelled)] & (is_far.mean() > _FAR_SHARE))


def _mixing_weights(errors: Array) -> Array:
    """Return the shares with the least out-of-fold squares, drawn towards a prior (Breiman, 1996).

    `errors` has the members' and each expert's on its last axis.
    """
    from scipy.optimize import nnls  # slow to import

    count, options = len(errors), errors.shape[-1]
    prior = np.array([_MEMBERS_WORTH / count, *_PRIOR][:options])
    prior /= prior.sum()
    flat = errors.reshape(-1, options)
    usual = np.sqrt(np.square(flat @ prior).sum() / count + 1e-6)
    pull = _PRIOR_STRENGTH**0.5
    terms = np.vstack([flat / usual, pull * np.eye(options), np.full(options, _FIRMLY)])
    found = nnls(terms, np.concatenate([np.zeros(len(flat)), pull * prior, [_FIRMLY]]))[0]
    return found / found.sum()
