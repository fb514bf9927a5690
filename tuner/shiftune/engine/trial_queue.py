"""Which trial comes next, and how many are left."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shiftune.records import Trial
from shiftune.selection.ranking import best_baseline
from shiftune.specs.space import Candidate, Space
from shiftune.specs.spec import MOST_TRIALS, SearchSpec
from shiftune.specs.values import seconds
from shiftune_models.configuration.config import MAX_SEED
from shiftune_models.methods import METHODS

_SIMPLE_SHARE = 0.6  # of the trials, at most, so that a short search still searches its methods' settings
_SEED_GAP = 1009  # Searches on neighbouring seeds then share none.


@dataclass(frozen=True)
class NextTrial:
    candidate: Candidate | None  # None leaves it to the sampler
    seed: int
    is_baseline: bool = False
    retry_of: int | None = None


def uses_gpu(method: str) -> bool:
    return METHODS.find(method).uses_gpu


class TrialQueue:
    """The given configs come first, with the baselines after the first of them; then the retries and the
    sampler's choices; and last, the best baseline on further seeds. Interrupted trials do not count.
    """

    def __init__(
        self,
        spec: SearchSpec,
        space: Space,
        warm_starts: Sequence[Candidate] = (),
        mixes: bool = False,
        mixes_baselines: bool = False,
        varies_seeds: bool = False,
    ) -> None:
        """If it `mixes`, the last of the spec's trials is left for the ensemble.

        If it `mixes_baselines`, the one to beat is a mean of simple learners. It needs no further seeds, and
        one unadapted network is enough. If it `varies_seeds`, only the first baseline has the spec's seed.
        """
        self._spec = spec
        self._space = space
        self._seed_gap = _SEED_GAP * varies_seeds
        self._trials = min(spec.trials, MOST_TRIALS) - mixes
        crowded_out = space.simple[round(_SIMPLE_SHARE * self._trials) :]
        self._given = [*warm_starts, *(x for x in space.first_candidates() if x not in crowded_out)]
        self._grid = space.baselines(spec.baselines)
        self._seed_count = spec.baseline_seeds if self._grid else 1
        if mixes_baselines and space.simple:
            networks = [x for x in self._grid if not METHODS.find(x.method).fits_at_once]
            self._grid, self._seed_count = [x for x in self._grid if x not in networks[1:]], 1
        self._deadline = math.inf

    def start_clock(self) -> None:
        if self._spec.time_budget and self._deadline == math.inf:
            self._deadline = time.monotonic() + seconds(self._spec.time_budget)

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def remaining(self, trials: Sequence[Trial]) -> tuple[int, int]:
        """Return how many trials, and how many baselines, have yet to start."""
        searched, baselines = _counted(trials)
        left = len(_untried(self._grid, baselines)) + len(self._seeds(baselines))
        return max(self._trials - len(searched), 0), left

    def startable(self, trials: Sequence[Trial]) -> list[NextTrial]:
        """Return the trials that could start now, in their order."""
        if self.out_of_time:
            return []
        searched, baselines = _counted(trials)
        seed = self._spec.seed
        room = max(self._trials - len(searched), 0)
        given = [
            NextTrial(x, self._seed(len(self._grid) + self._given.index(x)))
            for x in _untried(self._given, searched)
        ]
        drawn = NextTrial(None, self._seed(len(self._grid) + len(searched)))
        own = [*given, *self._retries(searched), *[drawn] * room][:room]
        grid = [NextTrial(x, self._seed(self._grid.index(x)), True) for x in _untried(self._grid, baselines)]
        if grid:
            return grid + own if searched else own[:1] + grid + own[1:]
        if any(run.state == "running" and run.seed == seed for run in baselines):
            return own  # The best of the grid is not known yet.
        best = self._best_of_grid(baselines)
        repeats = [NextTrial(best, other, is_baseline=True) for other in self._seeds(baselines)]
        # Where time may run out, the verdict's seeds do not wait for the end.
        return repeats + own if self._spec.time_budget else own + repeats

    def may_use_gpu(self, order: NextTrial) -> bool:
        """Return whether it uses a GPU, or the sampler may choose a method that does."""
        return any(map(uses_gpu, [order.candidate.method] if order.candidate else self._space.methods))

    def _seed(self, place: int) -> int:
        return (self._spec.seed + self._seed_gap * place) % (MAX_SEED + 1)

    def _best_of_grid(self, baselines: list[Trial]) -> Candidate | None:
        grid = [run for run in baselines if run.seed == self._spec.seed]
        return _candidate(best_baseline(grid) or grid[0]) if grid else None

    def _seeds(self, baselines: list[Trial]) -> list[int]:
        best = self._best_of_grid(baselines)
        tried = {run.seed for run in baselines if _candidate(run) == best}
        offsets = range(1, self._seed_count)
        seeds = [(self._spec.seed + offset) % (MAX_SEED + 1) for offset in offsets]
        return [seed for seed in seeds if seed not in tried]

    def _retries(self, searched: list[Trial]) -> Iterator[NextTrial]:
        retried = {trial.retry_of for trial in searched}
        for trial in searched:
            if trial.state == "stalled" and trial.retry_of is None and trial.number not in retried:
                lower = self._space.with_lower_alpha(_candidate(trial))
                if lower:
                    yield NextTrial(lower, trial.seed, retry_of=trial.number)


def _candidate(trial: Trial) -> Candidate:
    return Candidate(trial.method, trial.params)


def _counted(trials: Sequence[Trial]) -> tuple[list[Trial], list[Trial]]:
    """Return the searched trials and the baselines. A trial that is made of others is neither."""
    counted = [trial for trial in trials if trial.state != "interrupted" and not trial.members]
    return [t for t in counted if not t.is_baseline], [t for t in counted if t.is_baseline]


def _untried(candidates: list[Candidate], trials: list[Trial]) -> list[Candidate]:
    return [each for each in candidates if not any(each == _candidate(trial) for trial in trials)]
