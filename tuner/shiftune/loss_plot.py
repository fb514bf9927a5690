"""Each trial's plot of its losses. It is drawn with Pillow: matplotlib takes longer than a short trial."""

import io
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.colors import TABLEAU_COLORS
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont

# In pixels of a drawing that is then halved, which smooths its lines.
_SIZE, _LEFT, _RIGHT, _TOP, _BOTTOM = (1600, 800), 130, 1120, 70, 700
_LEGEND, _ROW, _FONT_SIZE = 1270, 38, 24


@dataclass(frozen=True)
class _Axis:
    ticks: list[float]
    start: int
    end: int

    @classmethod
    def covering(cls, values: Sequence[float], start: int, end: int) -> "_Axis":
        low, high = min([0, *values]), max([0, *values])
        locator = MaxNLocator(6, steps=[1, 2, 5, 10])
        return cls([float(x) for x in locator.tick_values(low, high if high > low else 1)], start, end)

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return self.start + share * (self.end - self.start)


def loss_plot(history: Sequence[Mapping[str, float]], state: str) -> bytes:
    """A PNG of each loss against the step, with alpha on a second axis."""

    def curve(name: str) -> dict[float, float]:
        return {point["step"]: point[name] for point in history if math.isfinite(point.get(name, math.nan))}

    names = dict.fromkeys(name for point in history for name in point)
    shown = [name for name in names if name.endswith("_loss") and not name.endswith("_log_loss")]
    lines = [
        (name.replace("_", " "), curve(name), colour)
        for name, colour in zip(shown, itertools.cycle(map(str, TABLEAU_COLORS.values())))
    ]
    if chance := curve("domain_chance"):
        lines.append(("domain loss at chance", chance, "silver"))
    steps = _Axis.covering([point["step"] for point in history], _LEFT, _RIGHT)
    losses = _Axis.covering([y for _, points, _ in lines for y in points.values()], _BOTTOM, _TOP)
    alphas = _Axis.covering(list(curve("alpha").values()), _BOTTOM, _TOP)

    image = Image.new("RGB", _SIZE, "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(_FONT_SIZE)

    def write(text: str, x: float, y: float, anchor: str) -> None:
        pen.text((x, y), text, "black", font, anchor)

    write(state, (_LEFT + _RIGHT) / 2, _TOP - 20, "ms")
    write("step", (_LEFT + _RIGHT) / 2, _BOTTOM + 55, "mt")
    write("loss", _LEFT - 12, _TOP - 30, "rs")
    for tick in steps.ticks:
        write(f"{tick:g}", steps.at(tick), _BOTTOM + 15, "mt")
    for tick in losses.ticks:
        pen.line([(_LEFT, losses.at(tick)), (_RIGHT, losses.at(tick))], "whitesmoke", 2)
        write(f"{tick:g}", _LEFT - 12, losses.at(tick), "rm")
    if "alpha" in names:
        lines.append(("alpha, on the right", curve("alpha"), "black"))
        write("alpha", _RIGHT + 12, _TOP - 30, "ls")
        for tick in alphas.ticks:
            write(f"{tick:g}", _RIGHT + 12, alphas.at(tick), "lm")
    pen.rectangle([_LEFT, _TOP, _RIGHT, _BOTTOM], outline="grey", width=2)
    for row, (label, points, colour) in enumerate(lines):
        axis = alphas if colour == "black" else losses
        places = [(steps.at(step), axis.at(value)) for step, value in points.items()]
        pen.line(places, colour, 4)
        for place in places:
            pen.circle(place, 5, colour)
        pen.line([(_LEGEND - 40, _TOP + row * _ROW), (_LEGEND - 10, _TOP + row * _ROW)], colour, 6)
        write(label, _LEGEND, _TOP + row * _ROW, "lm")
    picture = io.BytesIO()
    image.reduce(2).save(picture, "png", compress_level=1)
    return picture.getvalue()
