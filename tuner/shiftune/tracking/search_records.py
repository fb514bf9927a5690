"""Opening a search's records, new or continued: its study, its storage and its place in MLflow."""

import copy
import logging
import socket
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import psutil
from mlflow import MlflowClient
from mlflow.entities import Run

from shiftune.engine.identity import Submission, check_unchanged, new_manifest, with_submitter
from shiftune.engine.plan import Plan
from shiftune.records import Trial
from shiftune.selection.outputs import SearchData
from shiftune.specs.spec import Spec
from shiftune.state import locations
from shiftune.state.locking import Busy, SearchLock
from shiftune.state.storage import Storage
from shiftune.state.study import Study
from shiftune.system.home import home, pictures_folder
from shiftune.tracking import layout, mlflow_store
from shiftune.tracking.copies import copy_search, has_gone_on, original_remains
from shiftune.tracking.finding import fullest, runs_with_key
from shiftune.tracking.journal import Journal
from shiftune.tracking.mlflow_store import experiment_identity, explaining_failure
from shiftune.tracking.reader import HalfDeleted
from shiftune.tracking.recorder import Recorder
from shiftune.tracking.sender import Sender
from shiftune_models.configuration.origins import SHOWN_ID
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.methods import METHODS
from shiftune_models.training.resolution import with_defaults

logger = logging.getLogger(__name__)

_EXPERIMENT = "the MLflow store or experiment"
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


def scored_as_before(plan: Plan, lock: SearchLock) -> Plan:
    """A search goes on by the rules that it began with, so that its trials compare."""
    with closing(Study(lock, plan.space)) as study:
        if (study.manifest() or {}).get("version") != 1:
            return plan
    prepared = replace(plan.prepared, domains=plan.prepared.domains.counting_repeats())
    space = copy.copy(plan.space)
    space.starts = []
    return replace(
        plan, space=space, prepared=prepared, may_mix=False, checks_neighbours=False, source_metric=None
    )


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
    """While it is open, what the recorder is told goes to MLflow. At the end, that is waited for."""
    spec, client = plan.spec, mlflow_store.open_client(uri)
    experiment_name = spec.tracking.experiment or spec.name
    with closing(Study(lock, plan.space)) as study:
        manifest, trials = study.manifest(), study.trials()
        if manifest and submission:
            manifest = with_submitter(spec.name, manifest, submission)
        if manifest:
            found = mlflow_store.find_experiment(client, uri, experiment_name)
            check_unchanged(spec.name, manifest, {**identity, _EXPERIMENT: experiment_identity(found)})
        for trial in trials:
            METHODS.find(trial.method)  # any of them may win
        experiment = mlflow_store.open_experiment(client, uri, experiment_name)
        manifest = manifest or new_manifest({**identity, _EXPERIMENT: experiment_identity(experiment)})
        if submission:
            manifest = with_submitter(spec.name, manifest, submission)
        storage = Storage(spec.storage or str(home() / "searches"), f"{spec.name}/{manifest['id']}")
        _check_storage(replace(storage, retry_seconds=0), spec.name, is_new=not trials)
        search_id = manifest["id"]
        if spec.study and trials and not submission and not locations.recall(spec.name, "tracking"):
            logger.warning(
                "This goes on with the %d trials of %s@%s, which another home began in the same study and "
                "storage. If they are not yours, stop, and give the spec a new name.",
                *(len(trials), spec.name, search_id[:SHOWN_ID]),
            )
        with explaining_failure(uri):
            parent = fullest(runs_with_key(client, experiment.experiment_id, search_id))
            if parent and parent.info.lifecycle_stage == "active" and layout.DELETING in parent.data.tags:
                raise HalfDeleted(spec.name)
            if parent and _is_anothers(client, parent, spec, manifest, storage):
                search_id = copy_search(client, parent, spec.name, trials, storage)
                storage = replace(storage, folder=f"{spec.name}/{search_id}")
                _check_storage(storage, spec.name, is_new=True)
                parent = fullest(runs_with_key(client, experiment.experiment_id, search_id))
        # The last writer stays among them, since this driver may die before MLflow hears of it.
        writers = [parent.data.tags.get(layout.WRITER) if parent else None, uuid.uuid4().hex]
        study.set_manifest({**manifest, "id": search_id, "writers": writers, "home": str(home())})

        journal = Journal(storage)
        recorder = Recorder(journal, data, search_id, target_ids)
        locations.remember_search(spec.name, uri if spec.tracking.uri else None, search_id)
        kept = {"study": spec.study, "storage": storage.root, "folder": storage.folder}
        sent_to = {"uri": uri, "experiment_id": experiment.experiment_id, "search_id": search_id}
        how = {"writers": writers, "send_samples": spec.tracking.send_samples}
        locations.remember(spec.name, "unsent", **kept, **sent_to, **how)
        if parent and parent.info.lifecycle_stage == "active":
            with explaining_failure(uri):
                client.set_tag(parent.info.run_id, layout.WRITER, writers[-1], synchronous=True)
        for number, trial in enumerate(trials):
            if trial.state == "running":
                trials[number] = trial = recorder.settle(trial)
                study.end(trial)
            trial.params = with_defaults(trial.method, plan.template.model, trial.params)
        try:
            pictures = None if spec.tracking.send_samples else pictures_folder(spec.name, search_id)
            sender = Sender(journal, client, experiment.experiment_id, search_id, writers, pictures)
            with sender.sending(retry_seconds):
                yield SearchRecords(search_id, study, storage, recorder, trials)
        except Busy:
            raise  # the checkpoints are another driver's now
        except BaseException:
            _delete_checkpoints(storage)
            raise
        else:
            _delete_checkpoints(storage)
        finally:
            if not journal.waiting_runs():
                locations.forget(spec.name, "unsent")


def _is_anothers(
    client: MlflowClient, parent: Run, spec: Spec, manifest: Mapping[str, Any], storage: Storage
) -> bool:
    # A store in the home was copied with it. A study outside it is shared on purpose, and has the lock.
    may_be_copy = client.tracking_uri != mlflow_store.local_uri() and not spec.study
    if may_be_copy and original_remains(spec.name, manifest):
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
    with suppress(ShiftuneError):
        for name in (at_once := replace(storage, retry_seconds=0)).names("checkpoints"):
            at_once.delete(name)
