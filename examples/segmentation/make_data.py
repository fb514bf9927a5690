"""Draws cells as two microscopes see them. Only the old one's pictures have masks."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SIZE = (128, 96)
OLD = [(235, 225, 230), (215, 140, 170), (90, 60, 140)]  # the colour of each class
NEW = [(190, 200, 175), (160, 140, 140), (70, 80, 120)]
random = np.random.default_rng(0)


def write(folder: Path, count: int, colours: list[tuple[int, int, int]], labelled: bool) -> None:
    for number in range(count):
        mask = Image.new("L", SIZE)
        for x, y in random.uniform(0, SIZE, (4, 2)).tolist():
            ImageDraw.Draw(mask).ellipse((x - 22, y - 17, x + 22, y + 17), fill=1)
            ImageDraw.Draw(mask).ellipse((x - 9, y - 9, x + 9, y + 9), fill=2)
        pixels = random.normal(np.array(colours)[np.array(mask)], 10).clip(0, 255).astype(np.uint8)
        save(Image.fromarray(pixels), folder / "images" / f"{number:03}.jpg")
        if labelled:
            save(mask, folder / "masks" / f"{number:03}.png")


def save(image: Image.Image, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    image.save(file)


Path("classes.txt").write_text("background\ncell\nnucleus\n")
write(Path("old_microscope"), 20, OLD, labelled=True)
write(Path("new_microscope"), 12, NEW, labelled=False)
