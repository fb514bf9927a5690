"""`explain`: what a model relies on, and whether that is what has moved."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftune_models.data.rows import EmptyColumnError
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError
from shiftune_models.frames import Framed
from shiftune_models.inference.changes import Change, Comparison
from shiftune_models.inference.column_profiles import FEWEST_ROWS, ColumnReader, Reservoir
from shiftune_models.inference.drifting import describe_changes, stored_profiles
from shiftune_models.inference.predictor import Predictor, as_place, as_predictor
from shiftune_models.inference.profiles import INPUTS, IndicatorSets, Profiles, read_indicators
from shiftune_models.inference.reliance import (
    LEAST_CHANGE,
    MOST_SAMPLES,
    NEAREST,
    Word,
    importances,
    most_alike,
    relied_on,
    telling_words,
)
from shiftune_models.inputs import kind_of
from shiftune_models.inputs.opening import open_pages
from shiftune_models.io.files import PathLike

EXPLANATION_VERSION = 1
_MOST_HELD = 20_000_000  # values of each input
_PICTURES = 100
_SHOWN = 10


@dataclass(frozen=True)
class Explanation(Framed):
    """What a model relies on in `count` samples. A list that does not suit its kind of input is empty.

    `columns` have a `name`, an `importance`, a `shift` from the `reference`, and a `drift` from what the
    model was adapted to. What cannot be known is None. `moved` names those that matter and have moved.
    `words` are those behind each answer, and `nearest` has the reference's pictures that are most like each
    of the data's. `changes` says how columns and texts differ from the reference.
    """

    count: int
    reference: str | None
    moved: list[str] = field(default_factory=list)
    columns: list[dict[str, Any]] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    nearest: list[dict[str, Any]] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return {"version": EXPLANATION_VERSION, **asdict(self)}

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each column, or else for each word, or else for each pair of pictures."""
        return pd.DataFrame(self.columns or self.words or self.nearest)

    def __str__(self) -> str:
        lines = []
        if self.moved:
            lines.append(f"The model relies on what has moved: {', '.join(self.moved[:_SHOWN])}.")
        elif self.columns and (self.columns[0]["importance"] or 0) >= LEAST_CHANGE:
            lines.append(f"The model relies most on {self.columns[0]['name']}, in which no change is seen.")
        tables = (self.columns, _SHOWN), (self.words, 2 * _SHOWN), (self.nearest, _SHOWN * NEAREST)
        lines += [_table(rows, most) for rows, most in tables if rows]
        if not lines:
            lines.append("No common word moves the model's answers.")
        others = describe_changes([change for change in self.changes if not change.is_column])
        lines += [f"Moved: {others}"] * bool(others)
        absent = "The source is not at the path in the model's config. To compare, give it as --reference."
        lines.append(f"Compared with {self.reference}." if self.reference else absent)
        return "\n".join([*lines, "This describes the model. It does not show what causes the label."])


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "?"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _table(rows: list[Any], most: int) -> str:
    text = pd.DataFrame(rows[:most]).map(_cell).to_string(index=False)
    return text + f"\nand {len(rows) - most:,} more, which --json gives" * (len(rows) > most)


def explain(
    model: Predictor | PathLike,
    data: Any,
    *,
    reference: Any = None,
    device: str | None = None,
    allow_factory: str | None = None,
    skip_corrupt: bool = False,
    cache: PathLike | None = None,
    show_progress: bool = False,
) -> Explanation:
    """Say what a model relies on in this data, and whether that has moved. It needs no labels.

    `reference` is data to compare with, in place of the source at the path in the model's config.

    >>> explain("model", "new.csv").to_frame().columns.tolist()
    ['name', 'importance', 'shift', 'drift']
    """
    predictor = as_predictor(model, device, allow_factory, cache, show_progress)
    config, kind = predictor.config, kind_of(predictor.config.model)
    by_parts = kind.wording or kind.views.column_places(config.model)
    if predictor.task.head.refitting is None:
        raise InputError(f"`explain` has no measure for {predictor.task.name}. `drift` says what has moved.")
    if not (by_parts or kind.thumbnail):
        raise InputError("`explain` does not know the parts of this model's input. `drift` says what moved.")
    sources = [place for place, _ in config.data.weighted_sources()]
    places = sources if all(Path(place).exists() for place in sources) else []
    places = places if reference is None else [reference]
    name = " and ".join(str(x) if isinstance(x, str | Path) else "the reference" for x in places) or None
    new = _Input(predictor, [data], "input", skip_corrupt)
    old = _Input(predictor, places, "reference", skip_corrupt or config.data.skip_corrupt) if places else None
    if by_parts:
        return replace(_by_parts(predictor, new, old), reference=name)
    if old is None:
        raise InputError(
            "A model holds no pictures, and its source is not at the path in its config. Give that as "
            "--reference."
        )
    return replace(_by_neighbours(predictor, new, old), reference=name)


class _Input:
    """An input is read once. What drift is tested on passes by, and a random sample of it stays."""

    def __init__(self, predictor: Predictor, every: list[Any], role: str, skip_corrupt: bool) -> None:
        self._config, self.every, self._role = predictor.config, every, role
        self._reading = replace(self._config.data, skip_corrupt=skip_corrupt)
        model = self._config.model
        self.columns = ColumnReader(model)
        self.kept = Reservoir(
            int(np.clip(_MOST_HELD // np.prod(model.input_shape), FEWEST_ROWS, MOST_SAMPLES))
        )

    def pages(self) -> Iterator[Samples]:
        for data in self.every:
            with as_place(data, self._role, self._config) as place, suppress(EmptyColumnError):
                yield from open_pages(place, self._reading, self._config.model)

    def indicators(self) -> Iterator[IndicatorSets]:
        for page in self.pages():
            self.columns.add_page(page)
            for encoded in page.chunks(self._config.model):
                found = read_indicators(self._config.model, encoded, None)
                self.columns.add(found[INPUTS])
                self.kept.add(encoded)
                yield found
        if self.kept.total < FEWEST_ROWS:
            raise InputError(f"The {self._role} has {self.kept.total} samples. Give {FEWEST_ROWS} or more.")


def _by_parts(predictor: Predictor, new: _Input, old: _Input | None) -> Explanation:
    before = old and Profiles.of(old.indicators())
    profiles = {"shift": old and before and replace(before, columns=old.columns.profile())}
    profiles["drift"] = stored_profiles(predictor)
    comparisons = {key: Comparison(own, predictor.config) for key, own in profiles.items() if own}
    for chunk in new.indicators():
        for comparison in comparisons.values():
            comparison.add(chunk)
    changes = {key: comparison.changes(new.columns) for key, comparison in comparisons.items()}
    sizes = {key: {change.name: change.size for change in own} for key, own in changes.items()}
    samples, theirs = new.kept.rows()[1], old.kept.rows()[1] if old else None
    found = importances(predictor, samples, theirs)
    columns = [
        {"name": name, "importance": x}
        | {k: sizes[k].get(name, 0.0) if k in sizes else None for k in profiles}
        for name, x in found.items()
    ]
    moved = [name for name in relied_on(found) if any(name in own for own in sizes.values())]
    wording = kind_of(predictor.config.model).wording
    words = telling_words(predictor, wording, samples, theirs) if wording else []
    return Explanation(new.kept.total, None, moved, columns, words, [], changes.get("shift", []))


def _look(predictor: Predictor, given: _Input, most: int, is_source: bool) -> pd.DataFrame:
    """Return a random sample of an input's pictures, with what the model sees in each and answers."""
    model, pages = predictor.config.model, []
    for page in given.pages():
        kept = np.random.default_rng(0).permutation(len(page.ids)) < most / len(given.every)
        parts = []
        for chunk in predictor.run([page.only(kept)]):
            read = chunk.encoded if chunk.features is None else chunk.features
            infer = partial(predictor.model.infer, from_source=is_source, keep_features=True)
            seen = model.trained_part(read) if model.frozen else infer(read).features
            answers = next(iter(predictor.task.outputs.columns(chunk.outputs).values()))
            parts.append(
                pd.DataFrame({"id": chunk.ids, "answer": answers, "seen": list(seen), "label": None})
            )
        pages.append(pd.concat(parts))
        with suppress(InputError):  # A reference needs no labels.
            pages[-1]["label"] = list(compress(page.labels(), kept)) if is_source else None
    return pd.concat(pages)


def _by_neighbours(predictor: Predictor, new: _Input, old: _Input) -> Explanation:
    ours, theirs = _look(predictor, new, _PICTURES, False), _look(predictor, old, MOST_SAMPLES, True)
    alike = most_alike(*(np.stack(x["seen"].tolist()) for x in (ours, theirs)))
    names, labels = theirs["id"].tolist(), theirs["label"].tolist()
    nearest = [
        {"id": name, "answer": answer, "near": names[n], "label": labels[n], "similarity": round(cosine, 4)}
        for name, answer, own in zip(ours["id"], ours["answer"], alike, strict=True)
        for n, cosine in own.items()
    ]
    return Explanation(len(ours), None, nearest=nearest)
