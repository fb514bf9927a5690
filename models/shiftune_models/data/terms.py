"""A text's hashed words and pairs of words. They follow a frozen backbone's features, in sparse rows."""

from scipy.sparse import csr_array, vstack

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.sparse_rows import columns_between

BUCKETS = 2**15  # for words, and as many for pairs
TERMS = 2 * BUCKETS
ONNX_FREQUENCIES = "shiftune/frequencies"  # their name inside an exported graph
_CHUNK = 1024


def terms_of(features: Array, model: ModelConfig) -> csr_array:
    """Return each term's frequency: 1 + log(count), or just 1 for a model that does not count."""
    start = model.trained_shape[0]
    chunks = (features[n : n + _CHUNK] for n in range(0, len(features), _CHUNK))
    return csr_array(vstack([columns_between(chunk, start, start + TERMS) for chunk in chunks], dtype=float))
