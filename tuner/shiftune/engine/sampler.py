"""Optuna's choice of the next config, from the trials that lie within today's ranges."""

import warnings
from collections.abc import Iterable
from typing import cast

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from shiftune.records import Trial
from shiftune.specs.space import Candidate, Dimension, Space
from shiftune.state.study import optuna_ending, optuna_trial
from shiftune_models.configuration.settings import Choice, Value

_STARTUP_TRIALS = {"auto": 4, "gp": 4, "tpe": 8}  # that have ended, before a model of them chooses
# A choice takes time in proportion to the trials behind it, so a long search keeps its best and its latest.
_BEST_KEPT = 25
_LATEST_KEPT = 75


class Sampler:
    """It works in memory, so that one question is not thirty to a database."""

    def __init__(self, space: Space, seed: int, kind: str, earlier: Iterable[Trial]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = space
        self._seed = seed
        self._kind = kind
        self._open: dict[int, optuna.Trial] = {}
        searched = ((x, Candidate(x.method, x.params)) for x in earlier if not x.is_baseline)
        self._remember([optuna_trial(x, space) for x, own in searched if space.nearest(own) == own])

    def _remember(self, ended: list[FrozenTrial]) -> None:
        older = [trial for trial in ended[:-_LATEST_KEPT] if trial.value is not None]
        best = sorted(older, key=lambda trial: trial.value or 0)[-_BEST_KEPT:]
        self._memory = optuna.create_study(direction="maximize")
        self._memory.add_trials([*best, *ended[-_LATEST_KEPT:]])

    def ask(self, number: int, given: Candidate | None) -> Candidate:
        known = self._memory.get_trials(deepcopy=False)
        if len(known) >= 2 * _LATEST_KEPT:
            self._remember([trial for trial in known if trial.state.is_finished()])
        if given is not None:
            self._memory.enqueue_trial({key: value for key, (_, value) in self._space.keyed(given).items()})
        self._memory.sampler = self._sampler(number)
        asked = self._memory.ask()
        self._open[number] = asked
        drawn = self._space.sample(lambda key, values: _suggest(asked, key, values))
        return given or drawn  # they differ only in unused settings

    def tell(self, trial: Trial) -> None:
        if trial.number not in self._open:
            return
        asked = self._open.pop(trial.number)
        state, value, steps = optuna_ending(trial)
        for step, score in steps.items():
            asked.report(score, step)
        ended = asked.study.tell(asked, value, state=state)
        if asked.study is not self._memory:
            self._memory.add_trial(ended)

    def _sampler(self, number: int) -> optuna.samplers.BaseSampler:
        # Seeded for each trial: one seed for the search would repeat its first draws at each resume.
        seed = int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0])
        if self._kind == "random":
            return optuna.samplers.RandomSampler(seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            startup = _STARTUP_TRIALS[self._kind]
            tpe = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=startup, multivariate=True, group=True
            )
            if self._kind != "gp":
                return tpe
            return optuna.samplers.GPSampler(seed=seed, n_startup_trials=startup, independent_sampler=tpe)


def _suggest(asked: optuna.Trial, key: str, values: Dimension) -> Value:
    if isinstance(values, Choice):
        return cast(Value, asked.suggest_categorical(key, values.options))
    if isinstance(values.low, int) and isinstance(values.high, int):
        return asked.suggest_int(key, values.low, values.high, log=values.log)
    return asked.suggest_float(key, values.low, values.high, log=values.log)
