"""Temperature scaling (Guo et al., 2017): p^(1/T), normalised. It changes no prediction."""

import numpy as np

from shiftune_models.arrays import Array

SMALLEST = 1e-37  # of a probability, in float32
_GRID = np.geomspace(0.25, 100, 49)


def tempered(probabilities: Array, temperature: float) -> Array:
    if temperature == 1:
        return probabilities
    logits = np.log(probabilities.astype(np.float64).clip(SMALLEST)) / temperature
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return (powers / powers.sum(axis=1, keepdims=True)).astype(probabilities.dtype)


def fit_temperature(probabilities: Array, labels: Array, weights: Array) -> float:
    """The one with the least log loss. It is never below 1, since a model is less right on the target.

    As in Platt's scaling, labels are smoothed by 1 / (n + 2): n right answers do not prove certainty.
    """
    logits, doubt = np.log(probabilities.astype(np.float64).clip(SMALLEST)), 1 / (len(labels) + 2)
    logits -= logits.max(axis=1, keepdims=True)
    is_known = labels < logits.shape[1]
    truth = (1 - doubt) * logits[np.arange(len(labels)), labels * is_known] + doubt * logits.mean(axis=1)
    candidates = [1.0, *_GRID[_GRID > 1]]
    losses = [(np.log(np.exp(logits / t).sum(axis=1)) - truth / t) @ (weights * is_known) for t in candidates]
    return round(float(candidates[np.argmin(losses)]), 2)


def temperature_for(probabilities: Array, confidence: float) -> float:
    """The one that brings the mean confidence nearest to this."""
    gaps = [abs(tempered(probabilities, t).max(axis=1).mean() - confidence) for t in _GRID]
    return round(float(_GRID[np.argmin(gaps)]), 2)
