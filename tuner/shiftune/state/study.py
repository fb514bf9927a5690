"""The Optuna study: the record that a search resumes from. Each change to it is safe to repeat."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import optuna
from optuna import distributions
from optuna.distributions import BaseDistribution
from optuna.exceptions import StorageInternalError
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from shiftune.migrations.searches import upgrade_manifest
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

    def __init__(self, lock: SearchLock) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._lock = lock
        self._is_remote = lock.url.get_backend_name() != "sqlite"
        self._known: dict[str, BaseDistribution] = {}
        self._attempt(self._open)

    def manifest(self) -> dict[str, Any] | None:
        stored = self._attempt(lambda: self._storage.get_study_user_attrs(self._ids[False]).get("shiftune"))
        return upgrade_manifest(stored) if stored else None

    def set_manifest(self, manifest: dict[str, Any]) -> None:
        self._attempt(lambda: self._storage.set_study_user_attr(self._ids[False], "shiftune", manifest))

    def delete(self) -> None:
        for study in self._ids.values():
            self._attempt(partial(self._storage.delete_study, study))

    def trials(self) -> list[Trial]:
        """Return them in order. Those that a dead driver left are still running."""
        rows = self._attempt(lambda: [*self._rows(False), *self._rows(True)])
        self._known = {key: values for row in rows for key, values in row.distributions.items()}
        found = {row.user_attrs["trial"]["number"]: Trial.from_dict(row.user_attrs["trial"]) for row in rows}
        for row in rows:
            if row.state == TrialState.RUNNING:  # Its end may have been written only in part.
                found[row.user_attrs["trial"]["number"]].state = "running"
        return [found[number] for number in sorted(found)]

    def start(self, trial: Trial, space: Space) -> None:
        row = optuna_trial(trial, space)
        keys = {key: self._stored_key(key, values) for key, values in row.distributions.items()}
        row.params = {keys[key]: value for key, value in row.params.items()}
        row.distributions = {keys[key]: values for key, values in row.distributions.items()}
        row.user_attrs = {"trial": trial.to_dict()}
        study = self._ids[trial.is_baseline]
        # A server may have committed an attempt that timed out.
        self._attempt(lambda: self._running(trial) or self._storage.create_new_trial(study, row))

    def end(self, trial: Trial, retry_seconds: float = RETRY_SECONDS) -> None:
        state, value, steps = optuna_ending(trial)

        def finish() -> None:
            for row in self._running(trial):
                self._storage.set_trial_user_attr(row, "trial", trial.to_dict())
                for step, score in steps.items():
                    self._storage.set_trial_intermediate_value(row, step, score)
                self._storage.set_trial_state_values(row, state, None if value is None else [value])

        self._attempt(finish, retry_seconds)

    def check_lock(self) -> None:
        """Raise Busy if another driver has taken over. A database that is away is not waited for."""
        with suppress(SQLAlchemyError):
            self._lock.confirm()

    def close(self) -> None:
        self._storage.engine.dispose()

    def _open(self) -> None:
        engine = {"pool_pre_ping": True, "connect_args": CONNECTION} if self._is_remote else {}
        if not self._is_remote and self._lock.url.database and not self._lock.url.query:
            create_if_missing(Path(self._lock.url.database), optuna.storages.RDBStorage)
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
        study = self._ids[trial.is_baseline]
        return [self._storage.get_trial_id_from_study_id_trial_number(study, number) for number in own]

    def _stored_key(self, key: str, values: BaseDistribution) -> str:
        """Add a prime to a key whose choices or scale have changed, since Optuna refuses such a change."""
        with suppress(ValueError):
            distributions.check_distribution_compatibility(self._known.setdefault(key, values), values)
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
    """Return Optuna's state, value and intermediate values.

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
        return distributions.CategoricalDistribution(values.options)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return distributions.IntDistribution(values.low, values.high, log=values.log)
    return distributions.FloatDistribution(values.low, values.high, log=values.log)
