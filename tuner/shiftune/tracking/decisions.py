"""The labels that users gave a search, round by round, and the choice that they led to."""

import getpass
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from shiftune.records import Selection

DECISIONS_VERSION = 1


@dataclass(frozen=True)
class Decisions:
    rounds: list[dict[str, Any]] = field(default_factory=list)  # the earliest first
    # The search's own choice and its trials, when the last round was made. It may have gone on since.
    basis: dict[str, Any] | None = None
    selection: dict[str, Any] | None = None

    @property
    def labels(self) -> dict[int, Any]:
        """By row of the scoring sample. A later round corrects an earlier one."""
        found: dict[int, Any] = {}
        for each in self.rounds:
            found = {} if each["forgets"] else found
            found |= {row: label for row, _, label in each["labels"]}
        return found

    def then(
        self, labels: list[tuple[int, str, Any]], forgets: bool, basis: dict[str, Any], chosen: Selection
    ) -> "Decisions":
        """`labels` holds each one's row, id and encoded label."""
        made = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "forgets": forgets, "labels": labels}
        made |= {"winner": chosen.winner, "verdict": chosen.verdict, "evidence": chosen.evidence}
        with suppress(KeyError, OSError):  # a container's user may have no name
            made["user"] = getpass.getuser()
        return replace(self, rounds=[*self.rounds, made], basis=basis, selection=vars(chosen))
