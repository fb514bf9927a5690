"""`search`: wires the spec, the data, Ray and the records together."""

import logging
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from shiftune.commands.results import best_of, leaders
from shiftune.engine.backbones import Machine
from shiftune.engine.coordinator import Coordinator
from shiftune.engine.ensembling import add_ensemble
from shiftune.engine.identity import Submission, identity_of
from shiftune.engine.messages import Workload
from shiftune.engine.outcomes import predict_target
from shiftune.engine.plan import Plan, prepare_options
from shiftune.engine.summaries import described, profiled
from shiftune.engine.trial_queue import uses_gpu
from shiftune.engine.workload import prepare_workload, with_best_backbones
from shiftune.ray_backend import cluster
from shiftune.ray_backend.capacity import Slots
from shiftune.ray_backend.features import encoding_on_ray, predict_on_gpu
from shiftune.ray_backend.local_head import head_in_advance
from shiftune.ray_backend.pool import WorkerPool
from shiftune.ray_backend.reverse_validation import reverse_accuracies
from shiftune.ray_backend.tune_loop import run_trials
from shiftune.records import Best, Selection
from shiftune.reporting.progress import Progress
from shiftune.selection.outputs import OutputStore
from shiftune.selection.pool import ReverseAccuracies
from shiftune.selection.verdict import give_verdict
from shiftune.specs.space import Candidate
from shiftune.specs.spec import Spec, load_spec
from shiftune.state import locations
from shiftune.state.earlier import earlier_search
from shiftune.state.locking import Busy, SearchLock, study_url
from shiftune.system.cache import using_cache
from shiftune.system.collector import collect_as_before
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
from shiftune.tracking.search_records import SearchRecords, driving, open_records, scored_as_before
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.inference.learnt import Learnt
from shiftune_models.inputs import kind_of, trained_kind
from shiftune_models.io.files import PathLike, check_writable
from shiftune_models.nets.devices import choose_device
from shiftune_models.training.resolution import resolve
from shiftune_models.validation.scoring import scored_rows

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """How a search is run, as opposed to what it is."""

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
    collect_as_before()  # a command or a job has put that off for its imports
    with _explaining_full_disk():
        _drive(spec, options)

    def read() -> tuple[StoredSearch, Best]:
        stored = StoredSearch(spec.name, options.uri)
        return stored, best_of(stored)

    with doing("reading the search's result"):
        stored, result = with_retries(read, (TrackingError,), "MLflow")
    try:
        with stored.changing():
            if stored.decisions.labels:
                stored.keep_decisions()
            present(stored)
            if options.report:
                from shiftune.commands.report import render  # slow to import

                stored.keep_report(render(stored, with_samples=stored.is_local or spec.tracking.send_samples))
    except (ShiftuneError, OSError) as error:
        logger.warning("The report was not stored: %s `shiftune report %s` writes it.", error, spec.name)
    return result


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


def _drive(spec: Spec, options: Options) -> None:
    """The quick checks come before the data is prepared."""
    check_writable(search_folder(spec.name))
    arrays, lock = ArrayStore(data_cache()), SearchLock(spec.name, study_url(spec.name, spec.study))
    machine = None
    with ExitStack() as stack:
        if mlflow_store.is_server(options.uri):
            mlflow_store.open_client(options.uri)
        if cluster.address_to_join():
            stack.enter_context(cluster.connected())
            slots = cluster.slots_for(spec)
            machine = Machine(slots.count * slots.cpus, slots.gpus > 0)
        stack.enter_context(driving(lock))
        stack.enter_context(using_cache(spec.name, arrays.used))
        stack.enter_context(head_in_advance())  # it starts while the data is prepared

        here = spec.moved(options.uploads)
        earlier, say = earlier_search(lock), note if options.show_progress else lambda text: None
        reading = "reading the data, and fetching any backbones"
        with doing(reading), if_slow(lambda: say(f"{spec.name}: {reading}.")):
            backbones = prepare_options(here, arrays, earlier, machine)

        @cache
        def connected() -> Slots:
            stack.enter_context(cluster.connected())
            stack.callback(pool.close)
            return cluster.slots_for(spec)

        pool = WorkerPool(connected)
        encoding = encoding_on_ray(arrays, pool, say)
        with doing("preparing the data"):
            plan, target_ids = with_best_backbones(here, backbones, arrays, earlier, encoding)
        # An upload is gone when its job ends, so configs name what it was a copy of.
        plan = replace(plan, template=plan.template.moved({new: old for old, new in options.uploads.items()}))
        audit = Audit.prepare(here.data.audit, plan, arrays) if here.data.audit else None
        warm_starts = _warm_starts(plan, options.uri, is_continued=bool(earlier.backbones))
        slots = connected()
        stack.enter_context(handling(signal.default_int_handler, signal.SIGTERM))  # in place of Ray's

        hashes = plan.template.data.hashes | ({"audit": audit.content_hash()} if audit else {})
        identity = identity_of(plan) | {"the content of the audit": hashes.get("audit")}
        plan = scored_as_before(plan, lock)
        data = described(plan, target_ids, arrays.open)
        opening = open_records(
            plan, lock, options.uri, identity, data, options.retry_seconds, options.submission, target_ids
        )
        records = stack.enter_context(opening)
        job_id = options.submission.job_id if options.submission else None
        records.recorder.open_search(spec, plan.template, plan.space.describe(), hashes, job_id)
        if (
            plan.template.model.has_encoder
            and (weights := plan.prepared.backbone_weights)
            and not records.trials
        ):
            records.recorder.keep_backbone(arrays.open(weights).tobytes())
        if lack := slots.lack(cluster.live_nodes()):
            logger.warning("%s", lack)
        options.on_checked(records.id)

        steps, searched = plan.template.train.steps, plan.space.searched()
        progress = Progress(spec.name, steps, slots.count, searched, options.show_progress)
        observer = AuditingObserver(records.recorder, progress, audit)
        outputs = OutputStore(records.storage, data.task)
        coordinator = Coordinator(plan, records.study, records.trials, outputs, observer, warm_starts)
        try:
            found_one = _try_and_select(coordinator, observer, records, arrays, pool)
        except Busy:
            raise  # another driver has taken over, and the records are its own
        except BaseException as error:
            with suppress(ShiftuneError):  # what cannot be recorded now is settled when the search goes on
                coordinator.interrupt()
            with suppress(ShiftuneError):
                records.recorder.close_search("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
            raise
        records.recorder.close_search("FINISHED" if found_one else "FAILED")


def _warm_starts(plan: Plan, uri: str, is_continued: bool) -> list[Candidate]:
    """The best configs of the search to start from, brought within this one's ranges."""
    if not (other := plan.spec.search.start_from):
        return []
    if other == plan.spec.name:
        raise InputError("search.start_from names this search. To continue it, leave that key out.")
    try:
        best = leaders(other, uri, plan.space.methods)
    except InputError:
        if is_continued:  # it has had its start, and the other search may have been deleted since
            return []
        raise
    found = [plan.space.nearest(Candidate(each.method, each.params)) for each in best]
    if not any(found):
        raise InputError(
            f"search.start_from: {other} has no finished trial of {', '.join(plan.space.methods)}."
        )
    return [candidate for candidate in found if candidate]


def _try_and_select(
    coordinator: Coordinator,
    observer: AuditingObserver,
    records: SearchRecords,
    arrays: ArrayStore,
    pool: WorkerPool,
) -> bool:
    """Whether any trial is usable."""
    plan, progress = coordinator.plan, observer.progress
    encoding = encoding_on_ray(arrays, pool, progress.note)
    with doing("computing what the trials share"):
        workload = prepare_workload(plan, observer.audit.inputs if observer.audit else None, arrays, encoding)
    pool.close()  # the trials need its cores and GPUs
    cluster.send_by_value(workload.packages)

    @doing("choosing and recording the winner")
    def select(reverse: ReverseAccuracies | None) -> int | None:
        selection = give_verdict(coordinator.pool(workload.survey, reverse), plan.validator)
        _record_selection(selection, plan, coordinator, records.recorder, arrays)
        records.recorder.keep_profile(*profiled(plan, workload, arrays.open))
        records.recorder.keep_learnt(Learnt.of_domains(plan.template, plan.prepared.domains, arrays.open))
        return selection.winner

    try:
        if any(coordinator.remaining()):
            with doing("running the trials"), progress.running(*coordinator.remaining(), plan.mixes):
                _note_spare_cores(coordinator, pool.slots(), progress)
                run_trials(coordinator, workload, arrays, records.storage, pool.slots())
    except KeyboardInterrupt:
        with suppress(ShiftuneError):
            coordinator.interrupt()
        select(None)  # from the trials that have ended
        raise
    if plan.mixes:
        with doing("building the ensemble"):
            add_ensemble(coordinator, workload, arrays.open)
    if any(coordinator.remaining()):
        left = sum(coordinator.remaining())
        progress.note(f"The time_budget is spent. Run again for the other {left} runs.")
    if (winner := select(partial(reverse_accuracies, coordinator, workload, arrays, pool))) is None:
        return False
    if not records.recorder.is_predicted_whole(winner) and winner in coordinator.outputs.with_models():
        try:
            _predict_whole(coordinator, winner, workload, records.recorder, arrays, pool)
        except ShiftuneError as error:
            logger.warning("The winner's predictions in MLflow cover only a sample of the target. %s", error)
    return True


def _note_spare_cores(coordinator: Coordinator, slots: Slots, progress: Progress) -> None:
    space = coordinator.plan.space
    if slots.gpus and (space.simple or not all(map(uses_gpu, space.methods))):
        spare = slots.spare(cluster.live_nodes(), slots.count)
        if spare:
            progress.note(f"Up to {spare} more that use no GPU run beside them, on CPU cores.")


@doing("predicting the whole target")
def _predict_whole(
    coordinator: Coordinator,
    number: int,
    workload: Workload,
    recorder: Recorder,
    arrays: ArrayStore,
    pool: WorkerPool,
) -> None:
    config, stored = (
        resolve(coordinator.config(coordinator.trials[number])),
        coordinator.outputs.model(number),
    )
    is_heavy, train = trained_kind(config.model).is_heavy, config.train
    if is_heavy and pool.slots().gpus:
        found = predict_on_gpu(config, stored, workload, arrays, pool)
    elif is_heavy and recorder.target_count > len(coordinator.trials) * train.steps * train.batch_size:
        raise ShiftuneError("All of it would take too long beside this search: use `shiftune predict`.")
    else:
        found = predict_target(config, stored, workload, arrays.open, choose_device("cpu"))
    recorder.keep_predictions(number, config, found)


def _record_selection(
    selection: Selection, plan: Plan, coordinator: Coordinator, recorder: Recorder, arrays: ArrayStore
) -> None:
    trials, outputs = {trial.number: trial for trial in coordinator.trials}, coordinator.outputs
    recorder.select(selection)
    for role, number in (("winner", selection.winner), ("baseline", selection.baseline)):
        if number is not None:
            recorder.summarise(role, trials[number], resolve(coordinator.config(trials[number])))
    target, kind = plan.prepared.domains.target, kind_of(plan.template.model)
    if selection.winner is not None and target and kind.has_thumbnails:
        samples, rows = arrays.open(target.digest), outputs[selection.winner].least_certain(LEAST_CERTAIN)
        scored = scored_rows(plan.template, plan.prepared.domains, arrays.open)
        recorder.keep_thumbnails({row: kind.as_image(samples[scored[row]]) for row in rows})
