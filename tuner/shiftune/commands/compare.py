"""`compare`: two searches side by side."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftune.commands.results import best_of
from shiftune.records import RECORD_VERSION, Best
from shiftune.tracking.reader import StoredSearch
from shiftune_models.arrays import Array
from shiftune_models.frames import Framed, frame
from shiftune_models.same_target import Fingerprint, is_same_target

if TYPE_CHECKING:
    import pandas as pd

_NO_DIFFERENCE = ("name", "version", "search.start_from")
# Scores compare only if these data, and these sections of the specs, are the same.
_SCORED_ROLES = ("source", "target", "target_validation")
_SCORED_SECTIONS = ("selection.", "decision.", "train.", "model.")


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
        """Return a column for each search."""
        both = self.first, self.second
        rows: dict[str, list[Any]] = {
            "winner": [f"trial {x.trial.number} ({x.trial.method})" for x in both],
            "verdict": [x.verdict for x in both],
            "expect": [x.estimate and x.estimate.briefly() for x in both],
            "target labels": [x.estimate and x.estimate.labels for x in both],
            "score": [x.trial.score and round(x.trial.score, 3) for x in both],
        }
        if any(x.trial.audit_figure for x in both):
            rows["audit"] = [x.trial.audit_figure for x in both]
        rows |= self.differences
        cells = [["" if x is None else str(x) for x in row] for row in rows.values()]
        return frame(cells, index=list(rows), columns=[x.search for x in both])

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
    ours, theirs = StoredSearch(first, tracking_uri), StoredSearch(second, tracking_uri)
    a, b = best_of(ours), best_of(theirs)
    left, right = _settings(ours, a), _settings(theirs, b)
    differences = {
        key: [left.get(key), right.get(key)] for key in left | right if left.get(key) != right.get(key)
    }
    if a.trial.method != b.trial.method:  # then nearly every setting differs, and says nothing
        differences = {key: both for key, both in differences.items() if not key.startswith("winner.")}
    same_target = is_same_target(
        Fingerprint.of(a.config, ours.data.target_count), Fingerprint.of(b.config, theirs.data.target_count)
    )
    same_data = all(a.config.data.hashes.get(x) == b.config.data.hashes.get(x) for x in _SCORED_ROLES)
    same_score = same_data and not any(key.startswith(_SCORED_SECTIONS) for key in differences)
    agreement = _agreement(_answers(ours, a), _answers(theirs, b)) if same_target else None
    return Comparison(a, b, differences, same_target, same_score, agreement)


def _flat(spec: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in spec.items():
        found |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return {key: value for key, value in found.items() if value != [] and key not in _NO_DIFFERENCE}


def _settings(search: StoredSearch, best: Best) -> dict[str, Any]:
    params = {key: float(f"{x:.3g}") if isinstance(x, float) else x for key, x in best.trial.params.items()}
    return _flat(search.spec()) | _flat({"model.backbone": best.config.model.label, "winner": params})


def _answers(search: StoredSearch, best: Best) -> dict[str, Array]:
    """Return each sample's label by name. A task whose predictions have no such column gives none."""
    task = search.data.task.deciding(best.config.decision)
    labels = task.outputs.columns(search.outputs_of(best.trial)).get("label", ())
    return dict(zip(search.data.target_ids, labels, strict=False))


def _agreement(ours: dict[str, Array], theirs: dict[str, Array]) -> float | None:
    shared = ours.keys() & theirs.keys()
    return float(np.mean([ours[name] == theirs[name] for name in shared])) if shared else None
