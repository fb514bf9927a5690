"""Opening a search's records, new or continued: its study, its storage and its place in MLflow."""

import logging
import socket
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
from mlflow import MlflowClient
from mlflow.entities import Run

from shiftune.engine.identity import EXPERIMENT, Submission, check_unchanged, new_manifest, with_submitter
from shiftune.engine.kept import Kept
from shiftune.engine.plan import Plan
from shiftune.migrations.searches import SEARCH_VERSION
from shiftune.records import Trial
from shiftune.selection.outputs import SearchData
from shiftune.specs.spec import Spec
from shiftune.state import locations
from shiftune.state.locking import Busy, SearchLock
from shiftune.state.own_search import original_remains
from shiftune.state.storage import Storage
from shiftune.state.study import Study
from shiftune.system.home import full_name, home, pictures_folder
from shiftune.tracking import layout, mlflow_store
from shiftune.tracking.copies import copy_search, has_gone_on
from shiftune.tracking.experiments import experiment_identity, find_experiment, open_experiment
from shiftune.tracking.journal import Journal
from shiftune.tracking.mlflow_store import explaining_failure
from shiftune.tracking.reader import HalfDeleted
from shiftune.tracking.recorder import Recorder
from shiftune.tracking.runs import find_run
from shiftune.tracking.sender import Sender
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.io.documents import check_version
from shiftune_models.methods import METHODS
from shiftune_models.training.resolution import with_defaults

logger = logging.getLogger(__name__)

_MARKER = "search.txt"


@dataclass(frozen=True)
class SearchRecords:
    id: str
    study: Study
    storage: Storage
    recorder: Recorder
    trials: list[Trial]  # the earlier ones, all ended


@contextmanager
def driving(lock: SearchLock) -> Iterator[None]:
    with lock.held():
        if locations.recall(lock.name, "deleting"):
            raise HalfDeleted(lock.name)
        url, process = lock.url.render_as_string(hide_password=False), psutil.Process()
        driver = {"host": socket.gethostname(), "pid": process.pid, "started": process.create_time()}
        locations.remember(lock.name, "driver", study=url, **driver)
        yield


def kept_by(lock: SearchLock) -> Kept:
    """Return what the search has chosen, if it has begun. A study that does not exist yet is not made."""
    if lock.url.get_backend_name() == "sqlite" and not Path(lock.url.database or "").is_file():
        return Kept()
    with closing(Study(lock)) as study:
        manifest = study.manifest()
    if manifest is None:
        return Kept()
    check_version(manifest["version"], SEARCH_VERSION, f"The search {lock.name}")
    return Kept.of(manifest)


@contextmanager
def open_records(
    plan: Plan,
    lock: SearchLock,
    uri: str,
    identity: Mapping[str, Any],
    data: SearchData,
    retry_seconds: float,
    submission: Submission | None = None,
    target_ids: Sequence[str] = (),
) -> Iterator[SearchRecords]:
    """Open the records. What the recorder is told goes to MLflow meanwhile, and is waited for at the end."""
    spec, client = plan.spec, mlflow_store.open_client(uri)
    experiment_name = spec.tracking.experiment or spec.name
    with closing(Study(lock)) as study:
        # Whatever may refuse the search comes before anything is made in MLflow.
        manifest, trials = study.manifest(), study.trials()
        if manifest:
            manifest = with_submitter(spec.name, manifest, submission)
            found = find_experiment(client, uri, experiment_name)
            check_unchanged(spec.name, manifest, {**identity, EXPERIMENT: experiment_identity(found)})
        for trial in trials:
            METHODS.find(trial.method)  # Any of them may win.
        experiment = open_experiment(client, uri, experiment_name, list(spec.search.space))
        if not manifest:
            manifest = new_manifest({**identity, EXPERIMENT: experiment_identity(experiment)})
            manifest = with_submitter(spec.name, manifest, submission)
        storage = Storage(spec.storage or str(home() / "searches"), f"{spec.name}/{manifest['id']}")
        _check_storage(replace(storage, retry_seconds=0), spec.name, is_new=not trials)
        search_id = manifest["id"]
        if spec.study and trials and not submission and not locations.recall(spec.name, "tracking"):
            logger.warning(
                "This goes on with the %d trials of %s, which another home began in the same study and "
                "storage. If they are not yours, stop, and give the spec a new name.",
                len(trials),
                full_name(spec.name, search_id),
            )

        # Only one home writes to a search. If another has gone on with it, this one takes a copy.
        with explaining_failure(uri):
            parent = find_run(client, experiment.experiment_id, search_id)
            if parent and parent.info.lifecycle_stage == "active" and layout.DELETING in parent.data.tags:
                raise HalfDeleted(spec.name)
            if parent and _is_anothers(client, parent, spec, manifest, storage):
                search_id = copy_search(client, parent, spec.name, trials, storage)
                storage = replace(storage, folder=f"{spec.name}/{search_id}")
                _check_storage(storage, spec.name, is_new=True)
                parent = find_run(client, experiment.experiment_id, search_id)
        # The last writer stays among them, since this driver may die before MLflow hears of it.
        writers = [parent.data.tags.get(layout.WRITER) if parent else None, uuid.uuid4().hex]
        study.set_manifest({**manifest, "id": search_id, "writers": writers, "home": str(home())})

        journal = Journal(storage)
        recorder = Recorder(journal, data, search_id, target_ids)
        locations.remember_search(spec.name, uri if spec.tracking.uri else None, search_id)
        # With these, a later command can send what this driver leaves unsent.
        stored_in = {"study": spec.study, "storage": storage.root, "folder": storage.folder}
        sent_to = {"uri": uri, "experiment_id": experiment.experiment_id, "search_id": search_id}
        how = {"writers": writers, "send_samples": spec.tracking.send_samples}
        locations.remember(spec.name, "unsent", **stored_in, **sent_to, **how)
        if parent and parent.info.lifecycle_stage == "active":
            with explaining_failure(uri):
                client.set_tag(parent.info.run_id, layout.WRITER, writers[-1], synchronous=True)
        for place, trial in enumerate(trials):
            if trial.state == "running":  # A driver that died has left it.
                trials[place] = recorder.settle(trial)
                study.end(trials[place])
            if not spec.function:
                trials[place].params = with_defaults(trial.method, plan.template.model, trial.params)

        is_taken_over = False
        try:
            pictures = None if spec.tracking.send_samples else pictures_folder(spec.name, search_id)
            sender = Sender(journal, client, experiment.experiment_id, search_id, writers, pictures)
            with sender.sending(retry_seconds):
                yield SearchRecords(search_id, study, storage, recorder, trials)
        except Busy:
            is_taken_over = True  # The checkpoints are another driver's now.
            raise
        finally:
            if not is_taken_over:
                _delete_checkpoints(storage)
            if not journal.waiting_runs():
                locations.forget(spec.name, "unsent")


def _is_anothers(
    client: MlflowClient, parent: Run, spec: Spec, manifest: Mapping[str, Any], storage: Storage
) -> bool:
    # A store in the home was copied with it. A study outside it is shared on purpose, and has the lock.
    may_be_copy = client.tracking_uri != mlflow_store.local_uri() and not spec.study
    if may_be_copy and manifest.get("home") != str(home()) and original_remains(spec.name, manifest["id"]):
        return True
    return has_gone_on(client, parent, storage, manifest.get("writers", [None]))


def _check_storage(storage: Storage, name: str, is_new: bool) -> None:
    if is_new:
        storage.write(_MARKER, f"The files of the shiftune search {name}. It needs them to go on.\n".encode())
    elif storage.read(_MARKER) is None:
        raise InputError(
            f"The study has trials of {name}, but {storage.root} lacks their files. Set `storage` to where "
            "they are, or give the spec a new name."
        )


def _delete_checkpoints(storage: Storage) -> None:
    at_once = replace(storage, retry_seconds=0)
    with suppress(ShiftuneError):
        for name in at_once.names("checkpoints"):
            at_once.delete(name)
