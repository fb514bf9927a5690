"""Pictures, as PNG. No user's text is read as mathematics."""

import io
import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from shiftune_models.arrays import Array
from shiftune_models.data.pictures import Grid, HeatMap, Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CAPTION_INCHES = 2.4
_THUMBNAIL_SIDE = 96


def draw(picture: Picture) -> bytes:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure()
    if isinstance(picture, Grid):
        _draw_grid(figure, picture)
    else:
        _draw_heat_map(figure, picture)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    return png.getvalue()


def _draw_grid(figure: "Figure", grid: Grid) -> None:
    columns = max(map(len, grid.rows.values()))
    figure.set_size_inches(_CAPTION_INCHES + 0.7 * columns, 0.75 * len(grid.rows))
    margin = _CAPTION_INCHES / figure.get_figwidth()
    for number, (caption, samples) in enumerate(reversed(grid.rows.items())):
        bottom, height = number / len(grid.rows), 1 / len(grid.rows)
        axes = figure.add_axes((margin, bottom + 0.04 * height, 1 - margin, 0.92 * height), anchor="W")
        strip = np.concatenate([_visible(sample) for sample in samples], axis=1)
        axes.imshow(strip, cmap="gray", vmin=0, vmax=1)
        axes.set_axis_off()
        middle = bottom + height / 2
        figure.text(0.97 * margin, middle, caption[:28], ha="right", va="center", parse_math=False)


def is_grid(path: Path) -> bool:
    """Return whether `draw` made this file of a grid, by its maker, its size and its captions' margin."""
    try:
        with Image.open(path, formats=["png"]) as image:
            margin = round(100 * _CAPTION_INCHES)
            # A figure's size is rounded down to whole pixels.
            has_size = (image.width - margin) % 70 in (0, 69) and image.height % 75 in (0, 74)
            if not (has_size and image.info.get("Software", "").startswith("Matplotlib")):
                return False
            pixels = np.asarray(image.convert("L"))
    except (OSError, Image.DecompressionBombError):
        return False
    return bool((pixels[:, margin - 4 : margin - 2] == 255).all() and (pixels[:, :margin] < 255).any())


def _visible(sample: Array) -> Array:
    """Stretch a sample from black to white, and give it a white edge."""
    edge = max(sample.shape[2] // 16, 1)
    return _for_display(np.pad(_stretched(sample), ((0, 0), (0, 0), (0, edge)), constant_values=1))


def _stretched(sample: Array) -> Array:
    sample = np.nan_to_num(sample.astype(np.float64))
    return (sample - sample.min()) / max(np.ptp(sample), 1e-12)


def _for_display(image: Array) -> Array:
    return image.transpose(1, 2, 0) if len(image) == 3 else image[0]


def _draw_heat_map(figure: "Figure", heat: HeatMap) -> None:
    figure.set_size_inches(4 + 0.8 * len(heat.columns), 1.2 + 0.5 * len(heat.rows))
    figure.set_layout_engine("constrained")
    axes = figure.add_subplot(title=heat.title)
    axes.imshow(heat.values, cmap="Blues", vmin=0, aspect="auto")
    axes.set_xticks(range(len(heat.columns)), heat.columns, parse_math=False)
    axes.set_yticks(range(len(heat.rows)), heat.rows, parse_math=False)
    for (row, column), value in np.ndenumerate(heat.values):
        if math.isfinite(value):
            colour = "white" if value > 0.6 * np.nanmax(heat.values) else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour)


def as_image(sample: Array) -> Image.Image:
    pixels = sample if sample.dtype == np.uint8 else (255 * _stretched(sample)).astype(np.uint8)
    return Image.fromarray(_for_display(pixels))


def thumbnail(sample: Array) -> bytes:
    image = as_image(sample)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    png = io.BytesIO()
    image.save(png, "png")
    return png.getvalue()
