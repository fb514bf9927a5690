"""`compare`: two searches side by side."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftune.commands.results import best_of
from shiftune.records import RECORD_VERSION, Best
from shiftune.tracking.reader import StoredSearch
from shiftune_models.arrays import Array
from shiftune_models.frames import Framed, frame

if TYPE_CHECKING:
    import pandas as pd

_NO_DIFFERENCE = ("name", "version", "search.start_from")


@dataclass(frozen=True)
class Comparison(Framed):
    """The winners of two searches, as `first` and `second`.

    `differences` has both values of each key in which their specs or their winners' settings differ.
    `same_target` says whether they adapted to the same samples, and `same_score` whether scores compare.
    `agreement` is the share of the same target on which the winners give one class.
    """

    first: Best
    second: Best
    differences: dict[str, list[Any]]
    same_target: bool
    same_score: bool
    agreement: float | None

    def to_dict(self) -> dict[str, Any]:
        winners = {"first": self.first.to_dict(), "second": self.second.to_dict()}
        return {"version": RECORD_VERSION, **vars(self), **winners}

    def to_frame(self) -> "pd.DataFrame":
        """A column for each search."""
        both = self.first, self.second
        rows: dict[str, list[Any]] = {
            "winner": [f"trial {x.trial.number} ({x.trial.method})" for x in both],
            "verdict": [x.verdict for x in both],
            "expect": [x.estimate and x.estimate.briefly() for x in both],
            "target labels": [x.estimate and x.estimate.labels for x in both],
            "score": [x.trial.score and round(x.trial.score, 3) for x in both],
        }
        rows |= (
            {"audit": [x.trial.audit_figure for x in both]} if any(x.trial.audit_figure for x in both) else {}
        )
        cells = [["" if x is None else str(x) for x in own] for own in (rows | self.differences).values()]
        return frame(cells, index=[*rows | self.differences], columns=[x.search for x in both])

    def __str__(self) -> str:
        notes = []
        if not self.same_target:
            notes.append(
                "They adapted to different targets, so neither their scores nor their estimates compare."
            )
        elif not self.same_score:
            notes.append("They were scored in different ways, so their scores do not compare.")
        if self.agreement is not None:
            notes.append(f"The winners give the same class to {self.agreement:.1%} of the target.")
        return "\n\n".join(filter(None, [self.to_frame().to_string(), "\n".join(notes)]))


def compare(first: str, second: str, *, tracking_uri: str | None = None) -> Comparison:
    """Set two searches side by side: their winners, what differs in their specs, and whether they agree.

    >>> compare("pumps", "pumps").agreement
    1.0
    """
    searches = [StoredSearch(name, tracking_uri) for name in (first, second)]
    a, b = winners = [best_of(search) for search in searches]
    ours, theirs = (_flat(x.spec()) | _settings(best) for x, best in zip(searches, winners, strict=True))
    keys = [key for key in ours | theirs if ours.get(key) != theirs.get(key) and key not in _NO_DIFFERENCE]
    if a.trial.method != b.trial.method:  # then nearly every setting differs, and says nothing
        keys = [key for key in keys if not key.startswith("winner.")]
    hashes = a.config.data.hashes, b.config.data.hashes
    is_same_content = hashes[0].get("target") == hashes[1].get("target")
    # Another source or backbone prepares the same target in another way.
    is_same_place = a.config.data.target == b.config.data.target and a.config.model != b.config.model
    same_target = is_same_content or (
        is_same_place and searches[0].data.target_count == searches[1].data.target_count
    )
    scored_alike = not any(key.startswith(("selection.", "decision.", "train.", "model.")) for key in keys)
    same_score = scored_alike and all(
        hashes[0].get(x) == hashes[1].get(x) for x in ("source", "target", "target_validation")
    )
    agreement = _agreement(*map(_answers, searches, winners)) if same_target else None
    differences = {key: [ours.get(key), theirs.get(key)] for key in keys}
    return Comparison(a, b, differences, same_target, same_score, agreement)


def _flat(spec: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in spec.items():
        found |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return {key: value for key, value in found.items() if value != []}


def _settings(best: Best) -> dict[str, Any]:
    params = {key: float(f"{x:.3g}") if isinstance(x, float) else x for key, x in best.trial.params.items()}
    return {"model.backbone": best.config.model.label} | {f"winner.{key}": x for key, x in params.items()}


def _answers(search: StoredSearch, best: Best) -> dict[str, Array]:
    if not (task := search.data.task.deciding(best.config.decision)).has_classes:
        return {}
    return dict(
        zip(search.data.target_ids, task.columns(search.probabilities(best.trial))["label"], strict=True)
    )


def _agreement(ours: dict[str, Array], theirs: dict[str, Array]) -> float | None:
    shared = ours.keys() & theirs.keys()
    return float(np.mean([ours[name] == theirs[name] for name in shared])) if shared else None
