"""A detector from its search to COCO results, which pycocotools scores as `evaluate` and the audit do."""

import json

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import shiftune
from box_toys import WRITERS, box_scenes, write_boxes
from homes import search_here
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.reader import StoredSearch
from shiftune_models.errors import InputError

SEED, TINT = 1, 15


def test_from_boxes_in_any_format_to_coco_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources = {form: write_boxes(tmp_path / form, form=form) for form in WRITERS}
    target = write_boxes(tmp_path / "target", seed=SEED, tint=TINT)
    document = json.loads((target / "annotations.json").read_text()) | {"info": {}}
    for record in document["images"]:
        record["id"] = 100 - record["id"]
    for record in document["annotations"]:
        record["image_id"] = 100 - record["image_id"]
    (target / "annotations.json").write_text(json.dumps(document))
    spec = {
        "name": "toys",
        "data": {"source": "coco", "target": "target", "audit": "target"},
        "model": {"backbone": "tiny", "image_size": 64},
        "train": {"steps": 60},
        "search": {"trials": 1},
    }
    best = search_here(spec)
    model = shiftune.pull("toys", "model")

    results = shiftune.predict(model, target, "found.json")
    truth = COCO(str(target / "annotations.json"))
    measure = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    for step in (measure.evaluate, measure.accumulate, measure.summarize):
        step()
    figures = shiftune.evaluate(model, target)
    assert figures.ap50 > 0.3
    assert [figures.to_dict()[x] for x in ("map", "ap50")] == pytest.approx(measure.stats[:2], abs=1e-3)
    assert best.trial.audit["ap50"] == pytest.approx(figures.ap50, abs=0.01)
    assert "AP50" in str(figures)
    assert set(figures.to_frame()["class"]) == {"all", "brick", "leaf"}

    search = StoredSearch("toys", None)
    stored = Artifacts(search.client, search.run_of(best.trial.number)).folder / "target_predictions.json"
    named = [
        {(x["image_id"], x["file_name"]) for x in json.loads(own.read_text())} for own in (stored, results)
    ]
    assert named[0] == named[1]

    pictures, labels = box_scenes(seed=SEED, tint=TINT)
    dicts = [{"boxes": torch.tensor(x.corners), "labels": torch.tensor(x.classes + 1)} for x in labels]
    assert shiftune.evaluate(model, (pictures, dicts)).map == figures.map
    bare = write_boxes(tmp_path / "bare", seed=SEED, tint=TINT, form=None)
    assert shiftune.evaluate(model, bare, labels=target / "annotations.json").map == figures.map

    shiftune.predict(model, bare, results)
    with pytest.raises(InputError, match="not an earlier output"):
        shiftune.predict(model, target, target / "annotations.json")
    assert json.loads((target / "annotations.json").read_text()) == document

    baseline = search.config(search.trial(0))
    trained = [
        shiftune.train(baseline, f"{form}_model", source=str(x), track=False) for form, x in sources.items()
    ]
    assert len({own.model.weights() for own in trained}) == 1
