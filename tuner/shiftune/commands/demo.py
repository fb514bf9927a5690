"""The demo: printed digits adapted to handwritten ones, from data that the dependencies ship."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits

from shiftune.commands.search import search
from shiftune.records import Best
from shiftune.system.home import home
from shiftune_models.arrays import Array
from shiftune_models.io.files import check_writable, staged, write_text

_FONTS = (
    *(f"DejaVuSans{style}" for style in ("", "-Bold", "-Oblique", "Mono", "Mono-Bold", "Mono-Oblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic")),
    *("cmr10", "cmss10", "cmtt10"),
)
_SIDE, _CANVAS, _COPIES = 16, 96, 12
_MIDDLE = (_CANVAS / 2, _CANVAS / 2)

SPEC = """\
name: demo
data:
  source: printed.npz       # labelled
  target: handwritten.npz   # its labels are not read
  audit: handwritten.npz    # reported, and never used to choose
method: dann
model:
  image_size: 16
train:
  steps: 600
search:
  trials: 12
  space:
    input_norm: fixed
    batch_norm: per_domain
"""


def printed_digits() -> tuple[Array, Array]:
    """Draw each digit in each of matplotlib's text fonts, tilted and thickened at random."""
    random = np.random.default_rng(0)
    images, labels = [], []
    for name in _FONTS:
        font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), 56)
        for digit in np.repeat(range(10), _COPIES):
            canvas = Image.new("L", (_CANVAS, _CANVAS))
            thickness = int(random.integers(0, 3))
            ImageDraw.Draw(canvas).text(_MIDDLE, str(digit), 255, font, "mm", stroke_width=thickness)
            canvas = canvas.rotate(random.uniform(-12, 12), Image.Resampling.BILINEAR)
            glyph = canvas.crop(canvas.getbbox())
            width = int(random.integers(9, 14))
            image = Image.new("L", (_SIDE, _SIDE))
            image.paste(glyph.resize((width, _SIDE), Image.Resampling.BILINEAR), ((_SIDE - width) // 2, 0))
            images.append(np.asarray(image))
            labels.append(digit)
    return np.stack(images), np.array(labels)


def handwritten_digits() -> tuple[Array, Array]:
    """Return scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak)."""
    digits = load_digits()
    return (digits.images * (255 / 16)).round().astype(np.uint8), digits.target


def write_demo(folder: Path) -> Path:
    """Write the demo's data and spec, unless they are there, and return the spec's path."""
    spec = folder / "demo.yaml"
    check_writable(spec)
    for name, make in (("printed", printed_digits), ("handwritten", handwritten_digits)):
        if not (folder / f"{name}.npz").exists():
            x, y = make()
            with staged(folder / f"{name}.npz") as scratch:
                np.savez_compressed(scratch, x=x, y=y)
    if not spec.exists():
        write_text(spec, SPEC)
    return spec


def demo(*, trials: int | None = None, show_progress: bool = True) -> Best:
    """Run a whole search, with no download and no server.

    >>> demo().verdict  # doctest: +SKIP
    'helped'
    """
    return search(write_demo(home() / "demo"), trials=trials, show_progress=show_progress)
