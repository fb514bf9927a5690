"""`search`: wires the spec, the data, Ray, the study and the record together."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from shiftune.audit import Audit
from shiftune.home import data_cache, search_folder
from shiftune.observer import AuditingObserver
from shiftune.progress import Progress
from shiftune.records import Best, Selection, TrialRecord
from shiftune.reporting.page import render
from shiftune.results import best
from shiftune.searching import cluster, folder
from shiftune.searching.coordinator import Coordinator
from shiftune.searching.features import with_features
from shiftune.searching.plan import Plan, make_plan
from shiftune.searching.reverse import reverse_accuracies
from shiftune.searching.study import Study
from shiftune.searching.surveying import with_survey
from shiftune.searching.tune_loop import run_trials
from shiftune.selection.outputs import OutputShelf
from shiftune.selection.verdict import decide
from shiftune.spec import load_spec
from shiftune.tracking import store as mlflow_store
from shiftune.tracking.journal import Journal
from shiftune.tracking.layout import LEAST_CERTAIN
from shiftune.tracking.reader import StoredSearch
from shiftune.tracking.recorder import Recorder
from shiftune.tracking.sender import Sender
from shiftune_models.assembly import completed
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import ShiftuneError
from shiftune_models.files import PathLike, check_writable

logger = logging.getLogger(__name__)


def search(
    spec: PathLike | Mapping[str, Any],
    *,
    trials: int | None = None,
    show_progress: bool = True,
    report: bool = True,
) -> Best:
    """Run a search from a spec file or mapping, and return its winner. Run again, it continues.

    `report` stores the HTML report on the search's MLflow run.
    """
    loaded = load_spec(spec, trials)
    place, arrays = search_folder(loaded.name), ArrayStore(data_cache())
    check_writable(place)
    plan, target_ids = make_plan(loaded, arrays)
    audit = Audit.prepare(loaded.data.audit, plan, arrays) if loaded.data.audit else None
    uri, experiment = (
        loaded.tracking.uri or mlflow_store.default_uri(),
        loaded.tracking.experiment or loaded.name,
    )
    hashes = plan.template.data.hashes | ({"audit": audit.content_hash()} if audit else {})
    identity = plan.identity() | {
        "the content of the audit": hashes.get("audit"),
        "tracking.uri": mlflow_store.without_password(uri),
        "tracking.experiment": experiment,
    }

    with ExitStack() as stack:
        stack.enter_context(folder.locked(place))
        search_id = folder.earlier_id(place, identity)
        client = mlflow_store.open_client(uri)
        stack.enter_context(cluster.connected())
        slots = cluster.find_slots(loaded.resources, loaded.search.concurrency, cluster.live_nodes())
        experiment_id = mlflow_store.open_experiment(client, uri, experiment)
        search_id = search_id or folder.new_id(place, identity)
        if loaded.tracking.uri:
            mlflow_store.remember_uri(loaded.name, uri)

        study = Study(place / "study.db", plan.space, loaded.search.seed, loaded.search.sampler)
        stack.enter_context(closing(study))
        journal = stack.enter_context(closing(Journal(place / "journal.db")))
        recorder = Recorder(journal, plan.describe_data(target_ids))
        recorder.open_search(loaded, plan.template, plan.space.describe(), hashes)
        earlier, orphans = study.recover()
        if plan.template.model.frozen and (weights := plan.materials.backbone_weights) and not earlier:
            recorder.keep_backbone(arrays.open(weights).tobytes())
        stack.enter_context(Sender(journal, client, experiment_id, search_id))
        for orphan in orphans:
            recorder.end_trial(TrialRecord.of(orphan, None), None)

        progress = Progress(
            loaded.name, plan.template.train.steps, slots.count, plan.space.searched(), show_progress
        )
        observer = AuditingObserver(recorder, progress, audit)
        coordinator = Coordinator(plan, study, earlier, OutputShelf(place / "outputs"), observer)
        status = "KILLED"
        try:
            workload = plan.workload(audit.inputs if audit else None)
            if plan.template.model.frozen:
                workload = with_features(workload, plan.template, arrays, slots, progress.note)
            workload, reverse = with_survey(workload, plan, arrays, slots), None
            try:
                if any(coordinator.remaining()):
                    with progress.running(*coordinator.remaining()):
                        run_trials(coordinator, workload, arrays, slots)
                reverse = partial(reverse_accuracies, plan, coordinator.shelf, workload, arrays, slots)
            finally:  # an interrupted search picks from the trials that have ended
                pool = plan.pool(coordinator.trials, coordinator.shelf, workload.survey, reverse)
                _record_selection(decide(pool, plan.validator), plan, coordinator, recorder, arrays)
            status = "FINISHED" if pool.trials else "FAILED"
        finally:
            recorder.close_search(status)
    result = best(loaded.name, tracking_uri=uri)
    if report:
        _keep_report(loaded.name, uri)
    return result


def _record_selection(
    selection: Selection, plan: Plan, coordinator: Coordinator, recorder: Recorder, arrays: ArrayStore
) -> None:
    trials, shelf = {trial.number: trial for trial in coordinator.trials}, coordinator.shelf
    recorder.select(selection)
    for role, number in (("winner", selection.winner), ("baseline", selection.baseline)):
        if number is not None:
            recorder.summarise(role, trials[number], completed(plan.config(trials[number])))
    target = plan.materials.domains.target
    if selection.winner is not None and target and len(plan.template.model.input_shape) == 3:
        images = arrays.open(target.digest)
        recorder.keep_thumbnails(
            {row: images[row] for row in shelf[selection.winner].least_certain(LEAST_CERTAIN)}
        )


def _keep_report(name: str, uri: str) -> None:
    stored = StoredSearch(name, uri)
    try:
        stored.keep_report(render(stored))
    except ShiftuneError as error:
        logger.warning("The report was not stored: %s `shiftune report %s` writes it.", error, name)
