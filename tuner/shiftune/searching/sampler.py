"""Optuna's choice of the next config, from the trials that lie within today's ranges."""

import warnings
from collections.abc import Iterable

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from shiftune.records import Trial
from shiftune.space import Candidate, Dimension, Space
from shiftune_models.settings import Choice, Value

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
                self._memory.add_trial(frozen(trial, space))

    def ask(self, number: int, given: Candidate | None) -> Candidate:
        if given is not None:
            self._memory.enqueue_trial({key: value for key, (_, value) in self._space.keyed(given).items()})
        self._memory.sampler = self._sampler(number)
        asked = self._open[number] = self._memory.ask()
        return self._space.sample(lambda key, values: _suggest(asked, key, values))

    def tell(self, trial: Trial) -> None:
        if asked := self._open.pop(trial.number, None):
            state, value, steps = ending(trial)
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


def ending(trial: Trial) -> tuple[TrialState, float | None, dict[int, float]]:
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


def frozen(trial: Trial, space: Space) -> FrozenTrial:
    keyed = {} if trial.is_baseline else space.keyed(Candidate(trial.method, trial.params))
    state, value, steps = ending(trial)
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


def _suggest(asked: optuna.Trial, key: str, values: Dimension) -> Value:
    if isinstance(values, Choice):
        choice = asked.suggest_categorical(key, values.options)
        assert choice is not None
        return choice
    if isinstance(values.low, int) and isinstance(values.high, int):
        return asked.suggest_int(key, values.low, values.high, log=values.log)
    return asked.suggest_float(key, values.low, values.high, log=values.log)
