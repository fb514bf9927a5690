"""Searching a user's own segmenter or detector, and using the winner."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.metrics import jaccard_score

import box_toys
import dense_loops
import scene_toys
import shiftune
import shiftune_models
from homes import search_here
from shiftune_models import Run
from shiftune_models.inputs import kind_of
from shiftune_models.serving import Served


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(dense_loops.__file__, tmp_path)


def searched(function, trials, **data):
    search = {"trials": trials, "baselines": 1, "concurrency": 1}
    spec = {"name": "own", "function": f"dense_loops:{function}", "search": search, "data": data}
    return search_here(spec | {"resources": {"gpus_per_trial": 0}}, report=True), shiftune.trials("own")


def repeated(best, function):
    """Return the model that production trains, which has to be the winner's bit for bit."""
    best.config.save("best.yaml")
    model = function(Run.load("best.yaml", device="cpu")).eval()
    pulled = safetensors.torch.load_file(shiftune.pull("own", "model") / "weights.safetensors")
    torch.testing.assert_close(pulled, dict(model.state_dict()), rtol=0, atol=0)
    return model


def test_a_segmenter_is_searched_and_predicts_masks_at_each_pictures_own_size(tmp_path):
    audit = scene_toys.write_domain(tmp_path / "audit", 8, 1, classes=3, tint=30)
    best, records = searched("train_segmenter", 3, target="audit", audit="audit")
    assert best.config.data.task == "segmentation" and best.estimate is None
    assert [x.method for x in records if not x.is_baseline] == ["dann", "coral", "dann"]
    assert {x.params["lambda_self_training"] for x in records if not x.is_baseline} == {0.1, 1}

    pictures, masks = map(torch.stack, zip(*dense_loops.masked(8, 1, 30), strict=True))
    found = repeated(best, dense_loops.train_segmenter)(pictures)["out"].argmax(1)
    miou = jaccard_score(masks.ravel(), found.ravel(), average="macro")
    assert miou > 0.7 and best.trial.audit["miou"] == pytest.approx(miou, abs=1e-4)
    factory = {"allow_factory": "dense_loops:segmenter"}
    assert shiftune_models.evaluate("model", audit, **factory).to_dict()["miou"] == pytest.approx(
        miou, abs=1e-4
    )

    large = scene_toys.write_domain(tmp_path / "large", 2, 3, (96, 128), classes=3, tint=30)
    shiftune.predict("model", large, "out", **factory)
    written, truth = (np.array(Image.open(x)) for x in ("out/00.png", large / "masks/00.png"))
    assert written.shape == (96, 128) and (written == truth).mean() > 0.9


def test_a_detector_is_searched_and_predicts_boxes(tmp_path):
    audit = box_toys.write_boxes(tmp_path / "audit", 6, 1, tint=30)
    best, records = searched("train_detector", 2, audit="audit")
    assert best.config.data.task == "detection"
    assert [x.method for x in records if not x.is_baseline] == ["dann", "coral"]
    assert best.trial.audit["ap50"] > 0.3

    model = repeated(best, dense_loops.train_detector)
    (wanted,) = model([dense_loops.boxed(1, 1, 30)[0][0]])
    factory = {"allow_factory": "dense_loops:detector"}
    figures = shiftune_models.evaluate("model", audit, **factory).to_dict()
    assert figures["ap50"] == pytest.approx(best.trial.audit["ap50"])
    shiftune.predict("model", audit, "found.json", **factory)
    first = json.loads(Path("found.json").read_text())[0]
    assert (first["image_id"], first["category_id"]) == (1, wanted["labels"][0])
    assert first["label"] == box_toys.CLASSES[first["category_id"] - 1]
    assert first["bbox"][:2] == pytest.approx(wanted["boxes"][0, :2].tolist(), abs=0.01)

    predictor = shiftune.Predictor.load("model", **factory)  # `promote` sends it this, though any size does.
    example = kind_of(predictor.config.model).memory.example_request(predictor.config)
    assert Served(predictor).predict(example).columns[-2:].tolist() == ["boxes", "count"]
