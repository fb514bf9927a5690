"""A model of masks or boxes gives the same answers from its folder, from ONNX and from a server."""

import base64
import io
import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import box_toys
import scene_toys
from shiftune_models import InputError, Predictor, export, train
from shiftune_models.arrays import ragged
from shiftune_models.configuration.config import Member
from shiftune_models.data.scenes import Scene
from shiftune_models.nets.tiles import TILE
from shiftune_models.serving import Served
from shiftune_models.tasks.detection.boxes import Boxes, partners
from toys import drafted

TINY = {"backbone": "tiny", "image_size": 64}
# These are as it was trained, enlarged, shrunk, stretched, and tall.
SIZES = [(48, 64), (37, 51), (131, 90), (9, 70), (200, 30)]
MOSAIC = (1, TILE // 64 + 2)  # of pictures down and across


def saved(config, folder):
    train(replace(config, train=replace(config.train, batch_size=4)), folder / "model", device="cpu")
    return Predictor.load(folder / "model", "cpu")


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    """It is an ensemble of two."""
    folder = tmp_path_factory.mktemp("masks")
    source, target, _ = scene_toys.write_pair(folder, classes=3)
    config = drafted("ensemble", {"source": source, "target": target}, 50, TINY)
    small = {"crop": 48, "decoder_width": 32}
    members = Member(0, 3, "source_only", small, 0), Member(1, 1, "matched", {**small, "style": "colour"}, 1)
    return saved(replace(config, members=members), folder)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    places = {
        name: box_toys.write_boxes(folder / name, seed=n) for n, name in enumerate(["source", "target"])
    }
    return saved(drafted("source_only", places, 60, TINY, crop=48, decoder_width=32), folder)


def as_request(pictures):
    files = [io.BytesIO() for _ in pictures]
    for picture, file in zip(pictures, files, strict=True):
        Image.fromarray(picture).save(file, "png")
    return [base64.b64encode(file.getvalue()).decode() for file in files]


def answers(predictor, pictures, folder):
    """Yield each picture's output, what ONNX gives for it, and its served row."""
    session = onnxruntime.InferenceSession(export(predictor, folder / "model.onnx"))
    names = [output.name for output in session.get_outputs()]
    served = json.loads(Served(predictor).predict(as_request(pictures)).to_json(orient="records"))
    outputs = predictor.probabilities([*map(Image.fromarray, pictures)])
    for picture, output, row in zip(pictures, outputs, served, strict=True):
        assert output.size == picture.shape[:2]
        found = session.run(None, {"images": np.float32([picture]).transpose(0, 3, 1, 2) / 255})
        yield output, dict(zip(names, found, strict=True)), row


def test_masks_agree_everywhere(segmenter, tmp_path):
    scenes = [scene_toys.scene(n, size, 3, tint=30) for n, size in enumerate(SIZES)]
    mosaic = np.tile(scenes[0][0], (*MOSAIC, 1))[:, :-3], np.tile(scenes[0][1], MOSAIC)[:, :-3]
    pictures, truths = zip(*scenes, mosaic, strict=True)
    for (mask, exported, row), truth in zip(answers(segmenter, pictures, tmp_path), truths, strict=True):
        assert np.mean(mask.array() == truth) > 0.9 and mask.array().any()
        # ONNX Runtime's resizing can differ from Pillow's by one grey level, which decides a near tie.
        assert np.sum(exported["mask"] != mask.array()) <= max(0.001 * truth.size, 1)
        assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(row["mask"]))), mask.array())


def test_boxes_agree_everywhere(detector, tmp_path):
    pictures = [box_toys.box_scenes(1, n, size)[0][0] for n, size in enumerate(SIZES[:3])]
    pictures.append(np.hstack(box_toys.box_scenes(MOSAIC[1], 9)[0])[:, :-3])
    for ours, exported, row in answers(detector, pictures, tmp_path):
        theirs = Boxes(ours.size, exported["boxes"], exported["classes"], exported["scores"])
        (rows,) = partners(ours, theirs, [0.98])
        assert sorted(rows) == [*range(len(theirs.scores))] and row["count"] >= 2
        np.testing.assert_allclose(theirs.scores[rows], ours.scores, atol=2e-3)
        served = np.array([box["bbox"] for box in json.loads(row["boxes"])])
        np.testing.assert_allclose(served[:, :2] + served[:, 2:], ours.corners[:, 2:], atol=0.02)


def test_an_ensemble_averages_maps_and_decodes_once(segmenter):
    pixels = scene_toys.scene(0, classes=3, tint=60)[0]
    rows = segmenter.encoder.encode(ragged([Scene(pixels, (48, 64)).row()]))
    first, second = (member.maps(rows[0]) for member in segmenter.model.models)
    mean = 0.75 * first + 0.25 * second
    (mask,) = segmenter.model.infer(rows).outputs
    assert not torch.equal(first.argmax(0), second.argmax(0))
    assert np.array_equal(mask.array(), (mean * (1 - mean.mean((1, 2), keepdim=True) / 3)).argmax(0))
    assert mask.certainty == pytest.approx(mean.amax(0).mean().item())


def test_only_masks_of_much_larger_pictures_are_sketched_small(segmenter, detector):
    pixels = scene_toys.scene(0)[0]
    rows = segmenter.encoder.encode(ragged([Scene(pixels, size).row() for size in [(96, 128), (480, 640)]]))
    assert [mask.size for mask in segmenter.model.sketch(rows).outputs] == [(96, 128), (48, 64)]
    assert [boxes.size for boxes in detector.model.sketch(rows).outputs] == [(96, 128), (480, 640)]


def test_pictures_of_several_sizes_may_come_as_an_array_of_objects(segmenter):
    pictures = [scene_toys.scene(0, size, 3)[0] for size in SIZES[:2]]
    assert segmenter.predict(np.fromiter(pictures, object)).equals(segmenter.predict(pictures))


def test_there_is_no_column_for_each_class(segmenter):
    with pytest.raises(InputError, match="no column for each class"):
        segmenter.predict([Image.new("RGB", (20, 20))], probabilities=True)
