"""Opening a search's records, new or continued: its study, its storage and its place in MLflow."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import psutil

from shiftune import notes
from shiftune.home import home
from shiftune.locking import Busy, SearchLock
from shiftune.records import SearchData, Trial
from shiftune.searching.manifest import check_unchanged, new_manifest
from shiftune.searching.plan import Plan
from shiftune.searching.study import Study
from shiftune.storage import Storage
from shiftune.tracking import store as mlflow_store
from shiftune.tracking.journal import Journal
from shiftune.tracking.recorder import Recorder
from shiftune.tracking.sender import Sender
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.methods import find_method

_EXPERIMENT = "the MLflow store or experiment"
_MARKER = "search.txt"


@dataclass(frozen=True)
class Ledger:
    study: Study
    storage: Storage
    recorder: Recorder
    trials: list[Trial]  # the earlier ones, all ended


@contextmanager
def driving(lock: SearchLock) -> Iterator[None]:
    with lock.held():
        url, process = lock.url.render_as_string(hide_password=False), psutil.Process()
        notes.remember(
            lock.name,
            "driver",
            study=url,
            host=socket.gethostname(),
            pid=process.pid,
            started=process.create_time(),
        )
        yield


@contextmanager
def open_ledger(
    plan: Plan, lock: SearchLock, uri: str, identity: Mapping[str, Any], data: SearchData, patience: float
) -> Iterator[Ledger]:
    """While it is open, what the recorder is told goes to MLflow. `patience` is with that, at the end."""
    spec, client = plan.spec, mlflow_store.open_client(uri)
    experiment_name = spec.tracking.experiment or spec.name
    with closing(Study(lock, plan.space)) as study:
        manifest, trials = study.manifest(), study.trials()
        if manifest:
            found = mlflow_store.find_experiment(client, uri, experiment_name)
            check_unchanged(
                spec.name, manifest, {**identity, _EXPERIMENT: mlflow_store.experiment_identity(found)}
            )
        for trial in trials:
            find_method(trial.method)  # any of them may win
        experiment = mlflow_store.open_experiment(client, uri, experiment_name)
        manifest = manifest or new_manifest(
            {**identity, _EXPERIMENT: mlflow_store.experiment_identity(experiment)}
        )
        storage = Storage(spec.storage or str(home() / "searches"), f"{spec.name}/{manifest['id']}")
        _check_storage(replace(storage, patience=0), spec.name, is_new=not trials)
        study.set_manifest(manifest)

        journal = Journal(storage)
        recorder = Recorder(journal, data)
        notes.remember(spec.name, "tracking", uri=uri if spec.tracking.uri else None)
        notes.remember(
            spec.name,
            "unsent",
            study=spec.study,
            storage=storage.root,
            folder=storage.folder,
            uri=uri,
            experiment_id=experiment.experiment_id,
            search_id=manifest["id"],
        )
        for number, trial in enumerate(trials):
            if trial.state == "running":
                trials[number] = recorder.settle(trial)
                study.end(trials[number])
        try:
            with Sender(journal, client, experiment.experiment_id, manifest["id"]).sending(patience):
                yield Ledger(study, storage, recorder, trials)
        except Busy:
            raise  # the checkpoints are another driver's now
        except BaseException:
            _delete_checkpoints(storage)
            raise
        else:
            _delete_checkpoints(storage)
        finally:
            if not journal.waiting_runs():
                notes.forget(spec.name, "unsent")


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
        for name in (impatient := replace(storage, patience=0)).names("checkpoints"):
            impatient.delete(name)
