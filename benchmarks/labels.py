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

import held_out
import task_list as tasks
from corpus import Recording, recording
from harness import Bench, Job, Record, Rows, Table, points
from plain_models import plain_job
from searches import Search
from shiftune.engine.refitting import FIRST_REFIT
from shiftune.records import Estimate
from shiftune.selection.choice import Candidates
from shiftune.tracking import layout
from shiftune_models.inference.model_folder import DESCRIPTION, WEIGHTS
from shiftune_models.training.refit.configs import refit_config
from shiftune_models.training.resolution import start_learner

_FEW, _MANY, _ROUNDS = 30, 100, 3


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

    def at_random(self, count: int) -> list[int]:
        sizes = self.stored.data.sizes
        return np.random.default_rng(0).choice(len(sizes), count, False, sizes / sizes.sum()).tolist()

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

    def _judged(self, outputs: np.ndarray, rows: list[int], estimate: Estimate) -> Record:
        others = np.setdiff1d(np.flatnonzero(self.repeats >= 0), self.recorded.scored[rows])

        def figure(found: np.ndarray, metric: str = self.stored.data.metric) -> float:
            score = self.task.metrics.score(metric, found[self.repeats[others]], self.recorded.truth[others])
            return self.task.estimates.figure(metric, score)[1]

        found = {
            "served": figure(outputs),
            "low": estimate.low,
            "high": estimate.high,
        }
        found["unlabelled"] = figure(self.recorded.outputs(self.own.winner))
        found["baseline"] = figure(self.recorded.outputs(self.own.baseline))
        if self.task.labels.classes:
            found["accuracy"] = figure(outputs, "accuracy")
        return found

    def outcomes(self) -> Iterator[Record]:
        few, many = self.suggested(_FEW), self.suggested(_MANY)
        yield self.chosen(list(few), few, True) | {"way": f"{_FEW} suggested"}
        yield self.chosen(list(few), few, False) | {"way": f"{_FEW}, only to choose"}
        yield self.chosen(self.at_random(_FEW), {}, True) | {"way": f"{_FEW} at random"}
        yield self.chosen(list(many), many, True) | {"way": f"{_MANY} suggested"}


def _with_labels(search: Search, bench: Bench) -> Record:
    return {"outcomes": list(Replay(recording(search, bench)).outcomes())}


def labels_job(search: Search) -> Job:
    facts = {"row": search.pair.title, "is_held_out": isinstance(search.pair, held_out.Split)}
    return Job(f"labels.{search.name}", partial(_with_labels, search), facts)


def _by_way(records: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the outcomes of each way of giving labels, and last those of the first on held-out tables."""
    pairs = records.groupby("row", sort=False).first().to_dict("records")
    designed_on = [x | outcome for x in pairs if not x["is_held_out"] for outcome in x["outcomes"]]
    yield from pd.DataFrame(designed_on).groupby("way", sort=False)
    unseen = [x | x["outcomes"][0] for x in pairs if x["is_held_out"]]
    if unseen:
        yield f"Held out: {unseen[0]['way']}", pd.DataFrame(unseen)


def _claims(own: pd.DataFrame, is_loss: pd.Series) -> dict[str, str]:
    verdicts = own["helped"][is_loss]
    return {
        "`helped` of losses": f"{verdicts.sum()} of {len(verdicts)}",
        "Interval held": f"{own['served'].between(own['low'], own['high']).mean():.0%}",
    }


def _class_rows(records: pd.DataFrame) -> Rows:
    return [
        {
            "Labels": way,
            "Accuracy": points(100 * own["accuracy"].mean()),
            "Gain": points(100 * (own["served"] - own["unlabelled"]).mean()),
            "Least gain": points(100 * (own["served"] - own["unlabelled"]).min()),
            **_claims(own, own["served"] < own["baseline"] - 0.01),
            "Width": points(100 * (own["high"] - own["low"]).mean()),
        }
        for way, own in _by_way(records)
    ]


def _number_rows(records: pd.DataFrame) -> Rows:
    return [
        {
            "Labels": way,
            "RMSE": points(gmean(own["served"] / own["deviation"] / np.sqrt(1 - own["plain"] / 100)), 2),
            **_claims(own, own["served"] > 1.02 * own["baseline"]),
            "Width": f"a factor of {gmean(own['high'] / own['low']):.1f}",
        }
        for way, own in _by_way(records)
    ]


_CLASSES = [labels_job(Search(pair)) for pair in [*tasks.TABLES, *held_out.CLASSES]]
_NUMBERS = [
    job for x in [*tasks.REGRESSION, *held_out.NUMBERS] for job in (labels_job(Search(x)), plain_job(x))
]
TABLES = [Table("labels", _CLASSES, _class_rows), Table("labels_regression", _NUMBERS, _number_rows)]
