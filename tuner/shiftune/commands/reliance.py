"""The report's account of what the winner relies on. It reads the samples in this home's cache."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np

from shiftune.records import TrialRecord
from shiftune.reporting.png import thumbnail
from shiftune.system.home import data_cache
from shiftune.tracking.reader import StoredSearch
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import ShiftuneError
from shiftune_models.inference.models import load_model
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inference.reliance import MOST_SAMPLES, Word, importances, most_alike, words_of_answers
from shiftune_models.inputs import kind_of

_SAMPLES = 250
_MOST_VALUES = 40_000  # of a sample, times its columns
_MOST_WORDS, _MOST_LETTERS = 20, 160


@dataclass(frozen=True)
class Reliance:
    """Only `columns` shows nothing of a sample. `texts` and `nearest` go by row of the scoring sample."""

    columns: dict[str, float | None] = field(default_factory=dict)
    words: list[Word] = field(default_factory=list)
    texts: dict[int, str] = field(default_factory=dict)
    nearest: dict[int, list[tuple[bytes, str]]] = field(default_factory=dict)  # pictures, with their labels


def reliance_of(
    search: StoredSearch, trial: TrialRecord, config: Config, rows: Sequence[int], with_samples: bool
) -> Reliance:
    """Return what is quick to find, and nothing unless the cache has both domains. No backbone runs."""
    data, cache = search.data, ArrayStore(data_cache())
    if config.function or data.task.head.refitting is None:
        return Reliance()
    try:
        target, source = (cache.open(x) for x in (config.data.hashes.get("target", ""), data.source_digest))
        found = Reliance(_columns(search, trial, config, target, source))
    except (OSError, ShiftuneError):
        return Reliance()
    if not with_samples:
        return found
    kind = kind_of(config.model)
    if kind.wording and data.target_rows:
        texts = kind.wording.split(config.model, target[list(data.target_rows)])
        theirs = kind.wording.split(config.model, source[:MOST_SAMPLES])
        answers = search.outputs_of(trial)[:, : data.task.head.refitting.width]
        words = _in_turn(words_of_answers(texts, theirs, answers, data.task.labels.classes))
        return replace(found, words=words, texts={n: _beginning("".join(texts[n])) for n in rows})
    if kind.thumbnail and data.held_out:
        seen, as_image = search.outputs(trial), kind.thumbnail
        alike = most_alike(seen.target_features[list(rows)], seen.source_features[: len(data.held_out)])
        neighbours = ([data.held_out[n] for n in own] for own in alike)
        shown = ([(thumbnail(as_image(source[n])), label) for n, label in own] for own in neighbours)
        return replace(found, nearest=dict(zip(rows, shown, strict=True)))
    return found


def _columns(
    search: StoredSearch, trial: TrialRecord, config: Config, *domains: Array
) -> dict[str, float | None]:
    model, task = config.model, search.data.task
    cost = len(model.columns or model.array_columns) * math.prod(model.input_shape)
    if model.has_encoder or model.factory or not 0 < cost <= _MOST_VALUES:
        return {}
    target, source = (x[np.random.default_rng(0).permutation(len(x))[:_SAMPLES]] for x in domains)
    predictor = Predictor(config, task, load_model(config, task, search.model(trial.number)))
    return importances(predictor, target, source, _SAMPLES)


def _in_turn(words: list[Word]) -> list[Word]:
    """Return each answer's strongest words, about as many for one as for another."""
    answers = list(dict.fromkeys(word.answer for word in words))
    turns = zip_longest(*([word for word in words if word.answer == answer] for answer in answers))
    chosen = [word for turn in turns for word in turn if word][:_MOST_WORDS]
    return sorted(chosen, key=lambda word: answers.index(word.answer))


def _beginning(text: str) -> str:
    return text if len(text) <= _MOST_LETTERS else f"{text[:_MOST_LETTERS]}…"
