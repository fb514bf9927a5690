"""Judge the pick, the verdict, the estimate and a few labels, on the searches from picks_record.py."""

import json
import re
from dataclasses import replace
from pathlib import Path
from statistics import harmonic_mean, mean
from typing import Any

import numpy as np

from common import arguments, print_table
from picks_tasks import tasks
from shiftune.records import Trial, TrialRecord
from shiftune.selection.choice import Candidates
from shiftune.selection.outputs import SearchData, TrialOutputs
from shiftune.selection.pool import Pool
from shiftune.selection.ranking import baseline_runs, by_score
from shiftune.selection.validators import Default
from shiftune.selection.verdict import give_verdict
from shiftune.specs.spec import SelectionSpec
from shiftune_models.tasks import stored_task
from shiftune_models.validation.survey import Survey

DRAWS, BINS = 20, 10
Figures = dict[str, Any]


class Recording:
    def __init__(self, path: Path) -> None:
        self.arrays = dict(np.load(path))
        self.described = described = json.loads(str(self.arrays["described"]))
        self.trials, self.task = (
            list(map(Trial.from_dict, described["trials"])),
            stored_task(described["task"]),
        )
        shares, self.truth = np.array(described["survey"]["source_shares"]), self.arrays["truth"]
        self.survey = replace(
            Survey(**described["survey"]), neighbours=self.arrays["neighbours"], source_shares=shares
        )
        self.labels = self.truth[self.arrays["scored"]]  # of the scoring sample

    def outputs(self, number: int) -> TrialOutputs:
        return TrialOutputs(self.task, self.arrays[f"{number}.probabilities"], None, None)

    def points(self, number: int, balanced: bool = False) -> float:
        return 100 * self.task.accuracy(self.arrays[f"{number}.audited"], self.truth, balanced)

    def open_set(self, number: int) -> Figures:
        """The mean recall of the known classes, the recall of `unknown`, and their harmonic mean."""
        found, is_new = self.arrays[f"{number}.audited"], self.truth == self.task.strata.index("unknown")
        known, new = (100 * self.task.accuracy(found[x], self.truth[x], True) for x in (~is_new, is_new))
        return {"Known": known, "Unknown": new, "Harmonic mean": harmonic_mean([known, new])}

    def candidates(self) -> Candidates:
        ranked, finalists = (by_score(self.trials), baseline_runs(self.trials)), SelectionSpec().finalists
        pool = Pool(*ranked, lambda trial: self.outputs(trial.number), finalists, self.survey)
        records = [TrialRecord.of(trial, None) for trial in self.trials if trial.usable]
        copies = self.arrays.get("copies", np.ones(len(self.labels))).tolist()
        data = SearchData(self.task, [], [], len(self.truth), self.described["metric"], copies)
        return Candidates(give_verdict(pool, Default()), records, self.outputs, data)


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    return float(np.abs(np.bincount((confidence * BINS).astype(int), confidence - right)).sum() / len(labels))


def with_labels(search: Recording, candidates: Candidates, rows: list[int]) -> Figures:
    labels = {row: search.labels[row] for row in rows}
    chosen = candidates.choose(labels)
    found, truth = candidates.estimate(chosen.winner, labels), search.points(chosen.winner) / 100
    calibrated = search.task.tempered(search.outputs(chosen.winner).probabilities, chosen.warming)
    return {
        "points": 100 * truth,
        "served": search.points(chosen.winner, search.described["metric"] != "accuracy"),
        "covered": found.low <= truth <= found.high,
        "width": 100 * (found.high - found.low),
        "binomial": 100 * 2 * 1.645 * (truth * (1 - truth) / max(len(rows), 1)) ** 0.5,
        "calibration": calibration_error(calibrated, search.labels),
    }


def judge(search: Recording) -> Figures:
    candidates, random = search.candidates(), np.random.default_rng(0)
    selection, suggested = candidates.selection, list[int]()
    for _ in range(3):
        suggested += candidates.to_label({row: search.labels[row] for row in suggested}, 10)
    labelled = {
        "none": with_labels(search, candidates, []),
        "30 suggested": with_labels(search, candidates, candidates.to_label({}, 30)),
        "30 suggested, in three rounds": with_labels(search, candidates, suggested),
    }
    for count in (30, 100):
        drawn = (random.permutation(len(search.labels))[:count].tolist() for _ in range(DRAWS))
        each = [with_labels(search, candidates, rows) for rows in drawn]
        labelled[f"{count} random"] = {key: mean(float(x[key]) for x in each) for key in each[0]}
    references = search.described["references"]
    return {
        "Pick": search.points(selection.winner),
        "Balanced": search.points(selection.winner, balanced=True),
        "Baseline": search.points(selection.baseline),
        "Best": max(search.points(record.number) for record in candidates.records),
        **{name.title(): 100 * found[0] for name, found in references.items()},
        **{f"{name.title()}, balanced": 100 * found[1] for name, found in references.items()},
        **(search.open_set(selection.winner) if "unknown" in search.task.strata else {}),
        "Verdict": selection.verdict,
        "labels": labelled,
        "served": max(
            search.points(x.number, search.described["metric"] != "accuracy") for x in candidates.records
        ),
    }


def print_picks(found: dict[str, Figures]) -> None:
    columns = [key for key in next(iter(found.values())) if key not in ("Verdict", "labels", "served")]
    means = {key: mean(figures[key] for figures in found.values()) for key in columns} | {"Verdict": ""}
    rows = (found | {"mean": means}).items()
    print_table(
        [{"Task": x, **{key: f"{f[key]:.1f}" for key in columns}, "Verdict": f["Verdict"]} for x, f in rows]
    )
    print()


def print_labels(found: list[Figures]) -> None:
    rows = []
    for name in found[0]["labels"]:
        own, losses = (
            [f["labels"][name] for f in found],
            [f["Best"] - f["labels"][name]["points"] for f in found],
        )
        served = [f["served"] - f["labels"][name]["served"] for f in found]
        means = {key: mean(float(x[key]) for x in own) for key in own[0]}
        rows.append(
            {
                "Labels": name,
                "Mean loss": f"{mean(losses):.1f}",
                "Worst": f"{max(losses):.1f}",
                "In the search's metric": f"{mean(served):.1f}, {max(served):.1f}",
                "Covered": f"{means['covered']:.0%}",
                "Width": f"{means['width']:.1f}",
                "Binomial width": "" if name == "none" else f"{means['binomial']:.1f}",
                "Calibration error": f"{means['calibration']:.3f}",
            }
        )
    print_table(rows)
    for title, counted in (
        ("over a point below the baseline", lambda f: f["Pick"] < f["Baseline"] - 1),
        ("3 points or more above it", lambda f: f["Pick"] >= f["Baseline"] + 3),
    ):
        verdicts = [figures["Verdict"] for figures in found if counted(figures)]
        print(f"`helped` where the pick is {title}: {verdicts.count('helped')} of {len(verdicts)}")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the tasks' names")
    options = parser.parse_args()
    paths = {x: options.home / "picks" / f"{x.name}.npz" for x in tasks() if re.search(options.only, x.name)}
    found = {task: judge(Recording(path)) for task, path in paths.items() if path.exists()}
    print(f"{len(found)} of {len(paths)} tasks are recorded.\n")
    for kind in dict.fromkeys(task.kind for task in found):
        print_picks({task.name: figures for task, figures in found.items() if task.kind == kind})
    if found:
        print_labels(list(found.values()))


if __name__ == "__main__":
    main()
