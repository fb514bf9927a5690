"""The Optuna study: the record that a search resumes from. Each change to it is safe to repeat."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    check_distribution_compatibility,
)
from optuna.exceptions import StorageInternalError
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from shiftune.records import Trial
from shiftune.specs.space import Candidate, Dimension, Space
from shiftune.state.locking import CONNECTION, SearchLock, unusable_database
from shiftune.state.new_database import create_if_missing
from shiftune.system.failures import RETRY_SECONDS, with_retries
from shiftune_models.configuration.settings import Choice

T = TypeVar("T")
_FAILURES = (SQLAlchemyError, StorageInternalError)


class Study:
    """The trials are in the study NAME, and the baselines in NAME/baselines."""

    def __init__(self, lock: SearchLock, space: Space) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._lock, self._space = lock, space
        self._is_remote = lock.url.get_backend_name() != "sqlite"
        self._known: dict[str, BaseDistribution] = {}
        self._started: dict[int, list[int]] = {}  # the rows of running trials
        self._attempt(self._open)

    def manifest(self) -> dict[str, Any] | None:
        return self._attempt(lambda: self._storage.get_study_user_attrs(self._ids[False]).get("shiftune"))

    def set_manifest(self, manifest: dict[str, Any]) -> None:
        self._attempt(lambda: self._storage.set_study_user_attr(self._ids[False], "shiftune", manifest))

    def delete(self) -> None:
        for study in self._ids.values():
            self._attempt(partial(self._storage.delete_study, study))

    def trials(self) -> list[Trial]:
        """In order. Those that a dead driver left are still running."""
        rows = self._attempt(lambda: [*self._rows(False), *self._rows(True)])
        self._known = {key: values for row in rows for key, values in row.distributions.items()}
        found = {row.user_attrs["trial"]["number"]: Trial.from_dict(row.user_attrs["trial"]) for row in rows}
        for row in rows:
            if row.state == TrialState.RUNNING:
                found[row.user_attrs["trial"]["number"]].state = "running"
        return [found[number] for number in sorted(found)]

    def start(self, trial: Trial) -> None:
        row = optuna_trial(trial, self._space)
        keys = {key: self._stored_key(key, values) for key, values in row.distributions.items()}
        row.params = {keys[key]: value for key, value in row.params.items()}
        row.distributions = {keys[key]: values for key, values in row.distributions.items()}
        row.user_attrs = {"trial": trial.to_dict()}
        study = self._ids[trial.is_baseline]

        def create() -> list[int]:
            earlier = self._running(trial) if self._is_remote else self._started.get(trial.number)
            return earlier or [self._storage.create_new_trial(study, row)]

        rows = self._attempt(create)
        if not self._is_remote:  # a server may commit an attempt that timed out, and so hold a twin
            self._started[trial.number] = rows

    def end(self, trial: Trial, retry_seconds: float = RETRY_SECONDS) -> None:
        state, value, steps = optuna_ending(trial)

        def finish() -> None:
            for row in self._started.pop(trial.number, None) or self._running(trial):
                self._storage.set_trial_user_attr(row, "trial", trial.to_dict())
                for step, score in steps.items():
                    self._storage.set_trial_intermediate_value(row, step, score)
                self._storage.set_trial_state_values(row, state, None if value is None else [value])

        self._attempt(finish, retry_seconds)

    def check_lock(self) -> None:
        """Raises Busy if another driver has taken over. A database that is away is not waited for."""
        with suppress(SQLAlchemyError):
            self._lock.confirm()

    def close(self) -> None:
        self._storage.engine.dispose()

    def _open(self) -> None:
        engine = {"pool_pre_ping": True, "connect_args": CONNECTION} if self._is_remote else {}
        if not self._is_remote and (file := self._lock.url.database) and not self._lock.url.query:
            create_if_missing(Path(file), optuna.storages.RDBStorage)
        self._storage = optuna.storages.RDBStorage(self._lock.url.render_as_string(False), engine)
        names = {False: self._lock.name, True: f"{self._lock.name}/baselines"}
        for name in names.values():
            optuna.create_study(
                study_name=name, storage=self._storage, direction="maximize", load_if_exists=True
            )
        self._ids = {kind: self._storage.get_study_id_from_name(name) for kind, name in names.items()}

    def _rows(self, is_baseline: bool, states: tuple[TrialState, ...] | None = None) -> list[FrozenTrial]:
        rows = self._storage.get_all_trials(self._ids[is_baseline], deepcopy=False, states=states)
        return [row for row in rows if "trial" in row.user_attrs]

    def _running(self, trial: Trial) -> list[int]:
        rows = self._rows(trial.is_baseline, (TrialState.RUNNING,))
        own = (row.number for row in rows if row.user_attrs["trial"]["number"] == trial.number)
        return [
            self._storage.get_trial_id_from_study_id_trial_number(self._ids[trial.is_baseline], n)
            for n in own
        ]

    def _stored_key(self, key: str, values: BaseDistribution) -> str:
        """Optuna lets no name change its choices or its scale, so such a change gets a prime."""
        with suppress(ValueError):
            check_distribution_compatibility(self._known.setdefault(key, values), values)
            return key
        return self._stored_key(f"{key}'", values)

    def _attempt(self, action: Callable[[], T], retry_seconds: float = RETRY_SECONDS) -> T:
        def locked() -> T:
            self._lock.confirm()
            return action()

        try:
            return with_retries(locked, _FAILURES, "the study's database", retry_seconds * self._is_remote)
        except _FAILURES as error:
            raise unusable_database(self._lock.url, error) from error


def optuna_ending(trial: Trial) -> tuple[TrialState, float | None, dict[int, float]]:
    """Optuna's state, value and intermediate values.

    TPE ignores FAIL. It ranks PRUNED below every finished trial, and lowest if no score was reported: so
    it learns to avoid what fails, as by running out of memory.
    """
    if trial.usable:
        return TrialState.COMPLETE, trial.score, {}
    if trial.state == "outranked" and trial.score is not None:
        return TrialState.PRUNED, None, {trial.steps: trial.score}
    states = {"running": TrialState.RUNNING, "interrupted": TrialState.FAIL}
    return states.get(trial.state, TrialState.PRUNED), None, {}


def optuna_trial(trial: Trial, space: Space) -> FrozenTrial:
    keyed = {} if trial.is_baseline else space.keyed(Candidate(trial.method, trial.params))
    state, value, steps = optuna_ending(trial)
    return optuna.trial.create_trial(
        state=state,
        value=value,
        intermediate_values=steps,
        params={key: value for key, (_, value) in keyed.items()},
        distributions={key: _distribution(values) for key, (values, _) in keyed.items()},
    )


def _distribution(values: Dimension) -> BaseDistribution:
    if isinstance(values, Choice):
        return CategoricalDistribution(values.options)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)
