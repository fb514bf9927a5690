"""One home writes to a search. A copy of that home goes on with a copy of the search."""

import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run

from shiftune.records import Trial
from shiftune.state.locking import study_url
from shiftune.state.own_search import id_in_study
from shiftune.state.storage import Storage
from shiftune.system.home import home, pictures_folder
from shiftune.system.moves import former_homes
from shiftune.system.urls import first_line
from shiftune.tracking import layout
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.finding import trial_runs
from shiftune.tracking.mlflow_store import TrackingError
from shiftune_models.configuration.origins import SHOWN_ID
from shiftune_models.inference.model_folder import BACKBONE
from shiftune_models.io.files import copy as copy_folder

logger = logging.getLogger(__name__)


def has_gone_on(client: MlflowClient, parent: Run, storage: Storage, writers: Sequence[str | None]) -> bool:
    """Whether MLflow holds what another home wrote, or what this one did after its backup was made."""
    if parent.data.tags.get(layout.WRITER) not in writers:
        return True
    there = [record["number"] for _, record in trial_runs(client, parent) if record["state"] != "running"]
    return not {f"ended/{number}.json" for number in there} <= set(storage.names("ended"))


def original_remains(name: str, manifest: Mapping[str, Any]) -> bool:
    """Whether the home was copied here, rather than moved."""
    if manifest.get("home") == str(home()):
        return False
    ours = study_url(name, None)
    for place in former_homes():
        study = place / "searches" / name / "study.db"
        try:
            is_other = not study.samefile(str(ours.database))
        except OSError:
            continue
        if is_other and id_in_study(name, ours.set(database=str(study))) == manifest["id"]:
            return True
    return False


def copy_search(
    client: MlflowClient, parent: Run, name: str, trials: Sequence[Trial], storage: Storage
) -> str:
    """Copy what this home knows of it, and give the copy's id. It has no name until its driver sends that."""
    old, new = parent.data.tags[layout.KEY], uuid.uuid4().hex
    logger.warning(
        "%s@%s belongs to another copy of this home, or has gone on since this copy was made. This one goes "
        "on from its own %d trials, as %s@%s.",
        *(name, old[:SHOWN_ID], len(trials), name, new[:SHOWN_ID]),
    )
    try:
        _copy_runs(client, parent, new, trials)
    except Exception as error:  # each kind of artifact store raises its own
        raise TrackingError(f"MLflow did not copy the search: {first_line(error)}") from error
    # Two homes may share a storage, which then holds the other's later trials too.
    copy, known = replace(storage, folder=f"{name}/{new}"), {"-1", *(str(trial.number) for trial in trials)}
    for folder, part in (("outputs", 0), ("models", 0), ("ended", 0), ("journal", 1)):
        for file in storage.names(folder):
            run = file.rpartition("/")[2].split(".")[part : part + 1]
            if known.intersection(run) and (content := storage.read(file)) is not None:
                copy.write(file, content)
    if pictures_folder(name, old).is_dir():
        copy_folder(pictures_folder(name, old), pictures_folder(name, new))
    return new


def _copy_runs(client: MlflowClient, parent: Run, search_id: str, trials: Sequence[Trial]) -> None:
    experiment, ours = parent.info.experiment_id, {x.number: (x.method, x.params, x.seed) for x in trials}
    tags = {layout.KEY: search_id, layout.VERSION: str(layout.LAYOUT_VERSION)}
    tags |= {key: x for key, x in parent.data.tags.items() if key.startswith((layout.DECIDED, layout.ROUND))}
    new_parent, files = (
        client.create_run(experiment, None, tags, parent.info.run_name),
        Artifacts(client, parent),
    )
    kept = [name for name in files.names() if name in (BACKBONE, layout.DECISIONS)]
    kept += files.names(layout.LABELS)
    Artifacts(client, new_parent).write({name: files.read(name) for name in kept})
    for run, record in trial_runs(client, parent):
        if ours.get(record["number"]) != (record["method"], record["params"], record["seed"]):
            continue
        sources = [*run.data.tags.get(layout.COPIED_FROM, "").split(), parent.data.tags[layout.KEY]]
        tags = {layout.KEY: f"{search_id}/{record['number']}", layout.PARENT: new_parent.info.run_id}
        tags[layout.COPIED_FROM] = " ".join(sources)
        copy = client.create_run(experiment, run.info.start_time, run.data.tags | tags, run.info.run_name)
        files = Artifacts(client, run)
        names = {*files.names(), *files.names(layout.MODEL)} - {layout.MODEL, layout.PROMOTED}
        Artifacts(client, copy).write({name: files.read(name) for name in names})
        points = (x for name in run.data.metrics for x in client.get_metric_history(run.info.run_id, name))
        metrics = [Metric(x.key, x.value, x.timestamp, x.step) for x in points]
        params = [Param(*each) for each in run.data.params.items()]
        client.log_batch(copy.info.run_id, metrics, params, synchronous=True)
        if run.info.status != "RUNNING":
            client.set_terminated(copy.info.run_id, run.info.status, run.info.end_time)
