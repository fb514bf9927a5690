"""Tiny synthetic scenes: discs of each class's colour on a noisy ground, with their masks."""

import numpy as np
from PIL import Image

COLOURS = np.array([(90, 90, 90), (220, 60, 60), (60, 200, 80), (70, 90, 230), (230, 220, 70)])
NAMES = ("ground", "red", "green", "blue", "yellow")


def scene(seed, size=(48, 64), classes=2, tint=0):
    """Return a picture and the class of each pixel. `tint` shifts its colours, and leaves the mask."""
    random = np.random.default_rng(seed)
    rows, columns = np.indices(size)
    mask = np.zeros(size, np.uint8)
    for number in [*range(1, classes)] * 2:
        y, x = random.uniform(0.15, 0.85, 2) * size
        mask[np.hypot(rows - y, columns - x) < random.uniform(0.12, 0.2) * min(size)] = number
    pixels = COLOURS[mask] + random.normal(0, 8, (*size, 3)) + np.array([-tint, tint / 2, tint])
    return pixels.clip(0, 255).astype(np.uint8), mask


def write_domain(folder, count=12, seed=0, size=(48, 64), classes=2, tint=0, masks=True):
    """Write images/ and, if `masks`, masks/ and classes.txt."""
    for number in range(count):
        pixels, mask = scene((seed, number), size, classes, tint)
        save(pixels, folder / "images" / f"{number:02}.png")
        if masks:
            save(mask, folder / "masks" / f"{number:02}.png")
    if masks:
        (folder / "classes.txt").write_text("\n".join(NAMES[:classes]))
    return folder


def write_pair(folder, count=12, size=(48, 64), classes=2, tint=30):
    """Return a source, an unlabelled target, and that target with its masks."""
    return (
        write_domain(folder / "source", count, 0, size, classes),
        write_domain(folder / "target", count, 1, size, classes, tint, masks=False),
        write_domain(folder / "audit", count, 1, size, classes, tint),
    )


def save(image, file, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, **options)
