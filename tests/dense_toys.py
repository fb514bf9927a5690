"""Searches of a few seconds for masks and for boxes, in the current folder."""

import json
import shutil
from pathlib import Path

import box_toys
import scene_toys

TASKS = {"segmentation": "dice", "detection": "ap50"}  # each with its metric
COUNT = 10


def write(task, folder, seed, tint=0, count=COUNT):
    if task == "segmentation":
        return scene_toys.write_domain(Path(folder), count, seed, tint=tint)
    return box_toys.write_boxes(folder, count, seed, tint=tint)


def dense_spec(task, steps=40, **search):
    """The target's own labels lie beside it, as they often do."""
    write(task, "source", 0)
    for name in ("target", "audit"):
        write(task, name, 1, tint=30)
    return {
        "name": "toy",
        "data": {role: role for role in ("source", "target", "audit")},
        "model": {"backbone": "tiny", "image_size": 64},
        "train": {"steps": steps, "batch_size": 4, "precision": "fp32"},
        "search": {"baselines": 2} | search,
        "resources": {"gpus_per_trial": 0},
    }


def label_some(task, ids):
    """Give these pictures the audit's labels, in the folder `labels`."""
    folder, names = Path("labels"), [Path(name).name for name in ids]
    folder.mkdir()
    if task == "segmentation":
        for name in names:
            shutil.copy(Path("audit/masks", name), folder)
        return folder
    document = json.loads(Path("audit/annotations.json").read_text())
    document["images"] = [x for x in document["images"] if x["file_name"] in names]
    kept = {x["id"] for x in document["images"]}
    document["annotations"] = [x for x in document["annotations"] if x["image_id"] in kept]
    (folder / "annotations.json").write_text(json.dumps(document))
    return folder
