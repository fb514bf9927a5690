"""Each trial's plot of its losses. Pillow draws it, since matplotlib adds 2 s to a search of 20."""

import functools
import io
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

from shiftune_models.configuration.schedules import ALPHA_CURVE

History = Sequence[Mapping[str, float]]
Points = list[tuple[float, float]]

_SIZE = (800, 400)
_LEFT, _TOP, _RIGHT, _BOTTOM = 72, 32, 520, 352  # of the axes
_LEGEND, _LEGEND_ROW = 590, 20
_COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#bcbd22", "#17becf")
# A palette is quicker to compress. It starts with greys from black to white, so that letters blend.
_WHITE = 127
_GREYS = [round(255 * n / _WHITE) for n in range(_WHITE + 1) for _ in "rgb"]
_MOST_TICKS, _TICK = 8, 4
_MARGIN = 0.05


@dataclass(frozen=True)
class _Scale:
    """It maps the values from `low` to `high` onto the pixels from `start` to `end`."""

    low: float
    high: float
    start: int
    end: int

    @classmethod
    def of(cls, values: Sequence[float], start: int, end: int) -> "_Scale":
        low, high = min(values, default=0), max(values, default=1)
        size = max(abs(low), abs(high))
        is_flat = high - low <= 1e-4 * size  # as far as a tick's digits can show
        margin = _MARGIN * ((size or 1) if is_flat else high - low)
        return cls(low - margin, high + margin, start, end)

    def __call__(self, value: float) -> int:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start))

    def ticks(self) -> list[float]:
        least = (self.high - self.low) / _MOST_TICKS
        decade = 10.0 ** math.floor(math.log10(least))
        step = next(n * decade for n in (1, 2, 5, 10, 20) if n * decade >= least)
        return [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def loss_names(history: History) -> list[str]:
    """Return the losses of training. A log loss is none: it is measured on held-out samples."""
    names = dict.fromkeys(name for point in history for name in point)
    return [name for name in names if name.endswith("_loss") and not name.endswith("_log_loss")]


def curve(history: History, name: str) -> Points:
    return [(point["step"], point[name]) for point in history if math.isfinite(point.get(name, math.nan))]


def loss_plot(history: History, state: str) -> bytes:
    """Return a PNG of each loss against the step, with alpha on a second axis."""
    coloured = zip(loss_names(history), itertools.cycle(_COLOURS))
    losses = [(name.replace("_", " "), colour, curve(history, name)) for name, colour in coloured]
    losses.append(("domain loss at chance", "silver", curve(history, "domain_chance")))
    alphas = curve(history, ALPHA_CURVE)
    across = _Scale.of([point["step"] for point in history], _LEFT, _RIGHT)
    left = _Scale.of([y for *_, points in losses for _, y in points], _BOTTOM, _TOP)
    right = _Scale.of([y for _, y in alphas], _BOTTOM, _TOP) if alphas else None
    curves = [(label, colour, points, left) for label, colour, points in losses if points]
    curves += [("alpha, on the right", "black", alphas, right)] if right else []

    image = Image.new("P", _SIZE, _WHITE)
    image.putpalette(_GREYS)
    pen = ImageDraw.Draw(image)
    _axes(pen, across, left, right, state)
    for row, (label, colour, points, up) in enumerate(curves):
        _line(pen, [(across(x), up(y)) for x, y in points], colour)
        middle = _TOP + row * _LEGEND_ROW
        _line(pen, [(_LEGEND, middle), (_LEGEND + 24, middle)], colour)
        _write(pen, _LEGEND + 34, middle, label, 0)
    picture = io.BytesIO()
    image.save(picture, "png", compress_level=1)
    return picture.getvalue()


def _axes(pen: ImageDraw.ImageDraw, across: _Scale, left: _Scale, right: _Scale | None, title: str) -> None:
    pen.rectangle((_LEFT, _TOP, _RIGHT, _BOTTOM), outline="black")
    _write(pen, (_LEFT + _RIGHT) // 2, _TOP - 14, title, 0.5)
    _write(pen, (_LEFT + _RIGHT) // 2, _BOTTOM + 34, "step", 0.5)
    _write(pen, _LEFT - 8, _TOP - 14, "loss", 1)
    for tick in across.ticks():
        pen.line((across(tick), _BOTTOM, across(tick), _BOTTOM + _TICK), "black")
        _write(pen, across(tick), _BOTTOM + 15, f"{tick:g}", 0.5)
    for scale, edge, outward in ((left, _LEFT, -1), (right, _RIGHT, 1)):
        if scale:
            for tick in scale.ticks():
                pen.line((edge, scale(tick), edge + outward * _TICK, scale(tick)), "black")
                _write(pen, edge + 2 * outward * _TICK, scale(tick), f"{tick:g}", outward < 0)


def _line(pen: ImageDraw.ImageDraw, pixels: list[tuple[int, int]], colour: str) -> None:
    pen.line(pixels, colour, 2)
    for x, y in pixels:
        pen.ellipse((x - 2, y - 2, x + 3, y + 3), colour)


def _write(pen: ImageDraw.ImageDraw, x: int, middle: int, text: str, share_before: float) -> None:
    """Write the text so that `share_before` of it lies to the left of `x`."""
    letters = _rendered(text)
    pen.bitmap((round(x - share_before * letters.width), middle - letters.height // 2), letters, "black")


@functools.lru_cache(512)  # trials share most of their labels
def _rendered(text: str) -> Image.Image:
    font = ImageFont.load_default(14)
    letters = Image.new("L", (math.ceil(font.getlength(text)) + 1, 18))
    ImageDraw.Draw(letters).text((0, 0), text, 255, font)
    return letters
