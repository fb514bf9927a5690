"""data.unknown_classes: the target has classes that the source lacks."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import toys
from shiftune_models import InputError, Predictor, evaluate, export, train
from shiftune_models.configuration.config import DataConfig
from shiftune_models.tasks import fit_task
from shiftune_models.tasks.base import TypedLabels
from shiftune_models.tasks.classification.novelty import NewClasses

OPEN = {"unknown_classes": True}


def with_unknown(*classes):
    return fit_task(TypedLabels(classes, Path()), "source", DataConfig(unknown_classes=True))


def guessed(known, present, apart=6.0):
    (x, y), (moved, truth) = toys.clusters(known, 0, apart=apart), toys.clusters(present, 1, True, apart)
    rows, labels = NewClasses(99).guess_labels(x, y, moved)
    return labels, np.where(np.isin(truth, known), truth, 99)[rows], len(truth)


@pytest.mark.parametrize("present", [range(7), range(9), range(12)])
def test_new_classes_are_found_whatever_their_share(present):
    labels, truth, count = guessed(range(6), present)
    assert (labels == truth).mean() > 0.93 and len(labels) > 0.8 * count
    assert (labels[truth == 99] == 99).mean() > 0.85


def test_missing_classes_do_not_take_most_new_samples():
    labels, truth, _ = guessed(range(6), range(2, 9))
    assert (labels[truth < 99] == truth[truth < 99]).mean() > 0.95
    assert (labels[truth == 99] == 99).mean() > 0.6


def test_classes_that_overlap_are_named_as_the_reason_for_finding_none(caplog):
    assert not len(guessed(range(6), range(9), apart=0.5)[0])
    assert "overlap too much" in caplog.text


@pytest.mark.parametrize(("known", "apart"), [(range(6), 6), (range(2), 6), (range(2), 2), (range(6), 2)])
def test_few_are_taken_for_new_where_none_is_even_if_the_classes_overlap(known, apart):
    assert (guessed(known, known, apart)[0] == 99).mean() <= 0.05


@pytest.mark.parametrize("rows", [[0], [0, 0, 0], [0, 50, 100]])
def test_a_tiny_target_gets_guesses(rows):
    x, y = toys.clusters(range(3), 0)
    taken, labels = NewClasses(3).guess_labels(x, y, x[rows])
    assert 0 < len(taken) == len(labels) <= len(rows)


@pytest.mark.parametrize("method", ["source_only", "dann", "linear", "trees"])
def test_every_learner_answers_unknown_in_predictions_evaluation_and_onnx(tmp_path, method):
    data = toys.write_open_set(tmp_path)
    train(toys.config_for(method, data, steps=300, extra_data=OPEN), tmp_path / "model", device="cpu")
    model, (x, truth) = Predictor.load(tmp_path / "model"), np.load(data["test"]).values()
    labels = model.predict(x)["label"].to_numpy()
    assert model.classes == (*"012345", "unknown")
    assert (right := (labels == np.where(truth < 6, truth.astype(str), "unknown")).mean()) > 0.85
    assert evaluate(model, data["test"]).accuracy == right
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    assert session.run(["label"], {session.get_inputs()[0].name: x})[0].tolist() == labels.tolist()


def test_the_users_labels_overrule_the_guesses(tmp_path):
    data = toys.write_open_set(tmp_path)
    x, truth = np.load(data["target"]).values()
    pd.DataFrame({"id": np.flatnonzero(truth == 8), "label": 0}).to_csv(tmp_path / "labels.csv", index=False)
    config = toys.config_for("linear", data, extra_data=OPEN)
    labels = train(config, device="cpu", labels=tmp_path / "labels.csv").predict(x)["label"]
    assert (labels[truth == 8] == "0").mean() > 0.9 < (labels[truth == 7] == "unknown").mean()


def test_a_sources_own_unknown_class_takes_the_new_ones():
    task = with_unknown("Unknown", "good")
    assert (task.classes, task.unknown) == (("Unknown", "good"), 0)


def test_a_typo_in_a_label_file_is_not_taken_for_a_new_class():
    with pytest.raises(InputError, match=r"scratched.*write unknown"):
        with_unknown("good", "scratched").labels.read("scrached", "row 2")


def test_images_need_a_frozen_backbone(images):
    with pytest.raises(InputError, match=r"unknown_classes needs.*frozen"):
        train(toys.config_for("dann", images, extra_data=OPEN), device="cpu")
