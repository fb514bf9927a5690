"""The directions that a discriminant reads, and the weight of its source."""

import numpy as np

from shiftune_models.methods.simple import Discriminant
from shiftune_models.training.simple.guesses import Guesser
from shiftune_models.training.simple.heads import Rows

LABELS = np.arange(200) % 2


def domains():
    """The target varies in the first four columns. In the source, the fifth gives the class away."""
    source, target = np.random.default_rng(0).normal(size=(2, 200, 30))
    source[:, [0, 4]] += np.outer(2 * LABELS - 1, [2, 6])
    target[:, :2] += np.outer(2 * LABELS - 1, [2, 3])
    target[:, 4:] = 0
    return source, target


def fitted(source, target, **settings):
    guesser = Guesser(Rows(source, LABELS, np.ones(200)), target, np.asarray)
    return guesser.discriminant(2, Discriminant.Settings(**settings))


def test_with_directions_it_reads_only_what_varies_in_the_target():
    source, target = domains()
    ours, expected = fitted(source, target, directions=2), fitted(source[:, :4], target[:, :4])
    assert np.allclose(ours.logits(source), expected.logits(source[:, :4]), atol=1e-4)
    assert not np.allclose(fitted(source, target).coefficients[4], 0, atol=0.01)


def test_a_target_with_too_few_rows_for_its_directions_borrows_the_sources():
    source, target = domains()
    assert (fitted(source, target[:1], directions=2).logits(source).argmax(axis=1) == LABELS).all()


def test_a_lighter_source_leaves_more_to_what_parts_the_classes_in_the_target():
    heads = (fitted(*domains(), directions=2, source_weight=weight) for weight in (0.01, 100))
    light, heavy = (abs(head.coefficients[1, 1] / head.coefficients[0, 1]) for head in heads)
    assert light > 1 and heavy < 0.2
