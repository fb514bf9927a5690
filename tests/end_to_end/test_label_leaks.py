"""Labels in the target and the audit steer nothing, for any kind of input, task or learner."""

from dataclasses import replace
from pathlib import Path

import pytest

import shiftune
from shiftune_models.inputs import KINDS
from shiftune_models.methods import METHODS
from shiftune_models.tasks import TASKS
from shiftune_models.training.resolution import LEARNERS
from stored import picks

# Each search has its kind, its task and its learners.
CASES = {
    "images": "images classification gradient ensemble",
    "vectors": "vectors classification gradient simple ensemble",
    "table": "tables classification gradient simple ensemble",
    "amounts": "tables regression gradient simple ensemble",
    "windows": "series classification gradient simple ensemble",
    "long_table": "series classification gradient simple ensemble",
    "text": "text classification terms ensemble",
}


def test_the_cases_cover_every_kind_task_and_learner():
    # A training function brings its own data, and test_functions.py scrambles its labels.
    wanted = {*KINDS, *TASKS, *LEARNERS} - {"tensors", "function"}
    assert {word for words in CASES.values() for word in words.split()} == wanted


@pytest.mark.parametrize("case", CASES)
def test_scrambled_labels_give_the_same_trials_and_the_same_model(case, tmp_path, monkeypatch):
    def searched(name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("SHIFTUNE_HOME", str(tmp_path / name / "home"))
        best = picks.search(case, is_scrambled=name == "scrambled")
        records = shiftune.trials(case)
        blind = [replace(x, audit={}, seconds=0, run_id=None) for x in records]
        weights = Path("model/weights.safetensors").read_bytes()
        return (blind, best.trial.number, best.verdict, best.estimate, weights), [x.audit for x in records]

    (honest, audits), (scrambled, other_audits) = searched("honest"), searched("scrambled")
    assert honest == scrambled
    assert audits != other_audits
    assert {METHODS[record.method].learner for record in honest[0]} >= {*CASES[case].split()[2:]}
