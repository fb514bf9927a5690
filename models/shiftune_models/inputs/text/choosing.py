"""Which of a table's columns are read as text."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.inputs.tables.encoding import MOST_CATEGORIES, is_mostly_distinct
from shiftune_models.inputs.tables.roles import guess_label
from shiftune_models.inputs.text.words import WORD
from shiftune_models.io.cells import as_text, is_empty
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.times import holds_dates

_GLANCE, _SENTENCE, _FEWEST_TEXTS = 1000, 5, 10
_TESTED_ROWS = 5000
_BEYOND_CHANCE = 3.7  # standard errors, which chance passes once in 10,000 columns
_TEXT_NAME = re.compile(
    r"(?i)(.*[ _])?(text|sentence|review|message|comment|body|content|tweet|query|utterance)s?"
)


def text_columns(every: Sequence[Sheet], targets: Sequence[Sheet], data: DataConfig) -> list[str]:
    """Return the columns of sentences, and those of shorter texts that go with them or tell the label."""
    source = every[0]
    label = None
    with suppress(InputError):  # the guess of the other roles says so later
        label = guess_label([source], targets, data)

    def filled(sheet: Sheet, name: str) -> float:
        return 1 - float(is_empty(sheet.column(name)).mean()) if sheet.find(name) else 0

    candidates = [name for name in _free_columns(source, data) if name != label and _is_typed(source, name)]
    least = {name: min(filled(sheet, name) for sheet in every) for name in candidates}
    prose = [name for name in prose_columns(source, data) if least.get(name, 0) > 0.5]

    def is_read(name: str) -> bool:
        if least[name] <= filled(source, name) / 4:  # such as notes that are written with the label
            return False
        text = _glance(source.cells[name])
        if not _has_spaces(text) or not _is_varied(text) or holds_dates(text):
            return False
        if prose and _are_phrases(text, 2):
            return True
        return label is not None and _tells_label(source.cells[name], source.cells[label])

    return [name for name in candidates if name in prose or is_read(name)]


def prose_columns(sheet: Sheet, data: DataConfig) -> list[str]:
    """Return those that hold sentences, and neither names, codes nor categories."""
    free = _free_columns(sheet, data)
    # One of them may yet be found to be the label.
    is_alone = len(free) <= 1 + (not sheet.find(data.label_column or "label"))
    return [name for name in free if _is_typed(sheet, name) and _is_prose(sheet.cells[name], is_alone)]


def _free_columns(sheet: Sheet, data: DataConfig) -> list[str]:
    named = data.label_column or "label", *data.unread_columns(), *data.category_columns, *data.number_columns
    taken = set(map(sheet.find, named))
    return [name for name in sheet.cells if name not in taken]


def _is_typed(sheet: Sheet, name: str) -> bool:
    """Return whether it holds strings, of which some are no numbers."""
    cells = sheet.cells[name]
    if cells.dtype.kind != "O" or not isinstance(next(iter(cells.dropna()), None), str):
        return False
    return bool(parse_numbers(_glance(cells)).is_other.any())


def _glance(cells: pd.Series) -> pd.Series:
    """Return some of its filled cells, from all over it."""
    filled = cells[~is_empty(cells)]
    return as_text(filled.iloc[:: 1 + len(filled) // _GLANCE])


def _own_words(text: str) -> list[str]:
    return [word for word in WORD.findall(text[:500]) if word[0].isalpha()]


def _has_spaces(text: pd.Series) -> bool:
    """Paths and addresses have words too, but nothing between them that a sentence or a list has."""
    return bool(text.str.contains(r"[\s,;|]|[^\x00-\x7f]").mean() > 0.5)


def _is_varied(text: pd.Series) -> bool:
    """Return whether it has too many values for categories."""
    return is_mostly_distinct(text) or text.nunique() > max(MOST_CATEGORIES, 0.3 * len(text))


def _are_phrases(text: pd.Series, length: int) -> bool:
    """Return whether its cells have so many words on average, and do not look like names."""
    words = [word for own in text for word in _own_words(own)]
    return len(words) >= length * len(text) and 2 * sum(word.istitle() for word in words) <= len(words)


def _is_prose(cells: pd.Series, is_alone: bool) -> bool:
    text = _glance(cells)
    if not _has_spaces(text):
        return False
    if not (is_alone or _TEXT_NAME.fullmatch(str(cells.name))):
        return _is_varied(text) and _are_phrases(text, _SENTENCE)
    length = text.map(_own_words).map(len).mean()
    is_few = text.nunique() > 0.5 * len(text) and len(text) <= MOST_CATEGORIES
    are_sentences = is_alone and length >= _SENTENCE and text.nunique() > _FEWEST_TEXTS
    return length >= 2 and (_is_varied(text) or is_few or are_sentences)


def _tells_label(cells: pd.Series, labels: pd.Series) -> bool:
    """Return whether the words of half of its texts predict the other half's labels, beyond chance."""
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

    pairs = pd.DataFrame({"text": as_text(cells).str.lower(), "label": as_text(labels)})
    pairs = pairs[(pairs != "").all(axis=1)]
    # By their hashes, the halves do not depend on the order of the rows.
    order = np.argsort(pd.util.hash_pandas_object(pairs, index=False).to_numpy(), kind="stable")
    pairs = pairs.iloc[order].drop_duplicates("text").head(_TESTED_ROWS)
    if len(pairs) < 2 * _FEWEST_TEXTS:
        return False
    words = HashingVectorizer(analyzer=_own_words, n_features=2**16, binary=True, norm=None)
    present = words.transform(pairs["text"])
    answers = _as_numbers(pairs["label"])
    learnt, tested = (half - half.mean(axis=0) for half in (answers[::2], answers[1::2]))
    by_word = present[::2].T @ learnt / (present[::2].sum(axis=0).A.T + 1)
    guesses = present[1::2] @ by_word
    agreement = ((guesses - guesses.mean(axis=0)) * tested).sum(axis=1)
    return bool(agreement.sum() > _BEYOND_CHANCE * np.linalg.norm(agreement) + 1e-9)


def _as_numbers(labels: pd.Series) -> Array:
    """Return the ranks of amounts, or else a flag for each of the commonest classes."""
    values = parse_numbers(labels).values
    if labels.nunique() > 2 * _FEWEST_TEXTS and np.isfinite(values).mean() > 0.9:
        return pd.Series(values).rank(pct=True).fillna(0.5).to_numpy()[:, None]
    commonest = labels.value_counts().index[:MOST_CATEGORIES]
    return (labels.to_numpy(object)[:, None] == commonest.to_numpy(object)).astype(float)
