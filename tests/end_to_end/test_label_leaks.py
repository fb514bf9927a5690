"""Labels in the target and the audit steer nothing, for any kind of input, task or learner."""

import shutil
from dataclasses import replace

import pytest

import shiftune
import toys
from dense_toys import dense_spec, write
from homes import search_here
from label_toys import cells, faults
from shiftune_models.inference.model_folder import WEIGHTS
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
# These have tests of their own below.
OTHERS = "scenes segmentation detection dense dense_tuning multilabel"


def test_the_cases_cover_every_kind_task_and_learner():
    # A training function brings its own data, and test_functions.py scrambles its labels.
    wanted = {*KINDS, *TASKS, *LEARNERS} - {"tensors", "function", "refit"}  # Every case refits.
    assert {word for words in [*CASES.values(), OTHERS] for word in words.split()} == wanted


def blind_results(best):
    """Return all that the search has come to, and apart from that its audit."""
    records = shiftune.trials(best.search)
    blind = [replace(x, audit={}, seconds=0, run_id=None) for x in records]
    weights = (shiftune.pull(best.search, "last", trial=records[-1].number) / WEIGHTS).read_bytes()
    return (blind, best.trial.number, best.verdict, best.estimate, weights), [x.audit for x in records]


@pytest.fixture
def twice(tmp_path, monkeypatch):
    """Return a function that searches with honest and with scrambled labels, and compares the results."""

    def results(search, name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("SHIFTUNE_HOME", str(tmp_path / name / "home"))
        return search(is_scrambled=name == "scrambled")

    def compare(search):
        honest, scrambled = results(search, "honest"), results(search, "scrambled")
        for (ours, our_audits), (theirs, their_audits) in zip(honest, scrambled, strict=True):
            assert ours == theirs
            assert our_audits != their_audits
        return honest[-1][0][0]

    return compare


@pytest.mark.parametrize("case", CASES)
def test_scrambled_labels_give_the_same_trials_and_the_same_model(case, twice):
    """So they do once the user has given a few others, here some of the winner's own answers."""

    def search(is_scrambled):
        best = picks.search(case, is_scrambled)
        before = blind_results(best)
        answers = shiftune.Predictor.load("model").predict(best.config.data.target).iloc[:20, :2]
        answers.set_axis(["id", "label"], axis=1).to_csv("labels.csv", index=False)
        return before, blind_results(shiftune.best(case, labels="labels.csv"))

    assert {METHODS[record.method].learner for record in twice(search)} >= {*CASES[case].split()[2:], "refit"}


def test_labels_to_train_on_let_no_others_in(twice):
    def search(is_scrambled):
        target = picks.save("target", toys.blobs(120, 1, shifted=True), is_scrambled)
        data = {"source": picks.save("source", toys.blobs(120, 0)), "target": target, "test": target}
        few = {"target_train": picks.save("few", toys.blobs(30, 2, shifted=True))}
        return [blind_results(search_here(toys.spec_for(data, method=None, steps=20, data_keys=few)))]

    assert twice(search)[-1].labels == 30


@pytest.mark.parametrize(("task", "frozen"), [("segmentation", False), ("detection", True)])
def test_other_masks_or_boxes_give_the_same_trials_and_the_same_model(task, frozen, twice):
    def search(is_scrambled):
        spec = dense_spec(task, steps=20 if frozen else 4, trials=4 if frozen else 1, baselines=0)
        spec["model"]["frozen"] = frozen
        other = write(task, "other", 2 if is_scrambled else 1)
        for name in ("target", "audit"):
            shutil.copytree(other, name, ignore=shutil.ignore_patterns("images"), dirs_exist_ok=True)
        return [blind_results(search_here(spec))]

    assert (twice(search)[-1].method == "ensemble") == frozen


def test_several_labels_a_sample_steer_nothing(twice):
    def search(is_scrambled):
        (source, flags), (target, truth) = faults(120, 0), faults(120, 1, shifted=True)
        target = picks.save("target", target.assign(label=cells(truth)), is_scrambled)
        data = {"source": picks.save("source", source.assign(label=cells(flags))), "target": target}
        return [blind_results(search_here(toys.spec_for(data | {"test": target}, method=None, steps=20)))]

    twice(search)
