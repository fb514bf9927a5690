"""Draws parts as two cameras see them. The new camera is warmer, dimmer and less sharp."""

import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter

PARTS = ("bolt", "plate", "washer")


def photograph(part: str, is_new: bool) -> Image.Image:
    belt, metal = ((150, 110, 70), (215, 175, 120)) if is_new else ((40, 45, 55), (200, 205, 215))
    image = Image.new("RGB", (48, 48), tuple(value + random.randint(-15, 15) for value in belt))
    pen, x, y = ImageDraw.Draw(image), random.randint(6, 18), random.randint(6, 18)
    if part == "washer":
        pen.ellipse((x, y, x + 24, y + 24), outline=metal, width=5)
    else:
        pen.rectangle((x, y, x + 24, y + (6 if part == "bolt" else 22)), fill=metal)
    return image.filter(ImageFilter.GaussianBlur(1.2 if is_new else 0.3))


random.seed(0)
for number in range(300):
    part = random.choice(PARTS)
    for folder, is_new in ((Path("old_camera", part), False), (Path("new_camera"), True)):
        folder.mkdir(parents=True, exist_ok=True)
        photograph(part, is_new).save(folder / f"{number:03}.jpg")
