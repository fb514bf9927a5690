"""`leave-one-out`: each source in turn plays the target, and its labels then show how good the pick was."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from shiftune.commands.results import trials as trials_of
from shiftune.commands.search import search
from shiftune.ray_backend.local_head import expects_ray
from shiftune.records import RECORD_VERSION, Estimate
from shiftune.specs.spec import Spec, load_spec
from shiftune_models.errors import InputError
from shiftune_models.frames import Records
from shiftune_models.io.files import PathLike


@dataclass(frozen=True)
class LeftOut:
    """A `search` with one `source` as its target. Figures are accuracy or R² on that source's own labels.

    `pick` is that of the trial that was chosen without them, and `best` that of the one that they would have
    chosen. `correlation` is Spearman's, between the trials' scores and their figures.
    """

    source: str
    search: str
    pick: float | None
    baseline: float | None
    best: float
    correlation: float | None
    verdict: str
    estimate: Estimate | None

    def to_row(self) -> dict[str, Any]:
        shown = {"source": Path(self.source).name, "estimate": self.estimate and self.estimate.briefly()}
        return vars(self) | shown

    def to_dict(self) -> dict[str, Any]:
        return {"version": RECORD_VERSION, **asdict(self)}


def leave_one_out(
    spec: PathLike | Mapping[str, Any], *, trials: int | None = None, show_progress: bool = True
) -> Records[LeftOut]:
    """Check the score on a spec with several sources, without any label of the target.

    For each source it runs a search from the others to that one. Run again, it continues.

    >>> data = {"source": ["old.csv", "older.csv"], "target": "new.csv"}
    >>> checks = leave_one_out({"name": "plants", "data": data}, trials=2)
    >>> checks.to_frame()["source"].tolist()
    ['old.csv', 'older.csv']
    """
    loaded = load_spec(spec, trials)
    if loaded.function:
        raise InputError(f"A source cannot be left out, since the function {loaded.function} reads its own.")
    sources = loaded.data.to_config().weighted_sources()
    if len(sources) < 2:
        raise InputError("Leaving one out needs a list of two or more as data.source.")
    with ExitStack() as stack:
        if expects_ray(loaded):  # The searches then share one.
            from shiftune.ray_backend.cluster import connected  # slow to import

            stack.enter_context(connected())
        return Records(_left_out(loaded, sources, number, show_progress) for number in range(len(sources)))


def _left_out(spec: Spec, sources: list[tuple[str, float]], number: int, show_progress: bool) -> LeftOut:
    left_out = sources[number][0]
    places, weights = zip(*sources[:number], *sources[number + 1 :], strict=True)
    changed = spec.model_dump(mode="json", exclude_none=True)
    changed["search"] = spec.search.model_dump(mode="json", exclude_unset=True)  # The task fills in the rest.
    changed["name"] = f"{spec.name[:50]}-without-{number + 1}"
    changed["data"].update(source=list(places), source_weights=list(weights))
    # Nothing that is known of the real target may stay.
    changed["data"].update(target=left_out, audit=left_out, target_train=None, target_validation=None)
    changed["search"]["start_from"] = changed["selection"]["class_shares"] = changed["decision"] = None
    best = search(changed, show_progress=show_progress, report=False)
    pairs = [(record.score, record.audited) for record in trials_of(best.search)]
    scores, figures = np.array([pair for pair in pairs if None not in pair]).T
    correlation = float(spearmanr(scores, figures).statistic) if np.ptp(scores) and np.ptp(figures) else None
    audited = best.trial.audited, best.baseline.audited if best.baseline else None
    return LeftOut(
        left_out, best.search, *audited, float(figures.max()), correlation, best.verdict, best.estimate
    )
