"""Fit the rules of a table's ensemble by replay, and judge that choice leaving each data set out."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

import task_list as tasks
from corpus import Recording, recording
from harness import Bench, Job, Record, Rows, Table, points
from searches import Search
from shiftune.selection.mixing import Mixer
from shiftune_models.configuration.config import Member
from shiftune_models.inference.models import student_of
from shiftune_models.training.resolution import resolve
from shiftune_models.training.simple.student import Student

_METRICS = {"Accuracy": "accuracy", "Balanced accuracy": "balanced_accuracy"}


@dataclass(frozen=True)
class Rule:
    """The defaults are the ones that ship."""

    sharpness: float = 15
    levels_leader: bool = True
    dropped: str = "nothing"  # a method or a view of the portfolio
    student: float = 0.4


_TEACHERS = [
    *(Rule(*own) for own in product((0, 8, 15, 25), (True, False))),
    *(Rule(dropped=name) for name in ("linear", "trees", "forest", "standardised", "rebalanced")),
]
_STUDENTS = (0, 0.25, 0.4, 0.55)
_SHOWN = {
    "As shipped": Rule(),
    "Without the student": Rule(student=0),
    "With equal weights": Rule(sharpness=0),
    "With no limit on the leader": Rule(levels_leader=False),
}


def _taught(found: Recording, lesson: np.ndarray) -> np.ndarray:
    """Return the outputs of a student whose teacher gave these, on the scoring sample."""
    prepared, open_array = found.workload.prepared, found.store.open
    config = replace(found.plan.template, params={"student": 0.5}, members=(Member(0, 1, "linear", {}),))
    student = Student(resolve(config.of(student_of(config))), prepared, open_array, torch.device("cpu"))
    teacher: Any = SimpleNamespace(infer=lambda samples: SimpleNamespace(outputs=lesson))
    return student.taught_by(teacher).infer(open_array(prepared.domains.target.digest)[found.scored]).outputs


def _replay(search: Search, bench: Bench) -> Record:
    found = recording(search, bench)
    mixer, shift = found.plan.mixer, found.workload.domain_shift
    usual = found.plan.task.selector.mixing(False)
    outputs = {x.number: found.outputs(x.number) for x in found.trials if mixer.takes(x)}
    figures = {}
    for teacher in _TEACHERS:
        trials = [x for x in found.trials if teacher.dropped not in (x.method, x.params.get("view"))]
        rules = replace(usual, sharpness=teacher.sharpness, levels_leader=teacher.levels_leader)
        with patch.object(Mixer, "_rules", rules):
            weights = mixer.weights(trials)
        mean = np.average([outputs[number] for number in weights], 0, list(weights.values()))
        learnt = _taught(found, mean)
        for student in _STUDENTS:
            with patch.object(Mixer, "_rules", replace(rules, student=student)):
                share = mixer.params(shift).get("student", 0)
            mixed = (1 - share) * mean + share * learnt
            own = {title: 100 * found.figure(mixed, metric) for title, metric in _METRICS.items()}
            figures[repr(replace(teacher, student=student))] = own | {"Served": 100 * found.figure(mixed)}
    return {"figures": figures}


def _rows(records: pd.DataFrame) -> Rows:
    """Each set gets the rule with the best served metric on the others, among which each set counts alike."""
    served = pd.DataFrame([{rule: x["Served"] for rule, x in own.items()} for own in records["figures"]])
    by_set = served.groupby(records["set"]).mean()
    chosen = {title: [repr(rule)] * len(records) for title, rule in _SHOWN.items()}
    if len(by_set) > 1:
        chosen["Fitted on the other sets"] = [by_set.drop(own).mean().idxmax() for own in records["set"]]
    rows = []
    for title, rules in chosen.items():
        means = pd.DataFrame([own[rule] for own, rule in zip(records["figures"], rules, strict=True)]).mean()
        rows.append({"Ensemble": title} | {name: points(value) for name, value in means.items()})
    return rows


_JOBS = [
    Job(f"mixing.{pair.name}", partial(_replay, Search(pair)), {"set": pair.group}) for pair in tasks.TABLES
]
TABLES = [Table("mixing", _JOBS, _rows)]
