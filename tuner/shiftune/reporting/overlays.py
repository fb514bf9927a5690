"""The baseline's and the winner's predictions, drawn over the target pictures on which they differ most."""

import io
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from PIL import Image

from shiftune.records import Selection
from shiftune.reporting.png import as_image
from shiftune_models.arrays import Array
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.overlays import Colour

_MOST_PICTURES = 6
_SIDE = 384
_INCHES, _LEGEND_COLUMNS, _MOST_LETTERS = 3.6, 4, 28


@dataclass(frozen=True)
class Sheet:
    titles: list[str]  # of the columns
    rows: list[tuple[str, list[Image.Image]]]  # a caption, and a panel for each title
    legend: list[tuple[str, Colour | None]]


@dataclass(frozen=True)
class Comparison:
    task: Task
    outputs: Mapping[str, Array]  # of one or two trials on the scoring sample, by their titles

    @classmethod
    def of(cls, task: Task, selection: Selection, outputs_of: Callable[[int], Array]) -> Self | None:
        """Return None if there is nothing to draw. A baseline that has won is shown beside a finalist."""
        if task.outputs.overlay is None or selection.winner is None:
            return None
        trials = {"Baseline": selection.baseline, "Winner": selection.winner}
        if selection.winner == selection.baseline:
            finalist = next((n for n in selection.finalists if n != selection.winner), None)
            trials = {"Baseline and winner": selection.winner, "First other finalist": finalist}
        return cls(task, {f"{role}: trial {n}": outputs_of(n) for role, n in trials.items() if n is not None})

    @cached_property
    def _predictions(self) -> list[Array]:
        return [self.task.outputs.predict(outputs) for outputs in self.outputs.values()]

    @cached_property
    def _agreement(self) -> Array:
        return self.task.selector.agreement(self._predictions[0], self._predictions[-1])

    def rows(self, among: Container[int] | None = None) -> list[int]:
        order = np.argsort(self._agreement, kind="stable").tolist()
        return [row for row in order if among is None or row in among][:_MOST_PICTURES]

    def sheet(self, backgrounds: Mapping[int, bytes], ids: list[str]) -> Sheet:
        """Choose among the rows that have a background. Another winner's may be all that is at hand."""
        draw, rows, colours = self.task.outputs.overlay, [], dict[int, Colour | None]()
        assert draw is not None
        for row in self.rows(backgrounds):
            picture = Image.open(io.BytesIO(backgrounds[row]), formats=["jpeg"]).convert("RGBA")
            panels = [picture]
            for predictions in self._predictions:
                overlay = draw(predictions[row], (picture.height, picture.width))
                panels.append(Image.alpha_composite(picture, Image.fromarray(overlay.pixels)))
                colours |= overlay.colours
            agreement = f" (agreement {self._agreement[row]:.0%})" if len(self.outputs) > 1 else ""
            rows.append((f"{ids[row]}{agreement}", panels))
        legend = [(self.task.labels.classes[number], colours[number]) for number in sorted(colours)]
        return Sheet(["The picture", *self.outputs], rows, legend)


def background(sample: Array) -> bytes:
    """Return a picture at the size that overlays are drawn at."""
    image = as_image(sample)
    return as_jpeg(image.resize([max(round(x * _SIDE / max(image.size)), 1) for x in image.size]))


def as_jpeg(image: Image.Image) -> bytes:
    """Photographs would make the page several times as large as PNG. Colour keeps its full resolution."""
    stream = io.BytesIO()
    image.convert("RGB").save(stream, "jpeg", quality=90, subsampling=0)
    return stream.getvalue()


def draw_sheet(sheet: Sheet) -> bytes:
    """Return it as one PNG, for MLflow. No user's text is read as mathematics."""
    from matplotlib.figure import Figure  # slow to import
    from matplotlib.patches import Patch

    heights = [_INCHES * min(panels[0].height / panels[0].width, 1) + 0.3 for _, panels in sheet.rows]
    margin = 0.5 + 0.25 * (len(sheet.legend) // _LEGEND_COLUMNS + 1)
    figure = Figure((_INCHES * len(sheet.titles), sum(heights) + margin), layout="constrained")
    grid = figure.subplots(len(sheet.rows), len(sheet.titles), squeeze=False, height_ratios=heights)
    for line, (caption, panels) in zip(grid, sheet.rows, strict=True):
        for axes, panel, title in zip(line, panels, [caption[-45:], *sheet.titles[1:]], strict=True):
            axes.imshow(panel)
            axes.set_axis_off()
            axes.set_title(title, fontsize=10, parse_math=False)
    if sheet.legend:
        fills = ["none" if colour is None else f"#{bytes(colour).hex()}" for _, colour in sheet.legend]
        swatches = [Patch(facecolor=fill, edgecolor="black") for fill in fills]
        names = [f" {name[:_MOST_LETTERS]}" for name, _ in sheet.legend]  # Matplotlib hides `_name`.
        legend = figure.legend(swatches, names, loc="outside upper center", ncols=_LEGEND_COLUMNS)
        for text in legend.get_texts():
            text.set_parse_math(False)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    return png.getvalue()
