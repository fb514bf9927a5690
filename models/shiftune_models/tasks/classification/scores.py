"""Published scores of a classifier that need no labels. Higher is better."""

import warnings
from typing import Any

import numpy as np
import scipy

from shiftune_models.tasks.evidence import Inference
from shiftune_models.tasks.strata import entropy

_SND_TEMPERATURE = 0.05


def negative_entropy(found: Inference) -> float:
    """Return -mean H(p) / ln K."""
    return -float(entropy(found.outputs).mean() / np.log(found.outputs.shape[1]))


def infomax(found: Inference) -> float:
    """Return (H(mean p) - mean H(p)) / ln K, which is 1 for confident predictions that are spread evenly."""
    marginal = found.outputs.mean(axis=0, dtype=np.float64)
    return float(entropy(marginal) / np.log(len(marginal))) + negative_entropy(found)


def bnm(found: Inference) -> float:
    """Return the nuclear norm over sqrt(N K), which is 1 for confident predictions that are spread evenly."""
    probabilities = found.outputs.astype(np.float64)
    return float(np.linalg.norm(probabilities, "nuc") / np.sqrt(probabilities.size))


def snd(found: Inference) -> float:
    """Return the soft neighbourhood density: the mean entropy of each output's similarity to the others."""
    from sklearn.preprocessing import normalize  # slow to import

    unit = normalize(found.outputs.astype(np.float32))
    similarity = unit @ unit.T / _SND_TEMPERATURE
    np.fill_diagonal(similarity, -1e4)
    return float(entropy(scipy.special.softmax(similarity, axis=1)).mean())


def ami(found: Inference) -> float:
    """Return the adjusted mutual information between the predictions and k-means clusters of the features."""
    from sklearn.metrics import adjusted_mutual_info_score  # slow to import

    return _against_clusters(adjusted_mutual_info_score, found)


def v_measure(found: Inference) -> float:
    """Return 2 MI / (H(predictions) + H(clusters)), on the same clusters."""
    from sklearn.metrics import v_measure_score  # slow to import

    return _against_clusters(v_measure_score, found)


def _against_clusters(measure: Any, found: Inference) -> float:
    from sklearn.cluster import KMeans  # slow to import
    from sklearn.preprocessing import normalize

    predictions = found.outputs.argmax(axis=1)
    if len(np.unique(predictions)) == 1:  # scikit-learn calls one class against one cluster a perfect match
        return 0.0
    kmeans = KMeans(min(found.outputs.shape), n_init=1, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # dead features have fewer points than clusters
        clusters = kmeans.fit_predict(normalize(found.features))
        return float(measure(predictions, clusters))


SCORES = {"entropy": negative_entropy} | {x.__name__: x for x in (infomax, bnm, ami, v_measure, snd)}
