"""Reading a search back from MLflow, as it stands with the labels that users have given it since."""

from __future__ import annotations

import base64
import json
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from shiftune.migrations.runs import is_config_of_trial
from shiftune.records import Estimate, Selection, TrialRecord
from shiftune.selection.labelled import LabelledTrials, Predicted
from shiftune.selection.outputs import SearchData, TrialOutputs
from shiftune.state import locations
from shiftune.system.home import full_name, home, pictures_folder, split_reference
from shiftune.system.moves import relocated
from shiftune.system.urls import first_line, is_missing_file, sqlite_file, without_password
from shiftune.tracking import layout, mlflow_store
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.finding import find_parent
from shiftune.tracking.labels import LabelRounds, digest_of
from shiftune.tracking.mlflow_store import TrackingError, explaining_failure, failing_as
from shiftune.tracking.runs import trial_runs
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import ROLES, Config, Origin
from shiftune_models.errors import InputError
from shiftune_models.inference.model_folder import BACKBONE, DESCRIPTION, LEARNT, PROFILE, WEIGHTS
from shiftune_models.io.documents import check_version, parse_yaml
from shiftune_models.io.files import locked
from shiftune_models.io.joined_weights import split_weights
from shiftune_models.migrations.configs import upgrade_description
from shiftune_models.tasks import stored_task

if TYPE_CHECKING:
    from mlflow.entities import Run


class HalfDeleted(InputError):
    def __init__(self, reference: str) -> None:
        super().__init__(f"The search {reference} is being deleted. To finish: shiftune delete {reference}")


class StoredSearch:
    """The search NAME@ID. NAME alone means this home's search, or else the only one of that name."""

    def __init__(self, reference: str, uri: str | None = None, *, to_delete: bool = False) -> None:
        self.reference = reference
        self.name, _ = split_reference(reference)
        self.uri = uri or mlflow_store.uri_of_search(self.name)
        if is_missing_file(self.uri):
            raise InputError(
                f"There is no search {reference!r}: {sqlite_file(self.uri)} does not exist. Run this where "
                "the search ran, or set SHIFTUNE_HOME or MLFLOW_TRACKING_URI."
            )
        locations.recall(self.name, "driver")  # This notes where the home lay, before its store is opened.
        self.client = mlflow_store.open_to_read(self.uri)
        if locations.recall(self.name, "unsent"):
            from shiftune.tracking.sender import send_leftovers  # slow to import

            send_leftovers(self.name)
        with explaining_failure(self.uri):
            self.parent, self._namesakes = find_parent(self.client, reference)
        tags = self.parent.data.tags
        check_version(int(tags[layout.VERSION]), layout.LAYOUT_VERSION, f"The search {reference}")
        self.experiment_id = self.parent.info.experiment_id
        self.id = tags.get(layout.KEY, self.parent.info.run_id)
        self.full_name = full_name(self.name, self.id)
        self.is_local = mlflow_store.is_local(self.uri, self.parent)
        self.hashes = {role: tags[layout.hash_tag(role)] for role in ROLES if layout.hash_tag(role) in tags}
        self._outputs: dict[int, TrialOutputs] = {}
        self._configs: dict[tuple[int, str], Config] = {}
        self._predicted: dict[int, Predicted] = {}
        if not to_delete:
            self.check_kept()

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
        self._forget("own_selection", "_trials", "label_rounds")

    def _forget(self, *names: str) -> None:
        for name in (*names, "refit", "labelled", "selection"):
            vars(self).pop(name, None)

    def check_kept(self) -> None:
        """Refuse a search that was deleted, or began to be, before it was last refreshed."""
        if self.parent.info.lifecycle_stage != "active":
            raise InputError(f"The search {self.full_name} has just been deleted.")
        if layout.DELETING in self.parent.data.tags:
            raise HalfDeleted(self.full_name)

    @cached_property
    def _trials(self) -> dict[int, tuple[TrialRecord, Run]]:
        with explaining_failure(self.uri):
            found = sorted(trial_runs(self.client, self.parent), key=lambda pair: pair[1]["number"])
        return {
            x["number"]: (TrialRecord.from_dict(x | {"run_id": run.info.run_id}), run) for run, x in found
        }

    def trials(self) -> list[TrialRecord]:
        """Return the trials in order, as they were when they were first asked for since a refresh."""
        return [record for record, _ in self._trials.values()]

    def trial(self, number: int) -> TrialRecord:
        if number not in self._trials:
            cure = f"`shiftune trials {self.reference}` lists them."
            raise InputError(f"The search {self.reference} has no trial {number}. {cure}")
        return self._trials[number][0]

    def run_of(self, number: int) -> Run:
        return self._trials[self.trial(number).number][1]

    @cached_property
    def label_rounds(self) -> LabelRounds:
        return LabelRounds.load(self.parent.data.tags, self.read, self.reference)

    @cached_property
    def own_selection(self) -> Selection:
        """Return the search's own choice, in which the labels given since have no part."""
        return Selection.from_dict(json.loads(self.parent.data.tags.get(layout.SELECTION, "{}")))

    def refit_tags(self, labels: Mapping[str, Any]) -> dict[str, str]:
        """Return the tags of the trial that trains the search's own winner on these labels."""
        return {layout.TRAINED_ON: digest_of(labels), layout.REFITS: str(self.own_selection.winner)}

    def _has_tags(self, trial: TrialRecord, tags: Mapping[str, str]) -> bool:
        return tags.items() <= self.run_of(trial.number).data.tags.items()

    def holds_labels_back(self) -> bool:
        """Return whether its trials have left data.target_train to a refit."""
        searched = (x for x in self.trials() if "target_train" in self.hashes and not x.labels)
        first = next(searched, None)
        return first is not None and not self.searched_config(first).data.target_train

    def lacks_refit(self, labels: Mapping[str, Any]) -> bool:
        """Return whether there are labels to train on, given these, and no trial has done so."""
        tags = self.refit_tags(labels)
        return bool(labels or self.holds_labels_back()) and not any(
            self._has_tags(trial, tags) for trial in self.trials()
        )

    def is_outdated(self, trial: TrialRecord) -> bool:
        """Return whether it trained on a label that has been forgotten or corrected since."""
        digest = self.run_of(trial.number).data.tags.get(layout.TRAINED_ON)
        return digest is not None and digest not in self.label_rounds.standing()

    @cached_property
    def refit(self) -> TrialRecord | None:
        """Return the one trial that trained on labels and may win: that with the most, on today's winner."""
        on_winner = {layout.REFITS: str(self.own_selection.winner)}
        standing = [trial for trial in self.trials() if trial.labels and not self.is_outdated(trial)]
        return max(standing, key=lambda x: (x.labels, self._has_tags(x, on_winner), x.number), default=None)

    @cached_property
    def labelled(self) -> LabelledTrials:
        """Return the trials that may win, with the labels that choose among them."""
        return self._labelled(self.refit)

    def _labelled(self, judged: TrialRecord | None) -> LabelledTrials:
        refit = judged if judged and judged.labels else self.refit
        held_back = self.predicted(refit.number).held_back if refit else ()
        return LabelledTrials(
            self.own_selection,
            [trial for trial in self.trials() if not trial.labels or trial == refit],
            self.data,
            lambda number: self.outputs(self.trial(number)),
            self.predicted,
            self.label_rounds.labels,
            held_back,
            self.label_rounds.chances,
            judged.number if judged else None,
        )

    def _judging(self, trial: TrialRecord) -> LabelledTrials:
        return self.labelled if trial == self.refit else self._labelled(trial)

    def predicted(self, number: int) -> Predicted:
        """Return what is known of a trial beyond the scoring sample. A refit holds that of its rivals too."""
        trial = self.trial(number) if number in self._trials else None  # A user may have deleted its run.
        if self.refit and not (trial and trial.labels):
            return self.predicted(self.refit.number)
        if number not in self._predicted:
            found = Predicted()
            if trial and (trial.labels or self.has(layout.BY_ID, trial)):
                found = Predicted.from_bytes(self.read(layout.BY_ID, trial), self.data.task)
            self._predicted[number] = found
        return self._predicted[number]

    @property
    def has_labels(self) -> bool:
        return bool(self.label_rounds.labels or self.refit)

    @property
    def labels(self) -> dict[int, Any]:
        """Return the labels that count, by their rows in `labelled`."""
        return self.labelled.labels if self.has_labels else {}

    @cached_property
    def selection(self) -> Selection:
        """Return the choice by the users' labels if there are any, and otherwise the search's own."""
        rounds = self.label_rounds
        if rounds.selection and rounds.basis and self._still_holds(rounds.basis):
            return Selection.from_dict(rounds.selection)
        return self.labelled.candidates.choose(self.labels) if self.has_labels else self.own_selection

    def _basis(self) -> dict[str, Any]:
        searched = sum(not trial.labels for trial in self.trials())
        return self.own_selection.to_dict() | {"trials": searched, "refit": self.refit and self.refit.number}

    def _still_holds(self, basis: Mapping[str, Any]) -> bool:
        """Return whether a stored choice stands. It does while a search that goes on has made no other."""
        now, own = self._basis(), self.own_selection
        is_same = Selection.from_dict(basis) == own and basis.get("trials") in (None, now["trials"])
        return basis.get("refit") == now["refit"] and (is_same or not own.finalists)

    def give_labels(self, labels: Mapping[str, Any], forgets: bool) -> None:
        """Choose by these labels and, unless it `forgets` them, the earlier ones. Every reader follows."""
        known = {} if forgets else self.label_rounds.labels
        if forgets or not labels.items() <= known.items():
            rows = {name: row for row, name in enumerate(self.data.target_ids)}
            new = [rows[name] for name in labels if name in rows and name not in known]
            drawn = self.labelled.candidates.suggested({} if forgets else self.labels, new) if new else {}
            chances = {self.data.target_ids[row]: float(chance) for row, chance in drawn.items()}
            added = [(rows.get(name), name, label) for name, label in labels.items()]
            self.label_rounds = self.label_rounds.with_round(added, chances, forgets)
            self._forget()
        elif not known:
            return
        self.store_labels()  # Even without new ones, since the command that gave them may have been cut off.
        self.refresh()  # Another machine may have given labels meanwhile.

    def store_labels(self) -> None:
        """Store the labels, and the choice that they lead to."""
        self.label_rounds = self.label_rounds.with_choice(self._basis(), self.selection)
        with failing_as("MLflow did not store the labels: "):
            self.label_rounds.store(self.client, self.parent, self.selection)

    def estimate(self, trial: TrialRecord) -> Estimate | None:
        """Return how well it should do on the target, or None if it has no outputs, as while it runs."""
        with suppress(TrackingError):
            rule = None if trial.score is None else self.config(trial).decision
            return self._judging(trial).estimate(trial.number, rule, self.selection)
        return None

    def outputs(self, trial: TrialRecord) -> TrialOutputs:
        if trial.number not in self._outputs:
            content = self.read(layout.OUTPUTS, trial)
            self._outputs[trial.number] = TrialOutputs.from_bytes(content, self.data.task)
        return self._outputs[trial.number]

    def outputs_of(self, trial: TrialRecord) -> Array:
        """Return what its model gives on the scoring sample, once any labels have calibrated it."""
        factor = self.selection.factor_of(trial.number)
        return self.data.task.calibration.apply(self.outputs(trial).calibrated, factor)

    def searched_config(self, trial: TrialRecord) -> Config:
        """Return its config without what labels have set since."""
        key = trial.number, trial.state
        if key not in self._configs:  # One with many labels is slow to parse.
            self._configs[key] = self._located(parse_yaml(self.read(layout.CONFIG, trial)), trial)
        return self._configs[key]

    def config(self, trial: TrialRecord) -> Config:
        return self._as_labels_set(self.searched_config(trial), trial)

    def model(self, number: int) -> tuple[str, bytes]:
        """Return the name of a trial's model in MODELS, and its weights."""
        trial = self.trial(number)
        described, weights = (self.read(f"{layout.MODEL}/{name}", trial) for name in (DESCRIPTION, WEIGHTS))
        return upgrade_description(json.loads(described))["model"], weights

    def model_files(self, trial: TrialRecord) -> dict[str, bytes]:
        files = {name: self.read(f"{layout.MODEL}/{name}", trial) for name in (DESCRIPTION, WEIGHTS)}
        described = json.loads(files[DESCRIPTION])
        config = self._as_labels_set(self._located(described["config"], trial), trial)
        described["config"] = config.to_dict()
        estimate = self.estimate(trial)
        if estimate:
            described["expected"] = asdict(self.data.expected(estimate, self.outputs_of(trial)))
        files[DESCRIPTION] = json.dumps(described, indent=2).encode()
        files |= {name: self.read(name) for name in (PROFILE, LEARNT) if self.has(name)}
        if trial.labels:
            files[LEARNT] = self.read(LEARNT, trial)
        if config.model.has_encoder:
            weights = self.read(BACKBONE)
            joined = {} if config.model.offset is None else split_weights(weights)
            files[BACKBONE] = joined.get(config.model.label, weights)
        return files

    def _located(self, stored: dict[str, Any], trial: TrialRecord) -> Config:
        """Return it with this search's id, and inputs that moved with the home."""
        config = replace(Config.from_dict(stored), origin=Origin(self.name, trial.number, self.id))
        if self.run_of(trial.number).data.tags.get(layout.HOME) == str(home()):
            return config
        return config.moved({place: relocated(place) for place in config.inputs()})

    def _as_labels_set(self, config: Config, trial: TrialRecord) -> Config:
        if not self.has_labels or trial.score is None:
            return config
        return self._judging(trial).as_labels_set(trial.number, config, self.selection)

    def is_origin_of(self, config: Config) -> bool:
        origin = config.origin
        if origin is None or origin.search != self.name:
            return False
        if origin.search_id == self.id or (origin.search_id is None and self._namesakes == 1):
            return True
        if origin.trial not in self._trials:
            return False
        if origin.search_id:
            return origin.search_id in self.run_of(origin.trial).data.tags.get(layout.COPIED_FROM, "").split()
        return is_config_of_trial(config, self.config(self.trial(origin.trial)))

    @cached_property
    def data(self) -> SearchData:
        stored = json.loads(self.read(layout.DATA))
        stored["task"] = stored_task(stored)
        return SearchData(**{x.name: stored[x.name] for x in fields(SearchData) if x.name in stored})

    def spec(self) -> dict[str, Any]:
        """Return the spec as it was last run, without passwords."""
        return parse_yaml(self.read(layout.SPEC))

    def changes(self) -> list[dict[str, Any]] | None:
        """Return what moved from the source to the target, or None if the search did not look."""
        return json.loads(self.read(layout.CHANGES))["changes"] if self.has(layout.CHANGES) else None

    def curves(self, trial: TrialRecord) -> list[dict[str, float]]:
        return [] if trial.state == "running" else json.loads(self.read(layout.CURVES, trial))["reports"]

    def audit_confusion(self, trial: TrialRecord) -> list[list[int]] | None:
        if trial.audited is None:
            return None
        return json.loads(self.read(layout.CONFUSION, trial))["cells"] or None

    def thumbnails(self, key: str = layout.SMALL) -> dict[int, bytes]:
        """Return pictures by row of the scoring sample: those in MLflow, and those that stayed at home."""
        files = [self.read(layout.THUMBNAILS)] if self.has(layout.THUMBNAILS) else []
        files += [file.read_bytes() for file in pictures_folder(self.name, self.id).glob(layout.THUMBNAILS)]
        stored = (pair for content in files for pair in json.loads(content).get(key, {}).items())
        return {int(row): base64.b64decode(picture) for row, picture in stored}

    def keep_report(self, page: str) -> None:
        with failing_as(""):
            Artifacts(self.client, self.parent).write({layout.REPORT: page.encode()})

    def has(self, artifact: str, trial: TrialRecord | None = None) -> bool:
        with explaining_failure(self.uri):
            return artifact in self._files(trial).names()

    def _files(self, trial: TrialRecord | None) -> Artifacts:
        return Artifacts(self.client, self.run_of(trial.number) if trial else self.parent)

    def read(self, artifact: str, trial: TrialRecord | None = None) -> bytes:
        """Return a file of a trial's run, or else of the parent run."""
        files = self._files(trial)
        try:
            return files.read(artifact)
        except Exception as error:  # Each kind of artifact store raises its own.
            owner = f"Trial {trial.number} of {self.reference}" if trial else f"The search {self.reference}"
            is_missing = isinstance(error, FileNotFoundError)
            with suppress(Exception):  # A store that cannot list its files may well have this one.
                is_missing |= not files.folder and artifact not in files.names(posixpath.dirname(artifact))
            if is_missing:
                message = f"{owner} has no {artifact} in MLflow. {self._why_missing(files, trial)}"
            else:
                place = files.folder or without_password(self.uri)
                message = f"{owner}: cannot read its {artifact} from {place} ({first_line(error)})."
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
