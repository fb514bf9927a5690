"""The labels that users gave a search, round by round, and the choice that they led to.

A tracking server has no locks, and may cut a file short. So each round is a file of its own that is never
changed, and counts once a tag names it. decisions.json gathers the rounds that its last writer knew.
"""

import getpass
import hashlib
import json
from collections.abc import Iterable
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

    @classmethod
    def salvaged(cls, content: bytes) -> "Decisions":
        """Return the rounds that are whole in a file that was cut short."""
        rest, rounds = content.decode(errors="replace").partition('"rounds": [')[2], []
        with suppress(ValueError):
            while True:
                made, end = json.JSONDecoder().raw_decode(rest)
                rounds.append(made)
                rest = rest[end:].lstrip(", ")
        return cls(rounds)

    def by_key(self) -> dict[str, dict[str, Any]]:
        """Keys sort in the order of the rounds. Those that were made at once have the same number."""
        numbered = ({"number": number} | each for number, each in enumerate(self.rounds))
        return {_key(each): each for each in numbered}

    def joined(self, rounds: Iterable[dict[str, Any]]) -> "Decisions":
        """Return it with other rounds too, and so without a choice."""
        every = self.by_key() | {_key(each): each for each in rounds}
        return Decisions([every[key] for key in sorted(every)])

    def then(
        self, labels: list[tuple[int, str, Any]], forgets: bool, basis: dict[str, Any], chosen: Selection
    ) -> "Decisions":
        """`labels` holds each one's row, id and encoded label."""
        made = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "forgets": forgets, "labels": labels}
        made |= {"winner": chosen.winner, "verdict": chosen.verdict, "evidence": chosen.evidence}
        made["number"] = 1 + max((each["number"] for each in self.by_key().values()), default=-1)
        with suppress(KeyError, OSError):  # a container's user may have no name
            made["user"] = getpass.getuser()
        return replace(self, rounds=[*self.rounds, made], basis=basis, selection=vars(chosen))


def _key(made: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(made, sort_keys=True).encode()).hexdigest()
    return f"{made['number']:06d}-{digest[:12]}"
