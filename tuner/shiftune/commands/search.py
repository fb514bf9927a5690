"""`search`: wires the spec, the data, an executor and the records together."""

import logging
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shiftune.commands.labelling import LabelTrainer
from shiftune.commands.results import best_of, can_train, leaders
from shiftune.engine.coordinator import Coordinator
from shiftune.engine.executor import Executor
from shiftune.engine.identity import Submission, identity_of
from shiftune.engine.plan import Plan, make_plan
from shiftune.engine.refitting import with_labels_held_back
from shiftune.engine.search import Ending, Search, describe_data
from shiftune.ray_backend.executor import OnRay
from shiftune.records import Best
from shiftune.reporting.overlays import Comparison
from shiftune.reporting.progress import Progress
from shiftune.specs.space import Candidate
from shiftune.specs.spec import Spec, load_spec
from shiftune.state import locations
from shiftune.state.locking import Busy, SearchLock, study_url
from shiftune.system.cache import using_cache
from shiftune.system.console import if_slow, note
from shiftune.system.failures import RETRY_SECONDS, doing, is_full_disk, with_retries
from shiftune.system.home import data_cache, search_folder
from shiftune.system.signals import handling
from shiftune.system.urls import first_line
from shiftune.tracking import mlflow_store
from shiftune.tracking.audit import Audit, AuditingObserver
from shiftune.tracking.layout import LEAST_CERTAIN
from shiftune.tracking.mlflow_store import TrackingError
from shiftune.tracking.presentation import present
from shiftune.tracking.reader import StoredSearch
from shiftune.tracking.recorder import Recorder
from shiftune.tracking.search_records import driving, kept_by, open_records
from shiftune_models.arrays import Array
from shiftune_models.data.domains import Unlabelled
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.functions.inspection import given_labels
from shiftune_models.functions.learner import store_handles
from shiftune_models.inputs import kind_of
from shiftune_models.inputs.opening import open_samples
from shiftune_models.io.files import PathLike, check_writable
from shiftune_models.tasks.parts import Numbering
from shiftune_models.training.resolution import resolve
from shiftune_models.validation.scoring import scored_rows

logger = logging.getLogger(__name__)

# Setting this also moves the searches that other commands start, such as `adapt`.
EXECUTOR = ContextVar[type[Executor]]("executor", default=OnRay)


@dataclass(frozen=True)
class Options:
    """These say how a search is run, as opposed to what it is."""

    uri: str  # of MLflow, as this machine reaches it
    show_progress: bool = True
    report: bool = True
    uploads: Mapping[str, str] = field(default_factory=dict)  # where some of the spec's inputs are here
    retry_seconds: float = RETRY_SECONDS  # with MLflow, once the trials are done
    submission: Submission | None = None
    on_checked: Callable[[str], None] = lambda search_id: None


def search(
    spec: PathLike | Mapping[str, Any],
    *,
    trials: int | None = None,
    show_progress: bool = True,
    report: bool = True,
) -> Best:
    """Run a search from a spec file or mapping, and return its winner. Run again, it continues.

    `trials` replaces the spec's number. `report` stores the HTML report on the search's MLflow run.

    >>> best = search({"name": "pumps", "data": {"source": "old.csv", "target": "new.csv"}}, trials=4)
    >>> best.verdict in ("helped", "unsure", "no_gain")
    True
    """
    loaded = load_spec(spec, trials)
    uri = loaded.tracking.uri or mlflow_store.default_uri()
    options = Options(uri, show_progress, report, on_checked=lambda _: locations.forget(loaded.name, "job"))
    return run(loaded, options)


def run(spec: Spec, options: Options) -> Best:
    with _explaining_full_disk(), ExitStack() as stack:
        _drive(spec, options, stack)

    def read() -> tuple[StoredSearch, Best]:
        stored = StoredSearch(spec.name, options.uri)
        with stored.changing():
            _use_labels(stored, spec, options.uploads)
        return stored, best_of(stored)

    with _explaining_full_disk(), doing("reading the search's result"):
        stored, result = with_retries(read, (TrackingError,), "MLflow")
    try:
        with stored.changing():
            if stored.has_labels:
                stored.store_labels()
            present(stored)
            if options.report:
                from shiftune.commands.report import render  # slow to import

                stored.keep_report(render(stored, with_samples=stored.is_local or spec.tracking.send_samples))
    except (ShiftuneError, OSError) as error:
        logger.warning("The report was not stored: %s `shiftune report %s` writes it.", error, spec.name)
    return result


def _use_labels(search: StoredSearch, spec: Spec, uploads: Mapping[str, str]) -> None:
    """Train the winner on the labels that no trial has seen: those held back, and any given earlier."""
    labels = search.label_rounds.labels
    if search.own_selection.winner is None or not (search.lacks_refit(labels) and can_train(search)):
        return
    trainer = LabelTrainer(search, "Run the search again to retry.", spec.moved(uploads), uploads)
    with trainer.opened():
        trainer.train(labels)


@contextmanager
def _explaining_full_disk() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_full_disk(error):
            raise
        raise ShiftuneError(
            "A disk is full. Free some space, and run the same command again: the trials that have ended "
            f"are kept. ({first_line(error)})"
        ) from error


def _drive(spec: Spec, options: Options, stack: ExitStack) -> None:
    # The quick checks come before the data is prepared.
    check_writable(search_folder(spec.name))
    store = ArrayStore(data_cache())
    lock = SearchLock(spec.name, study_url(spec.name, spec.study))
    if mlflow_store.is_server(options.uri):
        mlflow_store.open_client(options.uri)
    here = spec.moved(options.uploads)
    executor = EXECUTOR.get()(here, store, stack)
    if options.show_progress:
        executor.note = note
    stack.enter_context(driving(lock))
    stack.enter_context(using_cache(spec.name, store.used))

    kept = kept_by(lock)
    reading = f"trying {spec.function}" if spec.function else "reading the data, and fetching any backbones"
    with doing(reading), if_slow(lambda: executor.note(f"{spec.name}: {reading}.")):
        plan, target_ids = make_plan(here, store, kept, executor.machine, executor.encode)
    hashes, plan = plan.template.data.hashes, with_labels_held_back(plan)
    # An upload is gone when its job ends, so configs name what it was a copy of.
    plan = replace(plan, template=plan.template.moved({new: old for old, new in options.uploads.items()}))
    audit = _audit(here.data.audit, plan, store) if here.data.audit else None
    warm_starts = _warm_starts(plan, options.uri)
    executor = executor.suited_to(plan)
    concurrency = executor.start(plan.spec.search.concurrency)
    stack.enter_context(handling(signal.default_int_handler, signal.SIGTERM))  # in place of Ray's

    hashes = hashes | ({"audit": audit.content_hash()} if audit else {})
    identity, data = identity_of(plan, hashes), describe_data(plan, target_ids, store.open)
    opening = open_records(
        plan, lock, options.uri, identity, data, options.retry_seconds, options.submission, target_ids
    )
    records = stack.enter_context(opening)
    recorder = records.recorder
    job_id = options.submission.job_id if options.submission else None
    counted = spec.searching(
        **{key: getattr(plan.spec.search, key) for key in ("trials", *plan.task.defaults.budget.counts)}
    )
    recorder.open_search(counted, plan.template, plan.space.describe(), hashes, job_id)
    if plan.template.model.has_encoder and plan.prepared.backbone_weights and not records.trials:
        recorder.keep_backbone(store.open(plan.prepared.backbone_weights).tobytes())
    options.on_checked(records.id)

    steps = plan.template.train.steps
    progress = Progress(spec.name, steps, concurrency, plan.space.searched(), options.show_progress)
    executor.note = progress.note
    observer = AuditingObserver(recorder, progress, audit)
    coordinator = Coordinator(plan, records.storage, observer, records.study, records.trials, warm_starts)
    try:
        winner = _search(coordinator, executor, observer)
    except Busy:
        raise  # Another driver has taken over, and the records are its own.
    except BaseException as error:
        with suppress(ShiftuneError):  # What cannot be recorded now is settled when the search goes on.
            coordinator.interrupt()
        with suppress(ShiftuneError):
            recorder.close_search("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
        raise
    recorder.close_search("FAILED" if winner is None else "FINISHED")


def _audit(place: str | list[str], plan: Plan, store: ArrayStore) -> Audit:
    if plan.inspection is None:
        return Audit.prepare(place, plan, store)
    target = plan.inspection.target
    feed = target.like(place, "audit")
    # An audit is often of the target itself, which a trial then predicts only once.
    digest = store_handles(target if feed.has_inputs_of(target) else feed, np.arange(len(feed)), store)
    return Audit(Unlabelled(digest), given_labels(feed, plan.task), plan.task)


def _warm_starts(plan: Plan, uri: str) -> list[Candidate]:
    """Return the best configs of the search to start from, brought within this one's ranges."""
    other, methods = plan.spec.search.start_from, plan.space.methods
    if not other:
        return []
    if other == plan.spec.name:
        raise InputError("search.start_from names this search. To continue it, leave that key out.")
    try:
        best = leaders(other, uri, methods)
    except InputError:
        if plan.kept.backbones:  # It has had its start, and the other search may have been deleted since.
            return []
        raise
    found = [plan.space.nearest(Candidate(each.method, each.params)) for each in best]
    if not any(found):
        raise InputError(f"search.start_from: {other} has no finished trial of {', '.join(methods)}.")
    return [candidate for candidate in found if candidate]


def _search(coordinator: Coordinator, executor: Executor, observer: AuditingObserver) -> int | None:
    """Run it to its end, record that, and return the winner's number."""
    recorder, store = observer.recorder, executor.store
    search = Search(coordinator, executor, observer.audit.inputs if observer.audit else None)
    asked = coordinator.plan.spec.search
    duration = asked.time_budget if asked.is_open_ended else None
    try:
        if any(coordinator.remaining()):
            with observer.progress.running(*coordinator.remaining(), coordinator.plan.mixes, duration):
                search.run_trials()
    except KeyboardInterrupt:
        with suppress(ShiftuneError):
            coordinator.interrupt()
        _record_ending(search.finish(is_interrupted=True), coordinator, recorder, store)
        raise
    ending = search.finish()
    left = sum(coordinator.remaining())
    if left:
        more = f"another {duration}" if duration else f"the other {left} runs"
        observer.progress.note(f"The time_budget is spent. Run again for {more}.")
    _record_ending(ending, coordinator, recorder, store)
    winner = ending.selection.winner
    if winner is None:
        return None
    _record_predictions(winner, search, coordinator, recorder)
    return winner


def _record_predictions(winner: int, search: Search, coordinator: Coordinator, recorder: Recorder) -> None:
    """Record the winner's predictions of the whole target, and in the task's own form if it has one."""
    writer, data = coordinator.plan.task.outputs.writer, coordinator.plan.template.data
    outputs = None
    is_sampled = len(recorder.data.target_ids) < len(recorder.target_ids)
    is_lacking = (writer and is_sampled) or not recorder.is_predicted_whole(winner)
    if is_lacking and winner in coordinator.outputs.with_models():
        config = resolve(coordinator.config(coordinator.trials[winner]))
        try:
            outputs = search.predict_target(config, winner)
            recorder.keep_predictions(winner, config, outputs)
        except ShiftuneError as error:
            logger.warning("The winner's predictions in MLflow cover only a sample of the target. %s", error)
    if writer:
        numbering = Numbering()
        with suppress(InputError):  # A function may hold its target itself.
            numbering = open_samples(data.target, "target", data).numbering() if data.target else numbering
        outputs = coordinator.outputs[winner].calibrated if outputs is None else outputs
        recorder.keep_written(winner, writer, outputs, numbering)


@doing("recording the winner")
def _record_ending(ending: Ending, coordinator: Coordinator, recorder: Recorder, store: ArrayStore) -> None:
    plan, selection = coordinator.plan, ending.selection
    recorder.select(selection)
    for role, number in (("winner", selection.winner), ("baseline", selection.baseline)):
        if number is not None:
            trial = coordinator.trials[number]
            config = coordinator.config(trial)
            recorder.summarise(role, trial, config if config.function else resolve(config))
    picture_of = _target_pictures(plan, store)
    if selection.winner is not None and picture_of:
        compared = Comparison.of(plan.task, selection, lambda number: coordinator.outputs[number].calibrated)
        rows = coordinator.outputs[selection.winner].least_certain(LEAST_CERTAIN)
        recorder.keep_pictures(picture_of, rows, compared)
    recorder.keep_profile(ending.profiles, ending.changes)
    if ending.learnt:
        recorder.keep_learnt(ending.learnt)


def _target_pictures(plan: Plan, store: ArrayStore) -> Callable[[int], Array] | None:
    """Return what gives a picture for a row of the scoring sample, if the samples have pictures."""
    as_image = plan.inspection.as_image if plan.inspection else kind_of(plan.template.model).thumbnail
    target = plan.prepared.domains.target
    if not (target and as_image):
        return None
    samples, scored = store.open(target.digest), scored_rows(plan.template, plan.prepared.domains, store.open)
    return lambda row: as_image(samples[scored[row]])
