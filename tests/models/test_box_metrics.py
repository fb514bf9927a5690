"""Detection's metrics against pycocotools, and its outputs."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from box_toys import box_scenes, boxes, coco_document
from shiftune_models.data.domains import Labelled
from shiftune_models.errors import InputError
from shiftune_models.tasks import stored_task
from shiftune_models.tasks.detection.boxes import as_array
from shiftune_models.tasks.detection.task import Detection
from shiftune_models.tasks.parts import Numbering, TypedLabels
from shiftune_models.tasks.strata import label_ranks

TASK = Detection(("a", "b", "c", "d"))
SIZE = (60, 60)


def random_corners(random, count):
    """They lie on a coarse grid, so that overlaps tie, and land exactly on thresholds."""
    starts = 2 * random.integers(0, 12, (count, 2))
    return np.hstack([starts, starts + 2 * random.integers(2, 10, (count, 2))]).astype(float)


def hard_case(seed, count=12):
    """Return outputs and labels with crowds, equal scores, empty pictures, and over 100 boxes of a class."""
    random = np.random.default_rng(seed)
    outputs, labels = [], []
    for number in range(count):
        objects, crowds = random.integers(0, 9) * (number != 1), random.integers(0, 3)
        truth = boxes(random_corners(random, objects), random.integers(0, 3, objects), size=SIZE)
        truth = replace(
            truth, crowds=random_corners(random, crowds), crowd_classes=random.integers(0, 4, crowds)
        )
        near = np.tile(truth.corners, (2, 1)) + random.integers(0, 2, (2 * objects, 4))
        stray = 450 if number == 2 else random.integers(0, 10)
        classes = np.append(np.tile(truth.classes, 2), random.choice([0, 1, 3], stray))
        scores = random.integers(1, 20, len(classes)) / 20
        found = boxes(np.vstack([near, random_corners(random, stray)]), classes, scores, SIZE)
        outputs.append(found.only(np.full(len(classes), number != 3)))
        labels.append(truth)
    return as_array(outputs), as_array(labels)


def by_pycocotools(outputs, labels, folder):
    names = [f"{number}.png" for number in range(len(labels))]
    truth = COCO()
    truth.dataset = coco_document(dict(zip(names, labels, strict=True)), TASK.classes) | {"info": {}}
    truth.createIndex()
    TASK.outputs.writer.write(folder / "found.json", [(names, outputs)], Numbering())
    measure = COCOeval(truth, truth.loadRes(str(folder / "found.json")), "bbox")
    measure.params.areaRng = measure.params.areaRng[:1]
    measure.evaluate()
    measure.accumulate()
    precisions = measure.eval["precision"][..., 0, -1]
    return precisions[0][precisions[0] > -1].mean(), precisions[precisions > -1].mean()


@pytest.mark.parametrize("seed", range(6))
def test_average_precision_is_that_of_pycocotools(seed, tmp_path):
    outputs, labels = hard_case(seed)
    ap50, mean = by_pycocotools(outputs, labels, tmp_path)
    assert 0 < mean < ap50 < 1
    assert TASK.metrics.score("ap50", outputs, labels) == pytest.approx(ap50, abs=1e-12)
    assert TASK.metrics.score("map", outputs, labels) == pytest.approx(mean, abs=1e-12)


def test_the_report_has_each_class_that_has_objects():
    outputs, labels = hard_case(0)
    report = TASK.metrics.report(outputs, labels)
    assert list(report["per_class"]) == ["a", "b", "c"]
    assert report["per_class"]["c"]["support"] == sum((own.classes == 2).sum() for own in labels)
    for name in ("ap50", "map"):
        low, high = report["intervals"][name]
        assert low < report[name] == pytest.approx(TASK.metrics.score(name, outputs, labels))
        assert (
            high > np.mean([own[name] for own in report["per_class"].values()]) == pytest.approx(report[name])
        )


def test_a_few_right_pictures_leave_doubt():
    labels = box_scenes(3)[1]
    low, high = TASK.metrics.report(labels, labels)["intervals"]["ap50"]
    assert low < 0.9 < high == 1


def test_a_weight_counts_as_so_many_copies():
    outputs, labels = hard_case(1)
    random = np.random.default_rng(0)
    outputs = as_array(replace(own, scores=random.random(len(own.scores))) for own in outputs)
    weights = random.integers(0, 3, len(labels))
    copied = TASK.metrics.score("map", outputs.repeat(weights), labels.repeat(weights))
    assert TASK.metrics.score("map", outputs, labels, weights) == pytest.approx(copied)


def test_a_picture_of_over_100_objects_can_be_found_whole():
    crowded = as_array([boxes([(3 * n, 0, 3 * n + 2, 2) for n in range(150)], size=(2, 450))])
    assert TASK.metrics.score("map", crowded, crowded) == 1


def test_a_pictures_score_is_its_f1():
    one, other, far = (0, 0, 10, 10), (20, 0, 30, 10), (40, 20, 50, 30)
    crowded = replace(boxes([one]), crowds=np.array([(35, 15, 60, 40)]), crowd_classes=np.array([0]))
    cases = [
        (boxes([one, one, far]), boxes([one, other]), 2 / 5),
        (boxes([one], [1]), boxes([one]), 0),
        (boxes([one, far]), crowded, 1),
        (boxes([one]), boxes(), 0),
        (boxes(), boxes(), 1),
    ]
    found, truth, expected = zip(*cases, strict=True)
    assert TASK.metrics.sample_scores(as_array(found), as_array(truth)).tolist() == list(expected)
    assert TASK.metrics.score("ap50", as_array(found[3:]), as_array(truth[3:])) == 0
    assert TASK.metrics.score("ap50", as_array(found[4:]), as_array(truth[4:])) == 1


def test_fusion_weighs_corners_by_score_and_marks_down_what_one_model_found():
    first = as_array([boxes([(0, 0, 10, 10), (30, 30, 40, 40)], scores=[0.9, 0.8]), boxes()])
    second = as_array([boxes([(2, 0, 12, 10), (30, 30, 40, 40)], [0, 1], [0.3, 0.2]), boxes()])
    fused, empty = TASK.outputs.average(iter([first, second]))
    assert fused.scores.tolist() == pytest.approx([0.6, 0.4, 0.1])
    assert fused.classes.tolist() == [0, 0, 1]
    assert fused.corners[0].tolist() == pytest.approx([0.5, 0, 10.5, 10])
    assert empty == boxes()
    assert TASK.outputs.average([first, second], [0.25, 0.75])[0].scores[0] == pytest.approx(0.45)
    assert len(TASK.outputs.predict(as_array([fused]))[0].scores) == 2


def test_fusion_keeps_overlapping_neighbours_apart():
    neighbours = as_array([boxes([(0, 0, 10, 10), (1, 0, 11, 10)], scores=[0.75, 0.5])])
    assert TASK.outputs.average([neighbours] * 3)[0] == neighbours[0]


def test_outputs_labels_and_the_task_survive_storage():
    outputs, labels = hard_case(2)
    outputs = TASK.outputs.average([outputs])
    for own in (outputs, outputs[:0]):
        assert TASK.outputs.from_arrays(TASK.outputs.to_arrays(own)).tolist() == own.tolist()
    texts = [*map(TASK.labels.write, labels)]
    assert [TASK.labels.write(TASK.labels.read(text, "here")) for text in texts] == texts
    fitted = Detection.fit(TypedLabels(texts, Path()), "source", None)
    assert stored_task(json.loads(json.dumps(fitted.to_dict()))) == fitted


def test_labels_are_ranked_and_hashed_by_their_content():
    first, again, other = (box_scenes(seed=seed)[1] for seed in (0, 0, 1))
    hashes = [Labelled("", own, np.zeros(12, bool), TASK).content_hash() for own in (first, again, other)]
    assert hashes[0] == hashes[1] != hashes[2]
    ranks = label_ranks(np.concatenate([first, again[::-1]]))
    assert ranks[:12].tolist() == ranks[:11:-1].tolist()
    assert len(set(ranks)) == 11  # Two pictures are empty.


def test_a_picture_is_stratified_by_its_rarest_class():
    one = (0, 0, 5, 5)
    labels = as_array([boxes([one, one], [0, 1]), boxes([one], [0]), boxes()])
    task = Detection.fit(TypedLabels([*map(TASK.labels.write, labels)], Path()), "source", None)
    assert [task.labels.strata[n] for n in task.labels.stratify(labels)] == ["b", "a", "no object"]


def test_a_class_that_the_source_lacks_is_missed_and_cannot_be_trained_on():
    labels = as_array([boxes([(0, 0, 5, 5), (9, 9, 20, 20)], [0, 1])])
    typed, task = TypedLabels([*map(TASK.labels.write, labels)], Path("new")), Detection(("a",))
    assert task.metrics.score("ap50", as_array([boxes([(0, 0, 5, 5)])]), task.labels.encode(typed)) == 0.5
    with pytest.raises(InputError, match="source lacks: 'b'"):
        task.labels.encode(typed, for_training=True)


def test_results_take_the_inputs_own_ids_or_else_the_sources(tmp_path):
    writer = Detection(("a", "b"), category_ids=(7, 3)).outputs.writer
    answers = [(["x.png", "y.png"], as_array([boxes([(1, 2, 4, 8)], [n], [0.5]) for n in (0, 1)]))]

    def ids(numbering):
        writer.write(tmp_path / "found.json", answers, numbering)
        return [(x["image_id"], x["category_id"]) for x in json.loads((tmp_path / "found.json").read_text())]

    assert ids(Numbering()) == [(1, 7), (2, 3)]
    assert ids(Numbering({"y.png": 1}, {"B": 7, "other": 8})) == [(2, 9), (1, 7)]
    assert json.loads((tmp_path / "found.json").read_text())[0] == {
        **{"image_id": 2, "category_id": 9, "bbox": [1, 2, 3, 6]},
        **{"score": 0.5, "file_name": "x.png", "label": "a"},
    }


@pytest.mark.parametrize("found", [boxes(), boxes([(1, 2, 4, 8)] * 2)])
def test_results_replace_only_results_as_they_were_written(found, tmp_path):
    path, writer = tmp_path / "found.json", TASK.outputs.writer
    writer.write(path, [(["x.png"], as_array([found]))], Numbering())
    writer.check(path)
    path.write_text(json.dumps(json.loads(path.read_text())))
    with pytest.raises(InputError, match="not an earlier output"):
        writer.check(path)
    with pytest.raises(InputError, match=r"such as found\.json"):
        writer.check(path.with_suffix(".csv"))
