"""Overlays of the baseline and the winner."""

import io

import numpy as np
from PIL import Image

from box_toys import boxes
from shiftune.records import Selection
from shiftune.reporting.overlays import Comparison, background, draw_sheet
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.tasks.detection.task import Detection
from shiftune_models.tasks.segmentation.mask import Mask
from shiftune_models.tasks.segmentation.task import Segmentation

BLACK = background(np.zeros((3, 48, 64), np.uint8))  # It is drawn six times as large.
IDS = [f"$\\picture_{row}$" for row in range(9)]


def compared(task, outputs, winner=1, finalists=(1,)):
    selection = Selection(winner=winner, baseline=0, finalists=[*finalists])
    return Comparison.of(task, selection, lambda number: np.array(outputs[number]))


def left_columns(count):
    return Mask.of(np.tile(2 * (np.arange(64) < count), (48, 1)))


def test_masks_are_drawn_where_the_two_differ_most_in_the_legends_colours():
    outputs = [[left_columns(20)] * 9, [left_columns(20 + n) for n in (0, 8, 1, 7, 2, 6, 3, 5, 4)]]
    comparison = compared(Segmentation(("ground", "unseen", "$\\nonsense$")), outputs)
    assert comparison.rows() == [1, 3, 5, 7, 8, 6]
    sheet = comparison.sheet(dict.fromkeys(range(9), BLACK), IDS)
    (ground, clear), (_, colour) = sheet.legend
    assert (ground, clear) == ("ground", None)
    plain, baseline, winner = (np.array(panel)[100, :, :3] for panel in sheet.rows[0][1])
    assert [x.any(axis=1).sum() for x in (plain, baseline, winner)] == [0, 6 * 20, 6 * 28]
    np.testing.assert_allclose(winner[0] / winner[0].max(), np.divide(colour, max(colour)), atol=0.02)
    assert Image.open(io.BytesIO(draw_sheet(sheet))).height > 1000  # No name was read as mathematics.


def test_confident_boxes_are_drawn_at_their_places():
    found = boxes([(10, 5, 30, 25), (40, 30, 60, 45)], [1, 0], [0.9, 0.01])
    sheet = compared(Detection(("brick", "leaf")), [[boxes()], [found]]).sheet({0: BLACK}, IDS)
    ((name, colour),) = sheet.legend
    places = np.argwhere((np.array(sheet.rows[0][1][2])[..., :3] == colour).all(axis=2))
    assert (name, *places.min(axis=0), *places.max(axis=0)) == ("leaf", 30, 60, 150, 180)


def test_a_baseline_that_wins_is_shown_beside_a_finalist_and_classes_have_no_overlays():
    outputs = [[left_columns(n)] for n in range(3)]
    shown = compared(Segmentation(("a", "b", "c")), outputs, winner=0, finalists=(0, 2))
    assert [*shown.outputs] == ["Baseline and winner: trial 0", "First other finalist: trial 2"]
    assert compared(Classification(("a", "b")), outputs) is None
