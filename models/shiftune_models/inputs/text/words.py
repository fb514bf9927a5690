"""A text's words, in any script, without a vocabulary."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from shiftune_models.arrays import Array
from shiftune_models.data.terms import BUCKETS

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han have no spaces, so each of their signs is a word.
_UNSPACED = r"\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_MARKS = r"\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # which \w leaves out
WORD = re.compile(rf"(?:(?![{_UNSPACED}])[\w{_MARKS}])+|\S")
SPACED_WORD = re.compile(rf"(?:{WORD.pattern})\s*")
_HASHING = {"n_features": BUCKETS, "token_pattern": WORD.pattern, "alternate_sign": False, "norm": None}
VECTORIZERS: list[dict[str, Any]] = [_HASHING | {"ngram_range": (n, n)} for n in (1, 2)]
_SKETCH = 64
_ENGLISH_SHARE = 0.2  # of the words, that are its commonest ones


def term_counts(texts: Sequence[str]) -> csr_array:
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

    counts = [HashingVectorizer(**each).transform(texts) for each in VECTORIZERS]
    return csr_array(hstack(counts), dtype=np.float32)


def word_sketch(texts: Sequence[str]) -> Array:
    """Return each text's word counts, hashed to a short vector of length 1."""
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

    return HashingVectorizer(n_features=_SKETCH, token_pattern=WORD.pattern).transform(texts).toarray()


def is_english(texts: Sequence[str]) -> bool:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # slow to import

    words = [word for text in texts for word in WORD.findall(text[:1000].lower()) if word[0].isalpha()]
    return sum(word in ENGLISH_STOP_WORDS for word in words) >= _ENGLISH_SHARE * max(len(words), 1)
