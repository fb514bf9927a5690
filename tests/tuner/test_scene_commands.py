"""What the commands do with masks and boxes, other than search them."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import shiftune
from box_toys import write_boxes
from homes import search_here
from scene_toys import scene, write_domain
from shiftune.jobs import package
from shiftune.specs.spec import load_spec

SMALL = {"model": {"backbone": "tiny", "image_size": 64}, "train": {"steps": 40, "batch_size": 4}}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_init_tells_masks_boxes_and_classes_apart(caplog):
    masks, boxes = write_domain(Path("masks"), 4), write_boxes("boxes", 6, form="voc")
    drafted = shiftune.init(masks, masks / "images")
    assert "2 classes: ground (0)" in drafted
    assert yaml.safe_load(drafted)["task"] == load_spec(yaml.safe_load(drafted)).task == "segmentation"
    assert yaml.safe_load(shiftune.init(boxes, masks))["task"] == "detection"
    for number, file in enumerate(sorted(Path(boxes, "images").iterdir())):
        folder = file.parent / ["cat", "dog"][number % 2]
        folder.mkdir(exist_ok=True)
        file.rename(folder / file.name)
    assert "task" not in yaml.safe_load(shiftune.init(boxes, masks / "images"))
    assert "To learn the boxes, set `task: detection`" in caplog.text


@pytest.mark.parametrize("audited", [False, True])
def test_a_job_takes_the_labels_but_not_the_target_s(audited):
    for name in ("old", "new"):
        write_domain(Path("set", name), 2)
        Path("set", name, "classes.txt").replace("set/classes.txt")
    local = set()
    data = {"source": "set/old", "target": "set/new"} | ({"audit": "set/new"} if audited else {})
    spec = load_spec({"name": "a", "data": data}, local=local)
    package.write_package(
        Path("job.zip"), spec, package.uploads_of(spec, local), "a-1", package.request_of(spec, None, {})
    )
    with zipfile.ZipFile("job.zip") as archive:
        names = {"/".join(name.split("/")[2:]) for name in archive.namelist() if name.startswith("uploads/")}
    assert {"old/masks/00.png", "classes.txt"} <= names
    assert any(name.endswith("new/images/00.png") for name in names)
    assert any("new/masks" in name for name in names) == audited


@pytest.mark.parametrize("target", ["masks", "boxes", "masks/t.csv"])
def test_a_target_s_labels_stay_here_although_the_source_is_elsewhere(target):
    write_boxes("boxes", 2)
    (write_domain(Path("masks"), 2) / "t.csv").write_text("mask,image\nmasks/00.png,images/00.png")
    local = set()
    spec = load_spec({"name": "a", "data": {"source": "s3://bucket/old", "target": target}}, local=local)
    package.write_package(
        Path("job.zip"), spec, package.uploads_of(spec, local), "a-1", package.request_of(spec, None, {})
    )
    with zipfile.ZipFile("job.zip") as archive:
        files = [Path(name) for name in archive.namelist() if name.startswith("uploads/")]
    assert {file.parent.name for file in files if file.name != "t.csv"} == {"images"}


@pytest.mark.parametrize(("shuffled", "result"), [(False, "ok"), (True, "fault")])
def test_doctor_finds_masks_that_belong_to_other_pictures(shuffled, result):
    source, target = write_domain(Path("old"), 32), write_domain(Path("new"), 16, 1, tint=40)
    if shuffled:
        for number in range(32):
            Image.fromarray(scene((7, number))[1]).save(source / f"masks/{number:02}.png")
    found = shiftune.doctor({"name": "a", "data": {"source": str(source), "target": str(target)}} | SMALL)
    assert [(check.name, check.result) for check in found.checks] == [("classifier", result), ("shift", "ok")]


def test_a_model_reads_files_and_memory_alike_and_sees_drift():
    write_domain(Path("old"))
    write_domain(Path("new"), 30, 1, tint=10)
    search = {"trials": 1, "baselines": 1}
    search_here({"name": "a", "data": {"source": "old", "target": "new"}, "search": search} | SMALL)
    shiftune.pull("a", "model")
    pictures, masks = zip(*(scene((1, number), tint=10) for number in range(30)), strict=True)
    from_files = shiftune.evaluate("model", "new")
    assert from_files.dice > 0.8
    for given in (
        (np.array(pictures), np.array(masks)),
        [*zip(map(Image.fromarray, pictures), masks, strict=True)],
    ):
        assert shiftune.evaluate("model", given).dice == from_files.dice
    assert not shiftune.drift("model", write_domain(Path("same"), 30, 2, tint=10)).shifted
    moved = shiftune.drift("model", write_domain(Path("moved"), 30, 2, tint=50))
    assert "colour" in [change.name for change in moved.changes]


def test_doctor_checks_boxes_too():
    data = {"source": str(write_boxes("old", 24)), "target": str(write_boxes("new", 16, 1, tint=40))}
    found = shiftune.doctor({"name": "a", "data": data} | SMALL)
    assert [(check.name, check.result) for check in found.checks] == [("classifier", "ok"), ("shift", "ok")]
