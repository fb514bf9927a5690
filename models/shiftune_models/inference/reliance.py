"""What a model relies on, measured without labels: change a part of a sample, and see its answer move."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shiftune_models.arrays import Array, ragged, unit_rows
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs import kind_of
from shiftune_models.inputs.base import Wording
from shiftune_models.tasks import refitting_of

MOST_SAMPLES, FEWEST_SAMPLES = 1000, 16
LEAST_CHANGE = 0.001  # A smaller change of an answer is not worth naming.
_RELIED_ON = 0.1  # of the largest importance
_MOST_VALUES = 10_000_000  # that the model reads, for all columns together
_ENCODER_COST = 50  # Behind an encoder, a value costs about this many times as much.
_SCREENED, _TRIED = 1000, 60  # words
_PASSAGES, _REACH = 8, 12  # A word is tried in so many texts, with so many words on each side.
_RIDGE = 10  # A word that is in so many texts keeps about half of its weight.
_DIRECTIONS = ("higher", "lower")
NEAREST = 3


@dataclass(frozen=True)
class Word:
    """Without this `word`, the model's `answer` is less likely by `importance`.

    `share` of the data's texts hold it, and `reference_share` of the reference's.
    """

    word: str
    answer: str
    importance: float
    share: float
    reference_share: float | None


def _answers(predictor: Predictor, samples: Array) -> Array:
    """Return each class's probability, or a value in deviations of the labels, without its margin."""
    return predictor.infer(samples)[:, : refitting_of(predictor.task).width].astype(np.float64)


def _swapped(samples: Array, donors: Array, place: slice) -> Array:
    if samples.dtype != object:
        return np.concatenate([samples[:, : place.start], donors[:, place], samples[:, place.stop :]], axis=1)
    pairs = zip(samples, donors, strict=True)
    return ragged([np.concatenate([x[: place.start], y[place], x[place.stop :]]) for x, y in pairs])


def importances(
    predictor: Predictor, samples: Array, reference: Array | None, most: int = MOST_SAMPLES
) -> dict[str, float | None]:
    """Return how far the answers move when a column takes another sample's value, the largest first.

    Half of those values are the reference's, or else a stuck column would seem not to matter. A column that
    has one value everywhere gets None.
    """
    model = predictor.config.model
    places = kind_of(model).views.column_places(model)
    if not places:
        return {}
    cost = len(places) * np.mean([x.size for x in samples]) * (_ENCODER_COST if model.has_encoder else 1)
    count = int(np.clip(_MOST_VALUES // cost, FEWEST_SAMPLES, most))
    random = np.random.default_rng(0)
    rows = np.resize(np.arange(len(samples)), count)  # A few samples are each tried several times.
    pools = [samples] if reference is None else [samples, reference]
    drawn = np.concatenate([pool[random.integers(len(pool), size=count)] for pool in pools])
    donors = drawn[random.permutation(len(drawn))[:count]]
    tried, before = samples[rows], _answers(predictor, samples[:count])[rows]
    found: dict[str, float | None] = {}
    for name, place in places.items():
        if all(np.array_equal(x[place], y[place]) for x, y in zip(tried, donors, strict=True)):
            found[name] = None
        else:
            moves = np.abs(_answers(predictor, _swapped(tried, donors, place)) - before)
            found[name] = round(float(moves.max(axis=1).mean()), 4)
    return dict(sorted(found.items(), key=lambda pair: -(pair[1] or 0)))


def relied_on(found: Mapping[str, float | None]) -> list[str]:
    """Return the names whose importance is not small beside the largest."""
    least = max([LEAST_CHANGE, *(_RELIED_ON * x for x in found.values() if x)])
    return [name for name, x in found.items() if x and x >= least]


def _plain(word: str) -> str:
    return word.strip().lower()


def _shares(texts: list[list[str]]) -> dict[str, float]:
    """Return the share of the texts that hold each word, the commonest first."""
    counts = Counter(word for text in texts for word in dict.fromkeys(map(_plain, text)))
    return {word: round(count / len(texts), 4) for word, count in counts.most_common()}


def _sides(answers: Array, classes: Sequence[str]) -> Array:
    """Return a column for each thing that a word can speak for: a class, or else one of _DIRECTIONS."""
    return answers if classes else np.hstack([answers, -answers])


def words_of_answers(
    texts: list[list[str]], reference: list[list[str]], answers: Array, classes: Sequence[str]
) -> list[Word]:
    """Return the words that go with a model's answers, the strongest first.

    They come from a ridge fit to answers that are at hand, so no model has to run.
    """
    shares, known = _shares(texts), _shares(reference)
    common = {word: n for n, word in enumerate(list(shares)[:_SCREENED])}
    holds = np.zeros((len(texts), len(common)))
    for row, text in zip(holds, texts, strict=True):
        row[[common[word] for word in map(_plain, text) if word in common]] = 1
    holds -= holds.mean(axis=0)
    answers, names = _sides(answers, classes), classes or _DIRECTIONS
    weights = np.linalg.solve(holds.T @ holds + _RIDGE * np.eye(len(common)), holds.T @ answers)
    found = [
        Word(word, names[own.argmax()], round(float(own.max()), 4), shares[word], known.get(word, 0.0))
        for word, own in zip(common, weights, strict=True)
    ]
    strong = {*relied_on({x.word: x.importance for x in found})}
    return sorted((x for x in found if x.word in strong), key=lambda x: -x.importance)


def most_alike(asked: Array, known: Array) -> list[dict[int, float]]:
    """Return the rows of the known vectors that are most like each asked one, with their cosines."""
    centre = known.mean(axis=0, dtype=np.float64)
    likeness = unit_rows(asked - centre) @ unit_rows(known - centre).T
    return [{n: float(row[n]) for n in np.argsort(row)[::-1][:NEAREST].tolist()} for row in likeness]


def telling_words(
    predictor: Predictor, wording: Wording, samples: Array, reference: Array | None
) -> list[Word]:
    """Return the words whose deletion moves the answers most, the strongest first.

    To delete every word would take an encoder hours. So each common word is first read alone, and the most
    promising are then deleted from passages around them.
    """
    model, classes = predictor.config.model, predictor.classes
    texts = wording.split(model, samples)
    shares = _shares(texts)
    known = None if reference is None else _shares(wording.split(model, reference))
    common = list(shares)[:_SCREENED]
    if not common:
        return []

    def answers(rows: list[int], passages: list[list[str]]) -> Array:
        return _sides(_answers(predictor, wording.rewrite(model, samples[rows], passages)), classes)

    # The text that the model is least sure of lends its other columns, which then leave the words a say.
    lender = int(predictor.task.outputs.certainty(predictor.infer(samples[:FEWEST_SAMPLES])).argmin())
    alone = answers([lender] * len(common), [[word] for word in common])
    promise = (alone - alone.mean(axis=0)) * np.sqrt([[shares[word]] for word in common])
    in_turn = dict.fromkeys((-promise).argsort(axis=0, kind="stable").ravel().tolist())
    passages: dict[str, dict[int, list[str]]] = {common[n]: {} for n in list(in_turn)[:_TRIED]}
    for row, text in enumerate(texts):
        for n, word in enumerate(map(_plain, text)):
            if word in passages and len(passages[word]) < _PASSAGES:
                passages[word].setdefault(row, text[max(n - _REACH, 0) : n + _REACH + 1])
    found = []
    for word, own in passages.items():
        without = [[x for x in passage if _plain(x) != word] for passage in own.values()]
        both = answers([*own, *own], [*own.values(), *without])
        gains = both[: len(own)].mean(axis=0) - both[len(own) :].mean(axis=0)
        answer = (classes or _DIRECTIONS)[gains.argmax()]
        before = None if known is None else known.get(word, 0.0)
        found.append(Word(word, answer, round(float(gains.max()), 4), shares[word], before))
    return sorted((x for x in found if x.importance >= LEAST_CHANGE), key=lambda x: -x.importance)
