"""Storing a trial that has trained on labels. Like a round of labels, it may come from any home.

Its run counts once it has a record, which is the last thing written. A write that is cut off leaves no trial.
"""

import itertools
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from mlflow.entities import Run

from shiftune.engine.refitting import Refitted
from shiftune.records import TrialRecord
from shiftune.state.storage import Storage
from shiftune.tracking import layout
from shiftune.tracking.audit import Audit
from shiftune.tracking.journal import Journal, Write
from shiftune.tracking.mlflow_store import failing_as
from shiftune.tracking.reader import StoredSearch
from shiftune.tracking.recorder import Recorder
from shiftune.tracking.removal import remove_run
from shiftune.tracking.runs import child_runs, runs_with_key
from shiftune.tracking.sender import write_run
from shiftune_models.configuration.config import Origin
from shiftune_models.inference.model_folder import LEARNT


def store_refit(
    search: StoredSearch,
    made: Refitted,
    tags: dict[str, str],
    target_ids: Sequence[str],
    audit: Audit | None,
    places: Mapping[str, str],
) -> None:
    """Give it a number and a run. Its config gets other `places` for the inputs that are only copies."""
    outcome, first = made.outcome, made.trial.number
    with failing_as("MLflow did not store the trial: "), tempfile.TemporaryDirectory() as scratch:
        number, run = _claim_number(search, first, made.trial.method)
        try:
            trial = replace(made.trial, number=number)
            config = replace(outcome.config.moved(places), origin=Origin(search.name, number))
            outputs = {number if n == first else n: x for n, x in made.predicted.outputs.items()}
            predicted = replace(made.predicted, outputs=outputs).to_bytes(search.data.task)

            journal = Journal(Storage(scratch, "refit"))
            recorder = Recorder(journal, search.data, search.id, target_ids)
            recorder.start_trial(TrialRecord.of(trial), config)
            recorder.report(TrialRecord.of(trial), made.update)
            recorder.end_trial(
                trial,
                replace(outcome, config=config),
                *(audit.of(outcome, recorder.data.metric) if audit else ()),
            )
            journal.add(Write(number, tags=tags), {layout.BY_ID: predicted, LEARNT: made.learnt.to_bytes()})
            search.client.set_terminated(run.info.run_id)
            write_run(search.client, run, journal.waiting(number))
        except BaseException:
            with suppress(Exception):
                remove_run(search, run)
            raise


def _claim_number(search: StoredSearch, least: int, method: str) -> tuple[int, Run]:
    """Return an empty run whose number is its own. A server has no locks, so whoever meets a twin yields."""
    client, experiment = search.client, search.experiment_id

    def holders(key: str) -> list[Run]:
        runs = runs_with_key(client, experiment, key)
        return [run for run in runs if run.info.lifecycle_stage == "active" or layout.RECORD in run.data.tags]

    for run in child_runs(client, search.parent) if search.is_local else ():
        if layout.RECORD not in run.data.tags:  # This command has the lock, so its writer was killed.
            remove_run(search, run)
    numbers = itertools.count(max([least, *(record.number + 1 for record in search.trials())]))
    while True:
        number = next(numbers)
        key = f"{search.id}/{number}"
        if holders(key):
            continue
        tags = {layout.KEY: key, layout.VERSION: str(layout.LAYOUT_VERSION)}
        tags[layout.PARENT] = search.parent.info.run_id
        run = client.create_run(experiment, None, tags, f"{number}-{method}")
        if len(holders(key)) == 1:
            return number, run
        client.delete_run(run.info.run_id)
