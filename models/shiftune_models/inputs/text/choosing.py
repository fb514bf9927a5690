"""Which of a table's columns are read as text."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.inputs.tables.contents import (
    MOST_CATEGORIES,
    Sheets,
    columns_besides,
    is_mostly_distinct,
)
from shiftune_models.inputs.tables.roles import Roles
from shiftune_models.inputs.text.words import WORD
from shiftune_models.io.cells import as_text, is_empty
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.times import holds_dates

_GLANCE, _TESTED_ROWS = 1000, 5000
_SENTENCE = 5  # words
_FEWEST_TEXTS = 10
_BEYOND_CHANCE = 3.7  # standard errors, which chance passes once in 10,000 columns
_TEXT_NAME = re.compile(
    r"(?i)(.*[ _])?(text|sentence|review|message|comment|body|content|tweet|query|utterance)s?"
)


def text_columns(sheets: Sheets, data: DataConfig) -> list[str]:
    """Return the columns of sentences, and those of shorter texts that go with them or tell the label."""
    source = sheets.every[0]
    roles, label = Roles(sheets, data), None
    with suppress(InputError):  # the guess of the other roles says so later
        label = roles.label
        if len(roles.labels) > 1:
            data = replace(data, label_column=tuple(roles.labels))

    def filled(sheet: Sheet, name: str) -> float:
        return 1 - float(is_empty(sheet.column(name)).mean()) if sheet.find(name) else 0

    candidates = {name: text for name, text in _candidates(source, data).items() if name != label}
    least = {name: min(filled(sheet, name) for sheet in sheets.every) for name in candidates}
    prose = [name for name in prose_columns(source, data) if least.get(name, 0) > 0.5]

    def is_read(name: str, text: pd.Series) -> bool:
        if least[name] <= filled(source, name) / 4:  # such as notes that are written with the label
            return False
        if not _is_varied(text) or holds_dates(text):
            return False
        if prose and _are_phrases(text, 2):
            return True
        return label is not None and _tells_label(source.cells[name], source.cells[label])

    return [name for name, text in candidates.items() if name in prose or is_read(name, text)]


def prose_columns(sheet: Sheet, data: DataConfig) -> list[str]:
    """Return the columns that hold sentences, and neither names, codes nor categories."""
    # One of the free columns may yet be found to be the label.
    is_alone = len(_free_columns(sheet, data)) <= (1 if sheet.find(data.first_label or "label") else 2)
    return [name for name, text in _candidates(sheet, data).items() if _is_prose(text, is_alone)]


def _free_columns(sheet: Sheet, data: DataConfig) -> list[str]:
    stated = (*data.unread_columns(), *data.category_columns, *data.number_columns)
    return columns_besides(sheet, data.first_label or "label", *stated)


def _candidates(sheet: Sheet, data: DataConfig) -> dict[str, pd.Series]:
    """Return some filled cells, from all over it, of each free column that holds words with spaces between.

    Paths and addresses have words too, but nothing between them that a sentence or a list has.
    """
    found = {}
    for name in _free_columns(sheet, data):
        cells = sheet.cells[name]
        if cells.dtype.kind == "O" and isinstance(next(iter(cells.dropna()), None), str):
            filled = cells[~is_empty(cells)]
            text = as_text(filled.iloc[:: 1 + len(filled) // _GLANCE])
            if parse_numbers(text).is_other.any() and text.str.contains(r"[\s,;|]|[^\x00-\x7f]").mean() > 0.5:
                found[name] = text
    return found


def _own_words(text: str) -> list[str]:
    return [word for word in WORD.findall(text[:500]) if word[0].isalpha()]


def _is_varied(text: pd.Series) -> bool:
    """Return whether it has too many values for categories."""
    return is_mostly_distinct(text) or text.nunique() > max(MOST_CATEGORIES, 0.3 * len(text))


def _are_phrases(text: pd.Series, length: int) -> bool:
    """Return whether its cells have so many words on average, and do not look like names."""
    words = [word for own in text for word in _own_words(own)]
    return len(words) >= length * len(text) and 2 * sum(word.istitle() for word in words) <= len(words)


def _is_prose(text: pd.Series, is_alone: bool) -> bool:
    if not (is_alone or _TEXT_NAME.fullmatch(str(text.name))):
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
