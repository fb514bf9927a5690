"""One home writes to a search, so a copy of that home goes on with a copy of the search."""

import logging
import uuid
from collections.abc import Sequence
from dataclasses import replace

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run

from shiftune.records import Trial
from shiftune.state.storage import Storage
from shiftune.system.home import full_name, pictures_folder
from shiftune.tracking import layout
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.journal import PARENT_RUN
from shiftune.tracking.mlflow_store import failing_as
from shiftune.tracking.runs import trial_runs
from shiftune_models.inference.model_folder import BACKBONE
from shiftune_models.io.files import copy

logger = logging.getLogger(__name__)

# In each folder of the storage, this dotted part of a file's name is its trial's number.
_NUMBER_IN_NAME = {"outputs": 0, "models": 0, "ended": 0, "journal": 1}


def has_gone_on(client: MlflowClient, parent: Run, storage: Storage, writers: Sequence[str | None]) -> bool:
    """Return whether MLflow holds what another home wrote, or what this one did after its backup was made."""
    if parent.data.tags.get(layout.WRITER) not in writers:
        return True
    searched = (record for run, record in trial_runs(client, parent) if layout.REFITS not in run.data.tags)
    there = [record["number"] for record in searched if record["state"] != "running"]
    return not {f"ended/{number}.json" for number in there} <= set(storage.names("ended"))


def copy_search(
    client: MlflowClient, parent: Run, name: str, trials: Sequence[Trial], storage: Storage
) -> str:
    """Copy what this home knows of the search, and return the copy's id. Its driver sends its name."""
    old_id = parent.data.tags[layout.KEY]
    new_id = uuid.uuid4().hex
    logger.warning(
        f"{full_name(name, old_id)} belongs to another copy of this home, or has gone on since this copy was "
        f"made. This one goes on from its own {len(trials)} trials, as {full_name(name, new_id)}."
    )
    with failing_as("MLflow did not copy the search: "):
        _copy_runs(client, parent, new_id, trials)
    # Two homes may share a storage, which then holds the other's later trials too.
    known = {str(PARENT_RUN), *(str(trial.number) for trial in trials)}
    new_storage = replace(storage, folder=f"{name}/{new_id}")
    for folder, part in _NUMBER_IN_NAME.items():
        for file in storage.names(folder):
            number = file.rpartition("/")[2].split(".")[part : part + 1]
            content = storage.read(file) if known.intersection(number) else None
            if content is not None:
                new_storage.write(file, content)
    if pictures_folder(name, old_id).is_dir():
        copy(pictures_folder(name, old_id), pictures_folder(name, new_id))
    return new_id


def _copy_runs(client: MlflowClient, parent: Run, search_id: str, trials: Sequence[Trial]) -> None:
    tags = {layout.KEY: search_id, layout.VERSION: str(layout.LAYOUT_VERSION)}
    tags |= {key: x for key, x in parent.data.tags.items() if key.startswith((layout.DECIDED, layout.ROUND))}
    new_parent = client.create_run(parent.info.experiment_id, None, tags, parent.info.run_name)
    files = Artifacts(client, parent)
    kept = {BACKBONE, layout.DECISIONS}.intersection(files.names()).union(files.names(layout.LABELS))
    Artifacts(client, new_parent).write({name: files.read(name) for name in kept})
    ours = {trial.number: (trial.method, trial.params, trial.seed) for trial in trials}
    runs = trial_runs(client, parent)
    shared = {x["number"] for _, x in runs if ours.get(x["number"]) == (x["method"], x["params"], x["seed"])}
    for run, record in runs:
        if int(run.data.tags.get(layout.REFITS, record["number"])) in shared:
            sources = [*run.data.tags.get(layout.COPIED_FROM, "").split(), parent.data.tags[layout.KEY]]
            tags = {layout.KEY: f"{search_id}/{record['number']}", layout.PARENT: new_parent.info.run_id}
            _copy_trial(client, run, tags | {layout.COPIED_FROM: " ".join(sources)})


def _copy_trial(client: MlflowClient, run: Run, tags: dict[str, str]) -> None:
    new = client.create_run(
        run.info.experiment_id, run.info.start_time, run.data.tags | tags, run.info.run_name
    )
    files = Artifacts(client, run)
    names = {*files.names()} - {layout.MODEL, layout.RUN_FOLDER, layout.PROMOTED}
    names.update(files.walk(layout.MODEL), files.walk(layout.RUN_FOLDER))
    Artifacts(client, new).write({name: files.read(name) for name in names})
    points = (x for name in run.data.metrics for x in client.get_metric_history(run.info.run_id, name))
    metrics = [Metric(x.key, x.value, x.timestamp, x.step) for x in points]
    params = [Param(*each) for each in run.data.params.items()]
    client.log_batch(new.info.run_id, metrics, params, synchronous=True)
    if run.info.status != "RUNNING":
        client.set_terminated(new.info.run_id, run.info.status, run.info.end_time)
