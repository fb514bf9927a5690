"""Ray Tune, driven by the coordinator."""

import re
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from shiftune.quiet import exported
from shiftune.records import Trial
from shiftune.searching.cluster import Slots
from shiftune.searching.coordinator import Coordinator
from shiftune.searching.messages import Workload
from shiftune.searching.transfer import DriverArrays
from shiftune.searching.trial import ShiftuneTrial
from shiftune_models.data.store import ArrayStore

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # MLflow is the record
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # and the study is what a search resumes from
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "1",  # a stopped worker has nothing to save
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output prints its banners even at verbose=0
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class _Link:
    """The driver's live state. Tune pickles its searcher and scheduler, and those copies are never used."""

    def __init__(self, coordinator: Coordinator) -> None:
        self.coordinator = coordinator
        self.trials: dict[str, Trial] = {}
        self.stop_asked = False

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Searcher(Searcher):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        if not (started := self._link.coordinator.start_next()):
            return None  # Tune asks again later
        trial, config = started
        self._link.trials[trial_id] = trial
        return {"config": config.to_dict(), "is_baseline": trial.is_baseline}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """The scheduler has told the coordinator already."""


class _Scheduler(FIFOScheduler):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        update = result["update"]
        goes_on = self._link.coordinator.report(self._link.trials[trial.trial_id], update)
        update.outcome = None  # Tune keeps every trial's last result
        return self.CONTINUE if goes_on else self.STOP


class _Deaths(tune.Callback):
    def __init__(self, link: _Link) -> None:
        self._link = link

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        # Trial.get_error reads a copy of this file that Tune has yet to make.
        lines = Path(trial.error_file).read_text().splitlines() if trial.error_file else []
        raised = [number for number, line in enumerate(lines) if re.match(r"[\w.]+(Error|Exception): ", line)]
        cause = " ".join(" ".join(lines[max(raised, default=1) :]).split())  # line 0 is a heading
        self._link.coordinator.end(self._link.trials[trial.trial_id], "failed", f"Its worker died: {cause}")


class _OnSignal(tune.Stopper):
    def __init__(self, link: _Link) -> None:
        self._link = link

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._link.stop_asked


@contextmanager
def _catching_signals(link: _Link) -> Iterator[None]:
    """Ctrl-C and SIGTERM stop the loop between two events. A second one stops it at once."""

    def ask_to_stop(number: int, frame: Any) -> None:
        if link.stop_asked:
            raise KeyboardInterrupt
        link.stop_asked = True

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, ask_to_stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


def run_trials(coordinator: Coordinator, workload: Workload, store: ArrayStore, slots: Slots) -> None:
    """Run what the coordinator has left. Raises KeyboardInterrupt if a signal stopped that."""
    link = _Link(coordinator)
    arrays = DriverArrays(store, ray.get_runtime_context().get_node_id())
    trainable: Any = tune.with_parameters(ShiftuneTrial, workload=workload, arrays=arrays)
    with (
        tempfile.TemporaryDirectory(prefix="shiftune-", ignore_cleanup_errors=True) as scratch,
        exported(_TUNE_ENVIRONMENT),
        redirect_stdout(sys.stderr),
        _catching_signals(link),
    ):
        tuner = tune.Tuner(
            tune.with_resources(trainable, {"cpu": slots.cpus, "gpu": slots.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(link),
                scheduler=_Scheduler(link),
                num_samples=sum(coordinator.remaining()),
                max_concurrent_trials=slots.count,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                stop=_OnSignal(link),
                callbacks=[_Deaths(link)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        finally:
            coordinator.interrupt()
    if link.stop_asked:
        raise KeyboardInterrupt
