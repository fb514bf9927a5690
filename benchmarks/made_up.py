"""Seeded data of every kind, for timing. Seed 0 makes a source, and any other a shifted target.

Each writer takes a path without a suffix, a count of samples and a seed, and returns what to open.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

CLASSES = ("red", "green", "blue")
PICTURE = (320, 240)
_WORDS = "the a it was and of to very not this with for colour paint wall door looks came after day than more"


def _rows(count: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return ten columns of numbers, one with gaps, and two of categories, and each class's noisy score."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(count, 10))
    scores = values[:, :3] + values[:, 3:6] * values[:, 6:9] + random.normal(0, 0.5, (count, 3))
    frame = pd.DataFrame(values + 0.5 * bool(seed)).round(3).add_prefix("sensor ")
    frame.loc[random.random(count) < 0.05, "sensor 9"] = np.nan
    frame["line"] = random.choice(["north", "south", "east"], count)
    frame["maker"] = random.choice(list("ABCDEFGH"), count)
    return frame, scores


def _csv(frame: pd.DataFrame, place: Path) -> Path:
    path = place.with_suffix(".csv")
    frame.to_csv(path, index=False)
    return path


def table(place: Path, count: int, seed: int) -> Path:
    frame, scores = _rows(count, seed)
    return _csv(frame.assign(label=np.take(CLASSES, scores.argmax(axis=1))), place)


def several_labels(place: Path, count: int, seed: int) -> Path:
    frame, scores = _rows(count, seed)
    flags = (scores > 0.5) | (scores == scores.max(axis=1, keepdims=True))
    return _csv(frame.assign(label=[";".join(np.compress(own, CLASSES)) for own in flags]), place)


def texts(place: Path, count: int, seed: int) -> Path:
    """Write texts of 20 to 60 words, one of which is the class."""
    random, labels = np.random.default_rng(seed), np.resize(CLASSES, count)
    words = ([label, *random.choice(_WORDS.split(), random.integers(19, 60))] for label in labels)
    return _csv(
        pd.DataFrame({"text": [" ".join(random.permutation(x)) for x in words], "label": labels}), place
    )


def series(place: Path, count: int, seed: int) -> Path:
    """Write windows of six channels and 128 steps. The class sets the pitch."""
    random, labels = np.random.default_rng(seed), np.arange(count) % len(CLASSES)
    phases = 0.1 * (1 + labels[:, None, None]) * np.arange(128) + random.uniform(0, 7, (count, 6, 1))
    windows = np.sin(phases) + random.normal(0.3 * bool(seed), 0.5, phases.shape)
    path = place.with_suffix(".npz")
    np.savez(path, x=windows.astype(np.float32), y=labels)
    return path


def _discs(count: int, seed: int) -> Iterator[tuple[str, Image.Image, int, list[int]]]:
    """Yield a name, a picture of a disc on blotches, and the disc's class and corners."""
    random = np.random.default_rng(seed)
    for number in range(count):
        blotches = random.integers(0, 120, (6, 8, 3), np.uint8) + np.uint8(60 * bool(seed))
        picture, label = Image.fromarray(blotches).resize(PICTURE), number % len(CLASSES)
        corner = random.integers(0, 140, 2)
        box = [*corner.tolist(), *(corner + random.integers(40, 100)).tolist()]
        ImageDraw.Draw(picture).ellipse(box, CLASSES[label])
        yield f"{number:04}", picture, label, box


def _save(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def photos(place: Path, count: int, seed: int) -> Path:
    for name, picture, label, _ in _discs(count, seed):
        _save(picture, place / CLASSES[label] / f"{name}.jpg")
    return place


def masks(place: Path, count: int, seed: int) -> Path:
    for name, picture, label, box in _discs(count, seed):
        mask = Image.new("L", PICTURE)
        ImageDraw.Draw(mask).ellipse(box, 1 + label)
        _save(picture, place / "images" / f"{name}.jpg")
        _save(mask, place / "masks" / f"{name}.png")
    return place


def boxes(place: Path, count: int, seed: int) -> Path:
    images, objects = [], []
    for number, (name, picture, label, (left, top, right, bottom)) in enumerate(_discs(count, seed)):
        _save(picture, place / "images" / f"{name}.jpg")
        images.append(
            {"id": number, "file_name": f"{name}.jpg", "width": picture.width, "height": picture.height}
        )
        box = [left, top, right - left, bottom - top]
        objects.append({"id": number, "image_id": number, "category_id": label, "bbox": box})
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES)]
    coco = {"images": images, "annotations": objects, "categories": categories}
    (place / "annotations.json").write_text(json.dumps(coco))
    return place
