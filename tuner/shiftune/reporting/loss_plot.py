"""Each trial's plot of its losses."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shiftune.reporting.png import to_png


def loss_names(history: Sequence[Mapping[str, float]]) -> list[str]:
    """Of training. A log loss is measured on held-out samples."""
    names = dict.fromkeys(name for point in history for name in point)
    return [name for name in names if name.endswith("_loss") and not name.endswith("_log_loss")]


def loss_plot(history: Sequence[Mapping[str, float]], state: str) -> bytes:
    """A PNG of each loss against the step, with alpha on a second axis."""

    def plot(on: Axes, name: str, label: str, **style: Any) -> None:
        if points := [(x["step"], x[name]) for x in history if math.isfinite(x.get(name, math.nan))]:
            on.plot(*zip(*points, strict=True), marker=".", label=label, **style)

    figure = Figure(figsize=(8, 4))
    axes = figure.add_axes((0.09, 0.12, 0.56, 0.8), title=state, xlabel="step", ylabel="loss")
    for name in loss_names(history):
        plot(axes, name, name.replace("_", " "))
    plot(axes, "domain_chance", "domain loss at chance", color="silver")
    if any("alpha" in point for point in history):
        plot(axes.twinx(), "alpha", "alpha, on the right", color="black")
    if any(each.lines for each in figure.axes):
        figure.legend(loc="upper right", frameon=False)
    return to_png(figure)
