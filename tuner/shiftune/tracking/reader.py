"""Reading a search back from MLflow."""

import base64
import json
import logging
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from mlflow.entities import Run, RunTag

from shiftune.records import Estimate, Selection, TrialRecord
from shiftune.selection.outputs import SearchData, TrialOutputs
from shiftune.state import locations
from shiftune.system.home import home, pictures_folder, split_reference
from shiftune.system.moves import relocated
from shiftune.system.urls import first_line, sqlite_file, without_password
from shiftune.tracking import layout
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.decisions import DECISIONS_VERSION, Decisions
from shiftune.tracking.finding import find_parent, trial_runs
from shiftune.tracking.leftovers import send_leftovers
from shiftune.tracking.mlflow_store import (
    TrackingError,
    explaining_failure,
    is_local,
    open_client,
    uri_of_search,
)
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config, Origin
from shiftune_models.configuration.decision import Decision
from shiftune_models.configuration.origins import SHOWN_ID
from shiftune_models.data.domains import as_often
from shiftune_models.errors import InputError
from shiftune_models.inference.model_folder import BACKBONE, DESCRIPTION, LEARNT, PROFILE, WEIGHTS
from shiftune_models.io.documents import check_version, parse_yaml, to_yaml
from shiftune_models.io.files import locked
from shiftune_models.io.joined_weights import split_weights
from shiftune_models.tasks import stored_task

if TYPE_CHECKING:
    from shiftune.selection.choice import Candidates

logger = logging.getLogger(__name__)

T = TypeVar("T", Decisions, SearchData, Selection, TrialRecord)


class HalfDeleted(InputError):
    def __init__(self, reference: str) -> None:
        super().__init__(f"The search {reference} is being deleted. To finish: shiftune delete {reference}")


class StoredSearch:
    """NAME@ID, or by NAME alone this home's search, or else the only one of that name."""

    def __init__(self, reference: str, uri: str | None = None, *, to_delete: bool = False) -> None:
        self.reference, self.name = reference, split_reference(reference)[0]
        self.uri = uri or uri_of_search(self.name)
        if (file := sqlite_file(self.uri)) and not file.is_file():  # opening it would create it
            raise InputError(
                f"There is no search {reference!r}: {file} does not exist. Run this where the search ran, or "
                "set SHIFTUNE_HOME or MLFLOW_TRACKING_URI."
            )
        locations.recall(self.name, "driver")  # in version 1, it says where the home lay
        self.client = open_client(self.uri)
        send_leftovers(self.name)
        with explaining_failure(self.uri):
            self.parent, self._namesakes = find_parent(self.client, reference)
        tags, self.experiment_id = self.parent.data.tags, self.parent.info.experiment_id
        check_version(int(tags[layout.VERSION]), layout.LAYOUT_VERSION, f"The search {reference}")
        self.id = tags.get(layout.KEY, self.parent.info.run_id)
        if layout.DELETING in tags and not to_delete:
            raise HalfDeleted(self.full_name)
        self.is_local = is_local(self.uri, self.parent)
        self._own_selection = _from_json(Selection, json.loads(tags.get(layout.SELECTION, "{}")))
        self._runs: dict[int, Run] = {}
        self._records: list[TrialRecord] | None = None
        self._outputs: dict[int, TrialOutputs] = {}

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Take turns with other commands that change the search, and see what they have done.

        Only files on this machine can be locked, so a change must also be safe where it is not alone.
        """
        folder = Artifacts(self.client, self.parent).folder
        with locked(folder.parent) if folder and folder.is_dir() else nullcontext():
            self.refresh()
            yield

    def refresh(self) -> None:
        with explaining_failure(self.uri):
            self.parent = self.client.get_run(self.parent.info.run_id)
        for name in ("decisions", "selection"):
            vars(self).pop(name, None)

    def check_kept(self) -> None:
        """Refuse a search that was deleted, or began to be, before it was last refreshed."""
        if self.parent.info.lifecycle_stage != "active":
            raise InputError(f"The search {self.full_name} has just been deleted.")
        if layout.DELETING in self.parent.data.tags:
            raise HalfDeleted(self.full_name)

    @cached_property
    def decisions(self) -> Decisions:
        gathered = self._gathered_decisions() if layout.DECIDED in self.parent.data.tags else Decisions()
        others = self._tagged_rounds() - gathered.by_key().keys()
        rounds = [json.loads(self._read(f"{layout.LABELS}/{key}.json"))["round"] for key in others]
        return gathered.joined(rounds) if rounds else gathered

    def _gathered_decisions(self) -> Decisions:
        content = self._read(layout.DECISIONS)
        try:
            stored = json.loads(content)
        except ValueError:
            salvaged = Decisions.salvaged(content)
            if not self._tagged_rounds():
                logger.warning(
                    "The labels of %s were cut short as they were stored, and %d whole rounds remain. Give "
                    "any others again, with `shiftune best %s --labels FILE`.",
                    *(self.reference, len(salvaged.rounds), self.reference),
                )
            return salvaged
        check_version(stored["version"], DECISIONS_VERSION, f"The labels of {self.reference}")
        return _from_json(Decisions, stored)

    def _tagged_rounds(self) -> set[str]:
        return {x.removeprefix(layout.ROUND) for x in self.parent.data.tags if x.startswith(layout.ROUND)}

    @cached_property
    def selection(self) -> Selection:
        """By the user's labels, if there are any."""
        own, decided = self._own_selection, self.decisions
        if decided.selection and (not own.finalists or decided.basis == self._basis()):
            return _from_json(Selection, decided.selection)
        return self.candidates().choose(decided.labels) if decided.labels else own

    def _basis(self) -> dict[str, Any]:
        return vars(self._own_selection) | {"trials": len(self.trials())}

    def candidates(self) -> "Candidates":
        from shiftune.selection.choice import Candidates  # slow to import

        records = {record.number: record for record in self.trials()}
        return Candidates(
            self._own_selection, [*records.values()], lambda n: self.outputs(records[n]), self.data
        )

    def decide(self, labels: Mapping[int, Any], forgets: bool) -> None:
        """Choose by these labels and, unless it `forgets` them, the earlier ones. Every reader follows."""
        known = {} if forgets else self.decisions.labels
        if not forgets and labels.items() <= known.items():
            if known:  # the command that gave them may have been interrupted
                self.keep_decisions()
            return
        self.selection = chosen = self.candidates().choose(known | dict(labels))
        given = [(row, self.data.target_ids[row], np.asarray(x).item()) for row, x in labels.items()]
        self.decisions = self.decisions.then(given, forgets, self._basis(), chosen)
        self.keep_decisions()
        self.refresh()  # another machine may have given labels meanwhile

    def keep_decisions(self) -> None:
        """And show their winner on the parent run, where a search that has gone on has put its own."""
        chosen = self.selection
        assert chosen.winner is not None
        tagged = self._tagged_rounds()
        new = {key: each for key, each in self.decisions.by_key().items() if key not in tagged}
        rounds = {f"{layout.LABELS}/{key}.json": _decisions_file(round=each) for key, each in new.items()}
        files = {
            "winner.yaml": to_yaml(self.config(self.trial(chosen.winner)).to_dict()).encode(),
            layout.DECISIONS: _decisions_file(**vars(self.decisions)),
        }
        shown = {"winner": chosen.winner, "verdict": chosen.verdict, "evidence": chosen.evidence}
        shown |= {layout.ROUND + key: x["time"] for key, x in new.items()}
        tags = [RunTag(key, str(x)) for key, x in shown.items()]
        artifacts = Artifacts(self.client, self.parent)
        run_id = self.parent.info.run_id
        try:
            artifacts.write(rounds)
            self.client.log_batch(run_id, tags=tags, synchronous=True)  # from here on, the rounds count
            artifacts.write(files)
            self.client.set_tag(run_id, layout.DECIDED, chosen.winner, synchronous=True)
        except Exception as error:  # each kind of artifact store raises its own
            raise TrackingError(f"MLflow did not store the labels: {first_line(error)}") from error

    def estimate(self, trial: TrialRecord) -> Estimate | None:
        """None if it has no outputs, as while it runs."""
        with suppress(TrackingError):
            answers = None
            if trial.score is not None and (rule := self.config(trial).decision):
                answers = self.data.task.deciding(rule).predict(self.probabilities(trial))
            return self.candidates().estimate(trial.number, self.decisions.labels, answers)
        return None

    def probabilities(self, trial: TrialRecord) -> Array:
        """On the scoring sample, as its model gives them today."""
        return self.data.task.tempered(self.outputs(trial).probabilities, self._warming(trial))

    def has(self, artifact: str) -> bool:
        with explaining_failure(self.uri):
            return artifact in Artifacts(self.client, self.parent).names()

    def spec(self) -> dict[str, Any]:
        """As it was last run, without passwords."""
        return parse_yaml(self._read(layout.SPEC))

    def changes(self) -> list[dict[str, Any]] | None:
        """From the source to the target. None if the search did not look."""
        return json.loads(self._read(layout.CHANGES))["changes"] if self.has(layout.CHANGES) else None

    @property
    def full_name(self) -> str:
        """It means this search on any machine."""
        return f"{self.name}@{self.id[:SHOWN_ID]}"

    def trials(self) -> list[TrialRecord]:
        """As they were when first asked for."""
        if self._records is None:
            with explaining_failure(self.uri):
                found = trial_runs(self.client, self.parent)
            self._runs = {record["number"]: run for run, record in found}
            records = (_from_json(TrialRecord, record | {"run_id": run.info.run_id}) for run, record in found)
            self._records = sorted(records, key=lambda record: record.number)
        return list(self._records)

    def trial(self, number: int) -> TrialRecord:
        for record in self.trials():
            if record.number == number:
                return record
        raise self.no_trial(number)

    def run_of(self, number: int) -> Run:
        if number not in self._runs:
            self.trial(number)
        return self._runs[number]

    def no_trial(self, number: int) -> InputError:
        cure = f"`shiftune trials {self.reference}` lists them."
        return InputError(f"The search {self.reference} has no trial {number}. {cure}")

    def is_origin_of(self, config: Config) -> bool:
        if (origin := config.origin) is None or origin.search != self.name:
            return False
        if origin.search_id == self.id or (origin.search_id is None and self._namesakes == 1):
            return True
        if origin.trial not in {record.number for record in self.trials()}:
            return False
        if origin.search_id:
            return origin.search_id in self.run_of(origin.trial).data.tags.get(layout.COPIED_FROM, "").split()
        # Version 1 gave only the name, so among namesakes it has to have the trial's settings and data.
        own = self.config(self.trial(origin.trial))
        is_alike = config.method == own.method and own.params.items() <= config.params.items()
        return is_alike and config.data.hashes.items() <= own.data.hashes.items()

    @cached_property
    def data(self) -> SearchData:
        stored = json.loads(self._read(layout.DATA))
        return _from_json(SearchData, stored | {"task": stored_task(stored)})

    def config(self, trial: TrialRecord) -> Config:
        return self._as_of_now(parse_yaml(self._read(layout.CONFIG, trial)), trial)

    def model_files(self, trial: TrialRecord) -> dict[str, bytes]:
        files = {name: self._read(f"{layout.MODEL}/{name}", trial) for name in (DESCRIPTION, WEIGHTS)}
        described = json.loads(files[DESCRIPTION])
        config = self._as_of_now(described["config"], trial)
        described["config"] = config.to_dict()
        if estimate := self.estimate(trial):
            described["expected"] = self.data.expected(estimate, self.probabilities(trial)).to_dict()
        files[DESCRIPTION] = json.dumps(described, indent=2).encode()
        files |= {name: self._read(name) for name in (PROFILE, LEARNT) if self.has(name)}
        if not config.model.has_encoder:
            return files
        weights = self._read(BACKBONE)
        own = split_weights(weights) if config.model.offset is not None else {}
        return files | {BACKBONE: own.get(config.model.label, weights)}

    def outputs(self, trial: TrialRecord) -> TrialOutputs:
        if trial.number not in self._outputs:
            content = self._read(layout.OUTPUTS, trial)
            self._outputs[trial.number] = TrialOutputs.from_bytes(content, self.data.task)
        return self._outputs[trial.number]

    def curves(self, trial: TrialRecord) -> list[dict[str, float]]:
        return [] if trial.state == "running" else json.loads(self._read(layout.CURVES, trial))["reports"]

    def audit_confusion(self, trial: TrialRecord) -> list[list[int]] | None:
        audited = trial.audited is not None
        return json.loads(self._read(layout.CONFUSION, trial))["cells"] if audited else None

    def thumbnails(self) -> dict[int, bytes]:
        """PNGs by row of the scoring sample: those that MLflow has, and those that stayed in this home."""
        files = [self._read(layout.THUMBNAILS)] if self.has(layout.THUMBNAILS) else []
        files += [file.read_bytes() for file in pictures_folder(self.name, self.id).glob(layout.THUMBNAILS)]
        stored = (pair for content in files for pair in json.loads(content)["pictures"].items())
        return {int(row): base64.b64decode(picture) for row, picture in stored}

    def keep_report(self, page: str) -> None:
        try:
            Artifacts(self.client, self.parent).write({layout.REPORT: page.encode()})
        except Exception as error:  # each kind of artifact store raises its own
            raise TrackingError(first_line(error)) from error

    def _as_of_now(self, stored: dict[str, Any], trial: TrialRecord) -> Config:
        """With this search's id, which version 1 left out, and with inputs that have moved with the home."""
        config = replace(Config.from_dict(stored), origin=Origin(self.name, trial.number, self.id))
        if trial.number == self.selection.winner:
            config = replace(config, temperature=round(config.temperature * self.selection.warming, 4))
        config = replace(config, decision=self._by_labels(config.decision, trial))
        if self.run_of(trial.number).data.tags.get(layout.HOME) == str(home()):
            return config
        return config.moved({place: relocated(place) for place in config.inputs()})

    def _warming(self, trial: TrialRecord) -> float:
        return self.selection.warming if trial.number == self.selection.winner else 1.0

    def _by_labels(self, rule: Decision | None, trial: TrialRecord) -> Decision | None:
        """With its threshold from the labels that were given since, unless the search had more."""
        if not (rule and rule.is_fitted and (labels := self.decisions.labels) and trial.score is not None):
            return rule
        found = self.probabilities(trial)
        refitted = self.data.task.fit_decision(
            rule,
            found[as_often(self.data.copies or [1] * len(found))],
            (found[list(labels)], np.array([*labels.values()])),
        )
        return refitted if refitted.labels >= rule.labels else rule

    def _read(self, artifact: str, trial: TrialRecord | None = None) -> bytes:
        """Of a trial's run, or else of the parent."""
        files = Artifacts(self.client, self.run_of(trial.number) if trial else self.parent)
        try:
            return files.read(artifact)
        except Exception as error:  # each kind of artifact store raises its own
            owner = f"Trial {trial.number} of {self.reference}" if trial else f"The search {self.reference}"
            is_missing = isinstance(error, FileNotFoundError)
            with suppress(Exception):  # a store that cannot list its files may well have this one
                is_missing |= not files.folder and artifact not in files.names(posixpath.dirname(artifact))
            if not is_missing:
                place = files.folder or without_password(self.uri)
                message = f"{owner}: cannot read its {artifact} from {place} ({first_line(error)})."
            else:
                message = f"{owner} has no {artifact} in MLflow. {self._why_missing(files, trial)}"
            raise TrackingError(message) from error

    def _why_missing(self, files: Artifacts, trial: TrialRecord | None) -> str:
        if files.folder and not files.folder.is_dir():
            return (
                f"Its files were written to {files.folder}, which is not on this machine. Restore that "
                "folder, or run this where it is."
            )
        if trial and (trial.state == "running" or trial.score is None):
            return f"It is {trial.state}. {trial.reason or ''}"
        if locations.recall(self.name, "unsent").get("search_id") == self.id:
            return "Part of the search has yet to be sent."
        if trial and trial.state != "complete":
            return f"It is {trial.state}. {trial.reason or ''}"
        return f"The file is gone from {files.folder or 'the artifact store'}. Restore it from a backup."


def _decisions_file(**content: Any) -> bytes:
    return json.dumps({"version": DECISIONS_VERSION, **content}).encode()


def _from_json(kind: type[T], stored: dict[str, Any]) -> T:
    return kind(**{field.name: stored[field.name] for field in fields(kind) if field.name in stored})
