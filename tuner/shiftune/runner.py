"""`search`: wires the spec, the data, Ray, the study and the record together."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from shiftune.audit import Audit
from shiftune.home import data_cache, search_folder
from shiftune.progress import Progress
from shiftune.records import Best, Trial, TrialRecord
from shiftune.results import best
from shiftune.searching import cluster, folder
from shiftune.searching.coordinator import Coordinator
from shiftune.searching.features import with_features
from shiftune.searching.messages import Outcome, Update
from shiftune.searching.plan import make_plan
from shiftune.searching.study import Study
from shiftune.searching.tune_loop import run_trials
from shiftune.selection.standing import Selection, select
from shiftune.spec import load_spec
from shiftune.tracking import store as mlflow_store
from shiftune.tracking.journal import Journal
from shiftune.tracking.recorder import Recorder
from shiftune.tracking.sender import Sender
from shiftune_models.config import Config
from shiftune_models.data.store import ArrayStore
from shiftune_models.files import PathLike, check_writable

logger = logging.getLogger(__name__)


@dataclass
class _Reporter:
    """Adds audit accuracy to what the coordinator tells it, on the way out to MLflow and the screen."""

    recorder: Recorder
    progress: Progress
    audit: Audit | None
    warned_of_cpu: bool = False

    def started(self, trial: Trial, config: Config) -> None:
        record = TrialRecord.of(trial, None)
        self.recorder.start_trial(record, config)
        self.progress.show(record)

    def reported(self, trial: Trial, update: Update) -> None:
        if update.placement.get("gpu_ids") and update.placement["device"] == "cpu" and not self.warned_of_cpu:
            logger.warning(
                "Ray gave trial %d a GPU that torch cannot use, so it runs on the CPU.", trial.number
            )
            self.warned_of_cpu = True
        record = TrialRecord.of(trial, None)
        self.recorder.report(record, update)
        self.progress.show(record)

    def ended(self, trial: Trial, outcome: Outcome | None, selection: Selection) -> None:
        accuracy = None
        if self.audit and outcome and outcome.audit_predictions is not None:
            accuracy = self.audit.accuracy(outcome.audit_predictions)
        record = TrialRecord.of(trial, accuracy)
        self.recorder.end_trial(record, outcome)
        self.recorder.select(selection, record, outcome)
        self.progress.show(record)


def search(
    spec: PathLike | Mapping[str, Any], *, trials: int | None = None, show_progress: bool = True
) -> Best:
    """Run a search from a spec file or mapping, and return its winner. Run again, it continues."""
    loaded = load_spec(spec, trials)
    place, arrays = search_folder(loaded.name), ArrayStore(data_cache())
    check_writable(place)
    plan, target_ids = make_plan(loaded, arrays)
    audit = Audit.prepare(loaded.data.audit, plan, arrays) if loaded.data.audit else None
    uri, experiment = (
        loaded.tracking.uri or mlflow_store.default_uri(),
        loaded.tracking.experiment or loaded.name,
    )
    identity = plan.identity() | {
        "tracking.uri": mlflow_store.without_password(uri),
        "tracking.experiment": experiment,
    }
    hashes = plan.template.data.hashes | ({"audit": audit.content_hash()} if audit else {})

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

        study = stack.enter_context(closing(Study(place / "study.db", plan.space, loaded.search.seed)))
        journal = stack.enter_context(closing(Journal(place / "journal.db")))
        recorder = Recorder(journal, plan.materials.domains.labelled.classes, target_ids)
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
        coordinator = Coordinator(plan, study, earlier, _Reporter(recorder, progress, audit))
        status = "KILLED"
        try:
            if any(coordinator.remaining()):
                workload = plan.workload(audit.inputs if audit else None)
                if plan.template.model.frozen:
                    workload = with_features(workload, plan.template, arrays, slots, progress.note)
                with progress.running(*coordinator.remaining()):
                    run_trials(coordinator, workload, arrays, slots)
            status = "FAILED" if select(coordinator.trials).winner is None else "FINISHED"
        finally:
            recorder.select(select(coordinator.trials))
            recorder.close_search(status)
    return best(loaded.name, tracking_uri=uri)
