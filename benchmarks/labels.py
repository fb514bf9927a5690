"""What a few target labels are worth, and how true the claims are that rest on them. Nothing is stored.

Each way of giving labels goes through the product's own suggesting, training, choosing and estimating, and is
judged on the target's other rows.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.stats import gmean

import task_list as tasks
from corpus import Recording, recording
from harness import Bench, Job, Record, Rows, Table, points
from plain_models import plain_job
from searches import Search
from shiftune.engine.refitting import FIRST_REFIT
from shiftune.records import Estimate, TrialRecord
from shiftune.selection.choice import Candidates
from shiftune.tracking import layout
from shiftune_models.inference.model_folder import DESCRIPTION, WEIGHTS
from shiftune_models.tasks.evidence import Validation
from shiftune_models.tasks.intervals import balanced_count
from shiftune_models.training.refit.configs import refit_config
from shiftune_models.training.resolution import start_learner

_COUNTS, _ROUNDS = (30, 100), 3
_DRAWS = 3  # of random labels


class Replay:
    def __init__(self, recorded: Recording) -> None:
        self.recorded, self.stored, self.task = recorded, recorded.stored, recorded.plan.task
        self.candidates: Candidates = self.stored.labelled.candidates
        self.own, self.truth = self.stored.own_selection, recorded.truth[recorded.scored]
        target = recorded.workload.prepared.domains.target
        self.samples = recorded.store.open(target.digest)[recorded.scored]
        # Each of the target's rows is judged by the row of the scoring sample that it repeats.
        contents = np.arange(len(recorded.truth)) if target.contents is None else target.contents
        self.repeats = pd.Index(contents[recorded.scored]).get_indexer(contents)

    def suggested(self, count: int) -> dict[int, float]:
        """Ask in three rounds. One round gives the same rows."""
        chances: dict[int, float] = {}
        for part in np.array_split(np.arange(count), _ROUNDS):
            rows = self.candidates.to_label(chances, len(part))
            chances |= self.candidates.suggested(chances, rows)
        assert chances == self.candidates.to_label({}, count)
        return chances

    def at_random(self, count: int, seed: int) -> list[int]:
        sizes = self.stored.data.sizes
        return np.random.default_rng(seed).choice(len(sizes), count, False, sizes / sizes.sum()).tolist()

    def trained(self, labels: Mapping[int, float]) -> tuple[Candidates, np.ndarray]:
        """Return the candidates with the trial that trains on the labels, and that trial's final outputs."""
        stored, workload, winner = self.stored, self.recorded.workload, self.stored.trial(self.own.winner)
        config = refit_config(stored.searched_config(winner), winner.number, stored.data.metric)
        by_row = {int(self.recorded.scored[row]): label for row, label in labels.items()}
        prepared = replace(workload.prepared, target_labels=by_row)
        learner = start_learner(config, prepared, self.recorded.store.open, torch.device("cpu"))
        learner.combine(self._model)
        list(learner.run())
        final = learner.model.infer(self.samples).outputs
        seen = final.copy()
        seen[list(labels)] = learner.out_of_fold()
        own = replace(stored.outputs(winner), calibrated=seen)
        record = replace(winner, number=FIRST_REFIT, is_baseline=False)

        def outputs(number: int):
            return own if number == FIRST_REFIT else self.candidates.outputs(number)

        records = [*self.candidates.records, record]
        return replace(self.candidates, records=records, outputs=outputs, trained=[FIRST_REFIT]), final

    def _model(self, number: int) -> tuple[str, bytes]:
        trial = self.stored.trial(number)
        described, weights = (self.stored.read(f"{layout.MODEL}/{x}", trial) for x in (DESCRIPTION, WEIGHTS))
        return json.loads(described)["model"], weights

    def chosen(self, rows: list[int], chances: Mapping[int, float], trains: bool) -> Record:
        labels = {row: self.truth[row].item() for row in rows}
        candidates, final = self.trained(labels) if trains else (self.candidates, None)
        candidates = replace(candidates, chances=chances)
        chosen = candidates.choose(labels)
        estimate = candidates.estimate(chosen.winner, labels, optimism=chosen.optimism)
        outputs = final if chosen.winner == FIRST_REFIT else self.recorded.outputs(chosen.winner)
        return self._judged(outputs, rows, estimate) | {"helped": chosen.verdict == "helped"}

    def validated(self, rows: list[int]) -> Record:
        """Take the trial that scores best on them. data.target_validation would choose checkpoints too."""
        metric, metrics, truth = self.stored.data.metric, self.task.metrics, self.truth[rows]
        usable: list[TrialRecord] = [x for x in self.stored.trials() if x.state == "complete"]
        scores = {
            x.number: metrics.score(metric, self.recorded.outputs(x.number)[rows], truth) for x in usable
        }
        winner = max(scores, key=scores.__getitem__)
        worth = balanced_count(
            self.task.labels.stratify(truth) * (metric in metrics.balanced), np.ones(len(rows))
        )
        estimate = self.task.estimates.from_validation(scores[winner], Validation(metric, len(rows), worth))
        return self._judged(self.recorded.outputs(winner), rows, estimate) | {"helped": None}

    def _judged(self, outputs: np.ndarray, rows: list[int], estimate: Estimate) -> Record:
        others = np.setdiff1d(np.flatnonzero(self.repeats >= 0), self.recorded.scored[rows])

        def figure(found: np.ndarray, metric: str = self.stored.data.metric) -> float:
            score = self.task.metrics.score(metric, found[self.repeats[others]], self.recorded.truth[others])
            return self.task.estimates.figure(metric, score)[1]

        found = {
            "served": figure(outputs),
            "value": estimate.value,
            "low": estimate.low,
            "high": estimate.high,
        }
        found["unlabelled"] = figure(self.recorded.outputs(self.own.winner))
        found["baseline"] = figure(self.recorded.outputs(self.own.baseline))
        if self.task.labels.classes:
            found |= {metric: figure(outputs, metric) for metric in ("accuracy", "balanced_accuracy")}
        return found

    def outcomes(self) -> Iterator[Record]:
        for count in _COUNTS:
            chances, draws = self.suggested(count), [self.at_random(count, seed) for seed in range(_DRAWS)]
            yield self.chosen(list(chances), chances, True) | {"way": f"{count} suggested"}
            yield self.chosen(list(chances), chances, False) | {"way": f"{count} suggested, only to choose"}
            for rows in draws:
                yield self.chosen(rows, {}, True) | {"way": f"{count} at random"}
                yield self.chosen(rows, {}, False) | {"way": f"{count} at random, only to choose"}
                yield self.validated(rows) | {"way": f"{count} as validation labels"}


def _with_labels(search: Search, bench: Bench) -> Record:
    return {"outcomes": list(Replay(recording(search, bench)).outcomes())}


def labels_job(search: Search) -> Job:
    return Job(f"labels.{search.name}", partial(_with_labels, search), {"row": search.pair.title})


def _by_way(records: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    pairs = records.groupby("row", sort=False).first().to_dict("records")
    yield from pd.DataFrame([pair | x for pair in pairs for x in pair["outcomes"]]).groupby("way", sort=False)


def _claims(own: pd.DataFrame, is_loss: pd.Series) -> dict[str, str]:
    verdicts = own["helped"][is_loss].dropna().astype(bool)
    return {
        "`helped` of losses": f"{verdicts.sum()} of {len(verdicts)}" if own["helped"].notna().any() else "",
        "Interval held": f"{own['served'].between(own['low'], own['high']).mean():.0%}",
    }


def _class_rows(records: pd.DataFrame) -> Rows:
    return [
        {
            "Labels": way,
            "Accuracy": points(100 * own["accuracy"].mean()),
            "Balanced": points(100 * own["balanced_accuracy"].mean()),
            "Least gain on no labels": points(100 * (own["served"] - own["unlabelled"]).min()),
            "Cost over 3": f"{(own['served'] < own['unlabelled'] - 0.03).sum()} of {len(own)}",
            **_claims(own, own["served"] < own["baseline"] - 0.01),
            "Width": points(100 * (own["high"] - own["low"]).mean()),
            "Bias": points(100 * (own["value"] - own["served"]).mean()),
        }
        for way, own in _by_way(records)
    ]


def _number_rows(records: pd.DataFrame) -> Rows:
    return [
        {
            "Labels": way,
            "RMSE over plain trees'": points(
                gmean(own["served"] / own["deviation"] / np.sqrt(1 - own["plain"] / 100)), 2
            ),
            **_claims(own, own["served"] > 1.02 * own["baseline"]),
            "Upper end over lower": points(gmean(own["high"] / own["low"])),
            "Estimate over truth": points(gmean(own["value"] / own["served"]), 2),
        }
        for way, own in _by_way(records)
    ]


_CLASSES = [labels_job(Search(pair)) for pair in tasks.TABLES]
_NUMBERS = [job for pair in tasks.REGRESSION for job in (labels_job(Search(pair)), plain_job(pair))]
TABLES = [
    Table("labels", _CLASSES, _class_rows),
    Table("labels_regression", _NUMBERS, _number_rows),
    Table("labels_cells", [labels_job(Search(tasks.CELLS[0]))], _class_rows),
]
