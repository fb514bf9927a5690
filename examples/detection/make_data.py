"""Writes fruit on a belt by day, with COCO's boxes, and by night, where only the answers have them."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

FRUIT = {"lime": (90, 180, 60), "orange": (240, 140, 30)}
WIDTH, HEIGHT = 128, 96
random = np.random.default_rng(0)


def write(folder: Path, count: int, light: tuple[float, float, float], labelled: bool) -> None:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    images, objects = [], []
    for number in range(1, count + 1):
        picture = Image.new("RGB", (WIDTH, HEIGHT), (120, 120, 125))
        for lane in range(random.integers(4)):  # Some pictures hold nothing.
            kind, size = int(random.integers(len(FRUIT))), int(random.integers(24, 38))
            left, top = 42 * lane + int(random.integers(5)), int(random.integers(HEIGHT - size))
            ImageDraw.Draw(picture).ellipse((left, top, left + size, top + size), [*FRUIT.values()][kind])
            box = {"image_id": number, "category_id": kind + 1, "bbox": [left, top, size, size]}
            objects.append({"id": len(objects) + 1, **box})
        pixels = np.array(picture) * light + random.normal(0, 6, (HEIGHT, WIDTH, 3))
        name = f"{number:03d}.jpg"
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / "images" / name)
        images.append({"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT})
    categories = [{"id": number, "name": name} for number, name in enumerate(FRUIT, 1)]
    if labelled:
        coco = {"images": images, "annotations": objects, "categories": categories}
        (folder / "annotations.json").write_text(json.dumps(coco))


NIGHT = (0.75, 0.75, 0.85)
write(Path("day"), 30, (1, 1, 1), labelled=True)
write(Path("night"), 24, NIGHT, labelled=False)
write(Path("night_answers"), 12, NIGHT, labelled=True)
