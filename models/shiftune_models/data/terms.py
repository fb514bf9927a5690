"""Which words, and which pairs of words, a text has: a bit for each hashed term, sixteen to a number."""

import numpy as np
from scipy.sparse import csr_array, vstack

from shiftune_models.arrays import Array

BUCKETS = 2**15  # for words, and as many for pairs
TERMS = 2 * BUCKETS
_WIDTH, _CHUNK = TERMS // 16, 256


def packed_terms(present: Array) -> Array:
    """To follow a frozen backbone's features."""
    return np.packbits(present, axis=1).view("<u2").astype(np.float32)


def terms_of(features: Array) -> csr_array:
    def unpacked(part: Array) -> csr_array:
        rows, places = np.nonzero(part)
        which, bits = np.nonzero(np.unpackbits(part[rows, places, None].astype("<u2").view(np.uint8), axis=1))
        cells = rows[which].astype(np.int32), (16 * places[which] + bits).astype(np.int32)
        return csr_array((np.ones(len(which)), cells), (len(part), TERMS))

    parts = [unpacked(features[n : n + _CHUNK, -_WIDTH:]) for n in range(0, len(features), _CHUNK)]
    return csr_array(vstack(parts))
