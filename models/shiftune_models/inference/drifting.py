"""`drift`: whether new data has moved from what a model was adapted to, and what to expect on it."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError

from shiftune_models.configuration.config import each_place
from shiftune_models.data.rows import EmptyColumnError
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.estimate import Estimate
from shiftune_models.frames import Framed
from shiftune_models.inference.changes import Change, Comparison
from shiftune_models.inference.column_profiles import FEWEST_ROWS, ColumnReader
from shiftune_models.inference.predictor import Chunk, Predictor, as_predictor
from shiftune_models.inference.profiles import INPUTS, IndicatorSets, Profiles, read_indicators
from shiftune_models.inputs.opening import open_samples
from shiftune_models.io.files import PathLike
from shiftune_models.io.remote import is_uri
from shiftune_models.same_target import as_target_of

DRIFT_VERSION = 1
_SHOWN = 8


@dataclass(frozen=True)
class Drift(Framed):
    """Whether data has `shifted`, and the `estimate` of the model on it.

    `changes` says what has moved, the most first, and `columns` has the names of those that are columns.
    `samples` has the ids of up to 100 that are least like the old data, out of `count`, and `unusual` is the
    share of such samples beyond what the old data had.
    """

    shifted: bool
    columns: list[str]
    estimate: Estimate | None
    changes: list[Change]
    samples: list[str]
    unusual: float
    count: int

    def to_dict(self) -> dict[str, Any]:
        return {"version": DRIFT_VERSION, **asdict(self)}

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each change."""
        return pd.DataFrame(map(vars, self.changes), columns=list(Change.__annotations__))

    def _repr_html_(self) -> str | None:
        expected = f" Expect {self.estimate}." if self.estimate else ""
        return f"<p>{self._answer()}{expected}</p>{super()._repr_html_() if self.changes else ''}"

    def _answer(self) -> str:
        if self.shifted:
            return f"These {self.count:,} samples have moved from the data that the model was adapted to."
        return f"No drift shows in these {self.count:,} samples."

    def __str__(self) -> str:
        lines = {
            "Moved": describe_changes(self.changes),
            "Unusual": _some(self.samples),
            "Expect": self.estimate,
        }
        return "\n".join([self._answer(), *(f"{title + ':':10}{x}" for title, x in lines.items() if x)])


def describe_changes(changes: list[Change]) -> str:
    return _some([f"{change.name} ({_how(change)})" for change in changes])


def _how(change: Change) -> str:
    if change.filling and change.direction == "different":
        return change.filling
    return f"{change.direction}, {change.size:.2f}"


def _some(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + " and more" * (len(names) > _SHOWN)


def drift(
    model: Predictor | PathLike,
    data: Any,
    *,
    reference: Any = None,
    device: str | None = None,
    allow_factory: str | None = None,
    skip_corrupt: bool = False,
    cache: PathLike | None = None,
    show_progress: bool = False,
) -> Drift:
    """Compare data with what a model was adapted to. It needs no labels, and reads none.

    `reference` is other data to compare with, in place of the profile that the model holds.

    >>> result = drift("model", "new.csv")
    >>> result.shifted, result.columns
    (False, [])
    """
    predictor = as_predictor(model, device, allow_factory, cache, show_progress)
    comparison = Comparison(_profiles(predictor, reference, skip_corrupt), predictor.config)
    own, stated = comparison, predictor.expected
    if reference is not None and stated and predictor.profile:  # Its estimate is for its own target.
        own = Comparison(_profiles(predictor, None, skip_corrupt), predictor.config)
    reader = ColumnReader(predictor.config.model)
    certainties = []
    with suppress(EmptyColumnError):  # it is a change to report
        for chunk, indicator_sets in _with_indicators(predictor, data, skip_corrupt, reader):
            for each in {comparison, own}:
                each.add(indicator_sets, chunk.ids)
            certainties.append(predictor.task.outputs.certainty(chunk.outputs))
    certainty = np.concatenate(certainties)
    if len(certainty) < FEWEST_ROWS:
        raise InputError(f"{len(certainty)} samples cannot show drift. Give {FEWEST_ROWS} or more.")
    changes = comparison.changes(reader)
    unusual = round(comparison.unusual_share(), 4)
    since = changes if own is comparison else own.changes(reader)
    moved = (since[0].size + round(own.unusual_share(), 4)) / 2 if since else 0
    before, usual_certainty = (stated.estimate, stated.certainty) if stated else (None, 0)
    expected = predictor.task.estimates.after_drift(before, usual_certainty, certainty, moved)
    columns = [change.name for change in changes if change.is_column]
    return Drift(
        bool(changes), columns, expected, changes, comparison.unusual(bool(changes)), unusual, len(certainty)
    )


def _with_indicators(
    predictor: Predictor, data: Any, skip_corrupt: bool, reader: ColumnReader
) -> Iterator[tuple[Chunk, IndicatorSets]]:
    for chunk in predictor.read(data, skip_corrupt, reader.add_page):
        indicator_sets = read_indicators(predictor.config.model, chunk.encoded, chunk.features)
        reader.add(indicator_sets[INPUTS])
        yield chunk, indicator_sets


def profile_data(predictor: Predictor, every: list[Any], skip_corrupt: bool) -> Profiles | None:
    reader = ColumnReader(predictor.config.model)
    found = Profiles.of(
        x for data in every for _, x in _with_indicators(predictor, data, skip_corrupt, reader)
    )
    return found and replace(found, columns=reader.profile())


def stored_profiles(predictor: Predictor) -> Profiles | None:
    try:
        return Profiles.from_bytes(predictor.profile) if predictor.profile else None
    except (SafetensorError, KeyError, TypeError):
        raise InputError("The model's profile is damaged. Pull or train the model again.") from None


def _profiles(predictor: Predictor, reference: Any, skip_corrupt: bool) -> Profiles:
    if reference is not None:
        found = profile_data(predictor, [reference], skip_corrupt)
    elif predictor.profile:
        found = stored_profiles(predictor)
    else:
        found = profile_data(predictor, _unchanged_target(predictor), predictor.config.data.skip_corrupt)
    if found is None:
        raise InputError(
            f"Drift needs {FEWEST_ROWS} or more samples to compare with. Give them as --reference."
        )
    return found


def _unchanged_target(predictor: Predictor) -> list[str]:
    """Return the target's files, unless they hold other data by now, which would hide any drift."""
    if predictor.config.function:
        raise InputError(
            "A training function's model has no profile of its target. Give that as --reference."
        )
    data = predictor.config.data
    places = each_place(data.target or ())
    if places and all(is_uri(place) or Path(place).exists() for place in places):
        with tempfile.TemporaryDirectory() as scratch:
            if as_target_of(
                predictor.config, open_samples(places, "target", data), ArrayStore(Path(scratch))
            ):
                return places
    raise InputError(
        "This model has no profile of the data that it was adapted to, and that data is gone or has changed. "
        "Give it as --reference."
    )
