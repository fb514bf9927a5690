"""What a search chose where its spec was silent. It goes on with those choices, so that trials compare."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Kept:
    """The defaults are a new search's, which has yet to choose."""

    backbones: tuple[str, ...] = ()  # by label
    is_listed: bool = False  # They were chosen from a list.
    frozen: bool | None = None
    uses_names: bool | None = None
    architecture: dict[str, bool] = field(default_factory=dict)
    text_columns: tuple[str, ...] | None = None
    steps: int | None = None
    rungs: list[float] | None = None
    extrapolates: bool = True
    holds_labels_back: bool = True  # Where it can, it leaves data.target_train to a refit.
    # The others are the manifest's `rules`, which no spec can set.
    label_floor: float | str = "auto"
    column_roles: dict[str, Any] | None = None
    tunes_named_methods: bool = True
    uses_portfolio: bool = True
    may_mix: bool = True
    has_same_starts: bool = True  # The portfolio is the one that it began with.
    scores_repeats: bool = False  # A repeated row counts each time.
    checks_neighbours: bool = True  # They are tested on the source before the score trusts them.
    scores_source_by_metric: bool = True
    fills_time_budget: bool = True  # A time budget without a number of trials lifts the usual number.

    @classmethod
    def of(cls, manifest: Mapping[str, Any]) -> "Kept":
        identity = manifest["identity"]
        return cls(
            backbones=tuple(identity["model.listed"] or [identity["model.backbone"]]),
            is_listed=bool(identity["model.listed"]),
            frozen=identity["model.frozen"],
            uses_names=identity["model.class_names"],
            architecture=identity["model.architecture"],
            text_columns=tuple(identity["data.text_column"]),
            steps=identity["train.steps"],
            rungs=identity["search.stopping.rungs"],
            extrapolates=identity["train.extrapolates"],
            holds_labels_back="target_train" not in identity["data.roles"]
            and bool(identity.get("hash.target_train")),
            **manifest["rules"],
        )
