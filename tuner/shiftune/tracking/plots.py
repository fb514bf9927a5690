"""A trial's loss plot."""

import io
import math
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure


def loss_plot(history: Sequence[Mapping[str, float]], state: str) -> bytes:
    """A PNG of each loss against the step, with alpha on a second axis."""
    figure = Figure(figsize=(7, 4))  # not pyplot, whose global state is not safe in a thread
    figure.subplots_adjust(left=0.09, right=0.89, bottom=0.12, top=0.92)
    axes = figure.add_subplot(xlabel="step", ylabel="loss", title=state)
    steps = [point["step"] for point in history]
    names = dict.fromkeys(name for point in history for name in point)

    def values(name: str) -> list[float]:
        return [point.get(name, math.nan) for point in history]

    lines = [
        axes.plot(steps, values(name), marker=".", label=name.replace("_", " "))[0]
        for name in names
        if name.endswith("_loss") and name != "source_log_loss"
    ]
    if "domain_loss" in names:
        lines.append(axes.axhline(math.log(2), color="grey", linestyle=":", label="domain loss at chance"))
    if "alpha" in names:
        right = axes.twinx()
        lines += right.plot(steps, values("alpha"), color="black", linestyle="--", linewidth=1, label="alpha")
        right.set(ylabel="alpha", ylim=(0, None))
    axes.set(xlim=(0, None), ylim=(0, None))
    if lines:
        axes.legend(handles=lines, loc="center right", fontsize="small")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()
