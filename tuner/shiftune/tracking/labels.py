"""The labels that users gave a search, round by round, and the choice that they led to.

A tracking server has no locks, and may cut a file short. So each round is a file of its own that is never
changed, and counts once a tag names it. decisions.json gathers the rounds that its last writer knew.
"""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from shiftune.migrations.runs import numbered_rounds, whole_rounds
from shiftune.records import Selection
from shiftune.system.environment import user_name
from shiftune.tracking import layout
from shiftune.tracking.artifacts import Artifacts
from shiftune_models.io.documents import check_version

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

logger = logging.getLogger(__name__)

LABELS_VERSION = 2
Round = dict[str, Any]


@dataclass(frozen=True)
class LabelRounds:
    rounds: list[Round]  # The earliest is first.
    # What the choice was made from: the search's own, its count of trials and its refit. These may change.
    basis: dict[str, Any] | None = None
    selection: dict[str, Any] | None = None

    @classmethod
    def load(cls, tags: Mapping[str, str], read: Callable[[str], bytes], reference: str) -> Self:
        """Read the labels from a parent run. If a round is not among those gathered, no choice is stored."""
        tagged = _tagged(tags)
        content = read(layout.DECISIONS) if layout.DECIDED in tags else _document(rounds=[])
        try:
            stored = json.loads(content)
        except ValueError:
            stored = {"version": LABELS_VERSION, "rounds": whole_rounds(content)}
            if not tagged:
                logger.warning(
                    f"The labels of {reference} were cut short as they were stored, and "
                    f"{len(stored['rounds'])} whole rounds remain. Give any others again, with "
                    f"`shiftune best {reference} --labels FILE`."
                )
        check_version(stored["version"], LABELS_VERSION, f"The labels of {reference}")
        gathered = _by_key(numbered_rounds(stored["rounds"]))
        others = _by_key(json.loads(read(_file(key)))["round"] for key in tagged - gathered.keys())
        if others:
            return cls([each for _, each in sorted((gathered | others).items())])
        return cls(list(gathered.values()), stored.get("basis"), stored.get("selection"))

    def _states(self) -> Iterator[dict[str, Any]]:
        """Yield the labels by id, before any round and after each. A later round corrects an earlier one."""
        found: dict[str, Any] = {}
        yield found
        for each in self.rounds:
            found = ({} if each["forgets"] else found) | {name: label for _, name, label in each["labels"]}
            yield found

    @property
    def labels(self) -> dict[str, Any]:
        return list(self._states())[-1]

    @property
    def chances(self) -> dict[str, float]:
        """Return the probability with which each labelled sample was suggested, if it was."""
        found: dict[str, float] = {}
        for each in self.rounds:
            found = ({} if each["forgets"] else found) | each.get("chances", {})
        return found

    def standing(self) -> set[str]:
        """Return the digest of each earlier set of labels of which none is forgotten or corrected."""
        labels = self.labels
        return {digest_of(state) for state in self._states() if state.items() <= labels.items()}

    def with_round(self, labels: list[Any], chances: Mapping[str, float], forgets: bool) -> Self:
        """Return them with one more round. `labels` holds each one's scored row or None, id and label."""
        added = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "forgets": forgets,
            "labels": labels,
            "chances": chances,
            "number": 1 + max((each["number"] for each in self.rounds), default=-1),
        }
        added |= {"user": user_name()} if user_name() else {}
        return type(self)([*self.rounds, added])

    def with_choice(self, basis: dict[str, Any], chosen: Selection) -> Self:
        """Return them with the choice that they lead to, which a new round notes too."""
        rounds = [each if "winner" in each else each | _shown(chosen) for each in self.rounds]
        return replace(self, rounds=rounds, basis=basis, selection=chosen.to_dict())

    def store(self, client: MlflowClient, parent: Run, chosen: Selection) -> None:
        """Store the rounds that the parent run lacks, and the choice."""
        from mlflow.entities import RunTag  # slow to import

        tagged = _tagged(parent.data.tags)
        new = {key: each for key, each in _by_key(self.rounds).items() if key not in tagged}
        artifacts = Artifacts(client, parent)
        artifacts.write({_file(key): _document(round=each) for key, each in new.items()})
        tags = [RunTag(layout.ROUND + key, each["time"]) for key, each in new.items()]
        client.log_batch(parent.info.run_id, tags=tags, synchronous=True)  # From here on, the rounds count.
        artifacts.write({layout.DECISIONS: _document(**vars(self))})
        client.set_tag(parent.info.run_id, layout.DECIDED, chosen.winner, synchronous=True)


def digest_of(document: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:12]


def _by_key(rounds: Iterable[Round]) -> dict[str, Round]:
    """Return rounds by keys that sort in their order. Those that were made at once have the same number."""
    return {f"{each['number']:06d}-{digest_of(each)}": each for each in rounds}


def _tagged(tags: Mapping[str, str]) -> set[str]:
    return {name.removeprefix(layout.ROUND) for name in tags if name.startswith(layout.ROUND)}


def _shown(chosen: Selection) -> dict[str, Any]:
    return {"winner": chosen.winner, "verdict": chosen.verdict, "evidence": chosen.evidence}


def _file(key: str) -> str:
    return f"{layout.LABELS}/{key}.json"


def _document(**content: Any) -> bytes:
    return json.dumps({"version": LABELS_VERSION, **content}).encode()
