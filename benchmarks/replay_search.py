"""A recorded search, played again through the product's own validators, stopping rules and verdict."""

import json
from collections import defaultdict
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from replay_tasks import Task
from shiftune.engine.stopping import EarlyStopper, halve, with_rungs
from shiftune.records import Trial
from shiftune.selection.outputs import TrialOutputs
from shiftune.selection.pool import Pool, ReverseAccuracies
from shiftune.selection.ranking import baseline_runs, by_score, sort_key
from shiftune.selection.validators import Validator
from shiftune.specs.spec import SelectionSpec, StoppingSpec
from shiftune_models.configuration.config import Config
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs import find_descriptors
from shiftune_models.tasks.base import Inference
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.tasks.strata import entropy
from shiftune_models.validation.measures import PROBE_ROWS
from shiftune_models.validation.scoring import Evidence
from shiftune_models.validation.survey import Survey

NO_STOPPING = StoppingSpec(enabled=False)
Scores = dict[str, dict[str, float]]  # by trial, then by step


class Recording:
    def __init__(self, task: Task, folder: Path, store: ArrayStore) -> None:
        self.task, self.folder, self._store = task, folder, store
        self._search = json.loads((folder / "search.json").read_text())
        self._runs, self.steps = self._search["trials"], self._search["config"]["train"]["steps"]
        self.precision = self._search["config"]["train"]["precision"]
        with np.load(folder / "labels.npz") as labels:
            self.target_labels, source, held_out = labels["target"], labels["source"], labels["held_out"]
            self.scored, validated = labels["scored"], labels["validated"]
        self._source_labels = source[validated]
        self._source_shares = np.bincount(source[~held_out]) / (~held_out).sum()
        self.classification = Classification(tuple(map(str, range(len(self._source_shares)))))
        self._array = cache(self._read)

    def _read(self, number: int, name: str) -> np.ndarray:
        with np.load(self.folder / f"{number}.npz") as arrays:
            return arrays[name]

    def _inference(self, number: int, step: int | str, domain: str) -> Inference:
        parts = (self._array(number, f"{step}.{domain}.{name}") for name in ("probabilities", "features"))
        return Inference(*(part.astype(np.float32) for part in parts))

    @cached_property
    def survey(self) -> Survey:
        source, target = (self._store.open(self._search["digests"][role]) for role in ("source", "target"))
        model = Config.from_dict(self._search["config"]).model
        described = find_descriptors(model, source[:PROBE_ROWS], target[self.scored])
        return Survey.of(*described, self._source_shares, None)

    @property
    def survey_with_shares(self) -> Survey:
        counts = np.bincount(self.target_labels, minlength=len(self._source_shares))
        return replace(self.survey, stated_shares=counts / counts.sum())

    @property
    def best_accuracy(self) -> float:
        """Of any checkpoint of any trial."""
        trials = (run for run in self._runs if not run["trial"]["is_baseline"])
        return max(found for run in trials for found in run["audit"].values())

    def accuracy(self, trial: Trial) -> float:
        return self._runs[trial.number]["audit"][str(trial.selected_step)]

    def outputs(self, trial: Trial) -> TrialOutputs:
        target, source = (self._inference(trial.number, trial.selected_step, d) for d in ("target", "source"))
        return TrialOutputs(self.classification, target.probabilities, target.features, source.features)

    def scores(self, validator: Validator, survey: Survey | None = None) -> Scores:
        found: Scores = defaultdict(dict)
        for number, run in enumerate(self._runs):
            for step in run["audit"]:
                target, source = (self._inference(number, step, domain) for domain in ("target", "source"))
                labels = self._source_labels[: len(source.features)]
                found[str(number)][step] = validator.score(
                    Evidence(target, source, labels, survey or self.survey, self.classification)
                )
        return found

    def play(self, scores: Scores, rules: StoppingSpec = NO_STOPPING) -> list[Trial]:
        """One trial at a time, in the recorded order. A stall gets no retry."""
        trials: list[Trial] = []
        rules = with_rungs(rules, self.task.on_photos)
        for run in self._runs:
            trials.append(
                Trial(
                    **{
                        key: run["trial"][key]
                        for key in ("number", "is_baseline", "method", "params", "seed")
                    }
                )
            )
            self._play_last(trials, run, scores.get(str(trials[-1].number), {}), rules)
        return trials

    def _play_last(
        self, trials: list[Trial], run: dict, scores: dict[str, float], rules: StoppingSpec
    ) -> None:
        trial, chance = trials[-1], float(entropy(self._source_shares))
        stopper = EarlyStopper(
            rules,
            self.steps,
            chance,
            lambda: run["probes"].get(str(trial.steps), 0),
            not trial.is_baseline,
            chance,
        )
        for step, curves in run["curves"].items():
            trial.steps = int(step)
            if step in scores:
                measures = curves | {"score": scores[step]}
                if not trial.measures or sort_key(measures) >= sort_key(trial.measures):
                    trial.measures, trial.selected_step = measures, trial.steps
            if stop := stopper.check(trial.steps, curves) or halve(rules, trial, trials, self.steps):
                trial.state, trial.usable = stop.state, stop.usable
                return
        trial.state, trial.usable = "complete", True

    def baseline_runs(self, trials: list[Trial]) -> list[Trial]:
        """Further seeds were recorded only for the baseline that won without stopping."""
        return [*baseline_runs(trials)[:1], *(run for run in trials if run.seed != trials[0].seed)]

    def pool(self, trials: list[Trial], reverse: ReverseAccuracies | None = None) -> Pool:
        finalists = SelectionSpec().finalists
        return Pool(
            by_score(trials), self.baseline_runs(trials), self.outputs, finalists, self.survey, 0, reverse
        )
