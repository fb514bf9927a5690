"""Strata are the groups of labels that splits, batches and balanced means treat alike, such as classes."""

import numpy as np

from shiftune_models.arrays import Array

_IMBALANCE = 5  # the commonest over the rarest


def is_imbalanced(shares: Array) -> bool:
    """Return whether plain accuracy would reward ignoring the rare strata."""
    return bool(shares.max() >= _IMBALANCE * shares[shares > 0].min())


def entropy(probabilities: Array) -> Array:
    """Return the entropy in nats, along the last axis."""
    p = probabilities.astype(np.float64)
    return -(p * np.log(np.where(p > 0, p, 1))).sum(axis=-1)


def or_ones(weights: Array | None, labels: Array) -> Array:
    """Return the weights, or a weight of 1 for each label if there are none."""
    return np.ones(len(labels), int) if weights is None else weights


def label_ranks(labels: Array) -> Array:
    """Return a whole number for each label, of any shape. The numbers sort and match as the labels do."""
    return np.unique(labels, axis=0 if labels.ndim > 1 else None, return_inverse=True)[1].ravel()


def balanced_mean(values: Array, strata: Array, weights: Array | None = None) -> float:
    """Return the mean in which each stratum that is present counts the same."""
    totals = np.bincount(strata, weights)
    sums = np.bincount(strata, values * or_ones(weights, strata))
    return float(np.mean(sums[totals > 0] / totals[totals > 0]))


def keeping_shares(weights: Array, strata: Array, like: Array | None = None) -> Array:
    """Return the weights, scaled so that each stratum has its count, or else the total that `like` has."""
    return weights / (np.bincount(strata, weights)[strata] / np.bincount(strata, like)[strata])


def round_robin(strata: Array) -> Array:
    """Return an order of the rows that takes one of each stratum in turn, so that rare ones come early."""
    grouped = np.argsort(strata, kind="stable")
    turns = np.arange(len(strata)) - np.searchsorted(strata[grouped], strata[grouped])
    return grouped[np.argsort(turns, kind="stable")]


def neighbour_agreement(strata: Array, neighbours: Array) -> float:
    """Return Cohen's kappa between each sample's stratum and its neighbours'. One stratum for all gives 0."""
    chance = np.square(np.bincount(strata) / len(strata)).sum()
    observed = (strata[neighbours] == strata[:, None]).mean()
    return float((observed - chance) / (1 - chance)) if chance < 1 else 0.0


def consensus(strata: Array, neighbours: Array) -> Array:
    """Return how often each model, one a row, sides with the vote of all.

    Half of a sample's votes are its own, and half are its neighbours'.
    """
    votes = np.zeros((strata.shape[1], strata.max() + 1))
    np.add.at(votes, (np.arange(len(votes)), strata), 1)
    return (strata == (votes + votes[neighbours].mean(axis=1)).argmax(axis=1)).mean(axis=1)
