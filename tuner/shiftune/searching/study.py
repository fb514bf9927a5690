"""The Optuna study: the record of a search, and the source of its next config."""

import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import optuna
from optuna.trial import TrialState

from shiftune.records import Trial
from shiftune.space import Candidate, Dimension, Space
from shiftune_models.settings import Choice, Value

_RANDOM_TRIALS = 8  # before TPE has enough to model


class Study:
    def __init__(self, path: Path, space: Space, seed: int, sampler: str = "tpe") -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._seed, self._is_random = space, seed, sampler == "random"
        self._storage = optuna.storages.RDBStorage(
            f"sqlite:///{path.as_posix().replace('%', '%25').replace('?', '%3F')}"
        )
        # Baselines stand apart, so that the sampler does not model them.
        self._searched, self._baselines = (
            optuna.create_study(
                study_name=name, storage=self._storage, direction="maximize", load_if_exists=True
            )
            for name in ("trials", "baselines")
        )
        self._open: dict[int, optuna.Trial] = {}

    def recover(self) -> tuple[list[Trial], list[Trial]]:
        """Every earlier trial in order, and those that a dead driver left running, now interrupted."""
        trials, orphans = [], []
        for study in (self._searched, self._baselines):
            for stored in study.get_trials(deepcopy=False):
                trial = Trial(**stored.user_attrs["trial"]) if "trial" in stored.user_attrs else None
                if trial and trial.state == "running":
                    trial.state, trial.reason = "interrupted", "The search was killed while this trial ran."
                    orphans.append(trial)
                if not stored.state.is_finished():
                    if trial:
                        self._storage.set_trial_user_attr(stored._trial_id, "trial", asdict(trial))
                    state, value = _ending(trial) if trial else (TrialState.FAIL, None)
                    self._storage.set_trial_state_values(
                        stored._trial_id, state, None if value is None else [value]
                    )
                trials += [trial] if trial else []
        return sorted(trials, key=lambda trial: trial.number), orphans

    def ask(
        self,
        number: int,
        given: Candidate | None,
        is_baseline: bool = False,
        retry_of: int | None = None,
        seed: int | None = None,
    ) -> Trial:
        """Start a trial: of the given candidate, or else of the sampler's choice."""
        if is_baseline:
            assert given is not None
            asked, candidate = self._baselines.ask(), given
        else:
            if given is not None:
                self._searched.enqueue_trial(self._space.keyed(given))
            self._searched.sampler = self._sampler(number)
            asked = self._searched.ask()
            candidate = self._space.sample(lambda key, values: _suggest(asked, key, values))
        seed = self._seed if seed is None else seed
        trial = Trial(number, is_baseline, candidate.method, candidate.params, retry_of, seed)
        asked.set_user_attr("trial", asdict(trial))
        self._open[number] = asked
        return trial

    def tell(self, trial: Trial) -> None:
        asked = self._open.pop(trial.number)
        asked.set_user_attr("trial", asdict(trial))
        if trial.state == "outranked" and trial.score is not None:
            asked.report(trial.score, trial.steps)
        state, value = _ending(trial)
        asked.study.tell(asked, value, state=state)

    def close(self) -> None:
        self._storage.engine.dispose()

    def _sampler(self, number: int) -> optuna.samplers.BaseSampler:
        # Seeded for each trial: one seed for the search would repeat its first draws at each resume.
        seed = int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0])
        if self._is_random:
            return optuna.samplers.RandomSampler(seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            return optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True, group=True
            )


def _ending(trial: Trial) -> tuple[TrialState, float | None]:
    """TPE ignores FAIL. It ranks PRUNED below every finished trial, and lowest if no score was reported."""
    if trial.usable:
        return TrialState.COMPLETE, trial.score
    return TrialState.FAIL if trial.state in ("failed", "interrupted") else TrialState.PRUNED, None


def _suggest(asked: optuna.Trial, key: str, values: Dimension) -> Value:
    if isinstance(values, Choice):
        choice = asked.suggest_categorical(key, values.options)
        assert choice is not None
        return choice
    if isinstance(values.low, int) and isinstance(values.high, int):
        return asked.suggest_int(key, values.low, values.high, log=values.log)
    return asked.suggest_float(key, values.low, values.high, log=values.log)
