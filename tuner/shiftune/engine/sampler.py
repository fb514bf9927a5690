"""Optuna's choice of the next config, from the trials that lie within today's ranges."""

import warnings
from collections.abc import Iterable

import numpy as np
import optuna

from shiftune.records import Trial
from shiftune.specs.space import Candidate, Dimension, Space
from shiftune.state.study import optuna_ending, optuna_trial
from shiftune_models.configuration.settings import Choice, Value

# Before TPE starts. It needs 8 to model, but within 30 it found nothing better than random draws.
_RANDOM_TRIALS = {"tpe": 8, "auto": 30}


class Sampler:
    """It works in memory, so that one question is not thirty to a database."""

    def __init__(self, space: Space, seed: int, kind: str, earlier: Iterable[Trial]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._seed, self._kind = space, seed, kind
        self._memory = optuna.create_study(direction="maximize")
        self._open: dict[int, optuna.Trial] = {}
        for trial in earlier:
            candidate = Candidate(trial.method, trial.params)
            if not trial.is_baseline and space.nearest(candidate) == candidate:
                self._memory.add_trial(optuna_trial(trial, space))

    def ask(self, number: int, given: Candidate | None) -> Candidate:
        if given is not None:
            self._memory.enqueue_trial({key: value for key, (_, value) in self._space.keyed(given).items()})
        self._memory.sampler = self._sampler(number)
        asked = self._open[number] = self._memory.ask()
        drawn = self._space.sample(lambda key, values: _suggest(asked, key, values))
        return given or drawn  # they differ only in unused settings

    def tell(self, trial: Trial) -> None:
        if asked := self._open.pop(trial.number, None):
            state, value, steps = optuna_ending(trial)
            for step, score in steps.items():
                asked.report(score, step)
            self._memory.tell(asked, value, state=state)

    def _sampler(self, number: int) -> optuna.samplers.BaseSampler:
        # Seeded for each trial: one seed for the search would repeat its first draws at each resume.
        seed = int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0])
        if self._kind == "random":
            return optuna.samplers.RandomSampler(seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            return optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=_RANDOM_TRIALS[self._kind], multivariate=True, group=True
            )


def _suggest(asked: optuna.Trial, key: str, values: Dimension) -> Value:
    if isinstance(values, Choice):
        choice = asked.suggest_categorical(key, values.options)
        assert choice is not None
        return choice
    if isinstance(values.low, int) and isinstance(values.high, int):
        return asked.suggest_int(key, values.low, values.high, log=values.log)
    return asked.suggest_float(key, values.low, values.high, log=values.log)
