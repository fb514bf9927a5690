"""Which of a table's labels are one class, and which rows have none."""

from pathlib import Path

import numpy as np
import pytest

from column_toys import FRAME, INPUTS, domains, inputs
from shiftune_models.inference.evaluation import evaluate
from shiftune_models.tasks.base import TypedLabels
from shiftune_models.tasks.classification.task import Classification
from toys import save, shapes


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1", "1.0", "1.0", "0"], ("0", "1")),
        (["Good", "good ", "Good", "bad"], ("Good", "bad")),
        (["1", "TRUE", "1", "0", "0", "false"], ("0", "1")),
        (["Yes", "Yes", "true", "No"], ("No", "Yes")),
        (["007", "7"], ("007", "7")),
        (["NA", "EU", "None"], ("EU", "NA", "None")),
        (["None", "10%", "20%"], ("10%", "20%", "None")),
        (list("abcdeABCDE"), tuple("ABCDEabcde")),
    ],
)
def test_spellings_of_one_label_are_one_class(labels, classes, tmp_path):
    source = domains(tmp_path, FRAME.assign(label=np.resize(labels, 200)))[1].source
    assert (source.task.classes, len(source.labels)) == (classes, 200)


def test_other_labelled_data_matches_by_spelling_but_007_is_not_7():
    task = Classification(("7", "1", "Good"))
    assert task.labels.encode(TypedLabels(["7.0", "TRUE", "good", "007"], Path())).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("classes", "gap"), [("01", "NA"), ("01", "?"), ("01", ""), ("xy", ""), ("xy", "#N/A")]
)
def test_a_row_without_a_label_is_left_out_and_counted(classes, gap, tmp_path, caplog):
    frame = FRAME.assign(label=np.resize(list(classes), 200))
    expected = domains(tmp_path, frame[7:], FRAME)[1].hashes()
    frame.loc[:6, "label"] = gap
    assert domains(tmp_path, frame, FRAME)[1].hashes() == expected
    assert "7 of 200 rows have no label" in caplog.text


def test_unlabelled_samples_of_an_array_are_left_out_too(teacher, tmp_path):
    x, y = shapes(30, 5)
    expected = evaluate(teacher, (x[3:], y[3:]))
    assert evaluate(teacher, save(tmp_path / "a.npz", x, np.where(np.arange(30) < 3, np.nan, y))) == expected
    assert evaluate(teacher, (x, [None] * 3 + y[3:].tolist())) == expected


@pytest.mark.parametrize("in_target", [{}, {"outcome": ""}, {"outcome": "?"}])
def test_a_copy_of_the_label_is_left_out_and_named(in_target, tmp_path, caplog):
    source = FRAME.assign(outcome=FRAME["label"].map({"=bad": "scrap", "-1": "ship"}))
    assert inputs(domains(tmp_path, source, FRAME.assign(**in_target))[0]) == INPUTS
    assert "'outcome' (a copy of the label)" in caplog.text
