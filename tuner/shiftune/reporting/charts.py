"""The report's plots, as data URIs. Class names stay in the HTML, where the browser has fonts for them."""

import base64
import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from shiftune.records import TrialRecord
from shiftune.reporting.analysis import View
from shiftune.reporting.loss_plot import loss_names
from shiftune.reporting.png import to_png

History = Sequence[Mapping[str, float]]

COLOURS = {
    "winner": "#d55e00",
    "complete": "#0072b2",
    "outranked": "#9ec7e0",
    "stopped": "#cc79a7",
    "baseline": "#777777",
}
_PANEL_INCHES = (4.2, 3.2)
_COLUMNS = 3
_PLAIN = "{x:g}"  # powers of ten need matplotlib's mathematics, which is slow to start


def data_uri(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


class Charts:
    def __init__(self, records: Sequence[TrialRecord], winner: int | None) -> None:
        self._records, self._winner = records, winner
        self._scored = [record for record in records if record.score is not None]

    def progress(self) -> str | None:
        if not self._scored:
            return None
        figure, (axes,) = _panels(1, wide=True)
        self._scatter(axes, self._scored, [r.number for r in self._scored], [r.score for r in self._scored])
        finished = [r for r in self._scored if r.state == "complete" and not r.is_baseline]
        so_far = np.maximum.accumulate([r.score or 0.0 for r in finished])
        axes.step([r.number for r in finished], so_far, where="post", color="black", linewidth=1)
        axes.set(xlabel="trial", ylabel="score")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return self._finish(figure)

    def score_against(self, settings: Sequence[str]) -> str | None:
        trials = [record for record in self._scored if not record.is_baseline]
        if not settings:
            return None
        figure, panels = _panels(len(settings))
        for axes, name in zip(panels, settings, strict=True):
            own = [record for record in trials if name in record.params]
            values = [float(record.params[name]) for record in own]
            self._scatter(axes, own, values, [record.score for record in own])
            spans_decades = min(values) > 0 and max(values) > 20 * min(values)
            axes.set(xlabel=name, ylabel="score", xscale="log" if spans_decades else "linear")
            if spans_decades:
                axes.xaxis.set_major_formatter(_PLAIN)
        return self._finish(figure)

    def score_against_audit(self) -> str | None:
        audited = [record for record in self._scored if record.audited is not None]
        if not audited:
            return None
        figure, (axes,) = _panels(1, wide=True)
        accuracies = [100 * (record.audited or 0) for record in audited]
        self._scatter(axes, audited, [record.score for record in audited], accuracies)
        axes.set(xlabel="score", ylabel=f"audit {audited[0].audit_metric}, %")
        return self._finish(figure)

    def curves(self, histories: Mapping[int, History]) -> str | None:
        """A panel for each loss, alpha and the score. A numbered cross marks where a trial was stopped."""
        logged = [point for history in histories.values() for point in history]
        names = loss_names(logged) + [name for name in ("alpha", "score") if any(name in x for x in logged)]
        if not names:
            return None
        figure, panels = _panels(len(names))
        for axes, name in zip(panels, names, strict=True):
            for record in self._records:
                history = histories.get(record.number, ())
                points = [(p["step"], p[name]) for p in history if math.isfinite(p.get(name, math.nan))]
                if points:
                    self._curve(axes, record, points)
            axes.set(xlabel="step", ylabel=name.replace("_", " "))
            low, high = axes.dataLim.intervaly
            if name != "score" and high > 5:  # one wild trial would flatten the others
                axes.set_yscale("symlog", linthresh=1)
                axes.yaxis.set_major_formatter(_PLAIN)
                axes.set_ylim(bottom=min(low, 0))
        return self._finish(figure)

    def _curve(self, axes: Axes, record: TrialRecord, points: list[tuple[float, float]]) -> None:
        kind = self._kind(record)
        width, order = (2.2, 3) if kind == "winner" else (0.8, 2)
        axes.plot(*zip(*points, strict=True), color=COLOURS[kind], linewidth=width, zorder=order)
        if record.state != "complete":
            axes.plot(*points[-1], marker="x", color="black", markersize=5, zorder=4)
            axes.annotate(str(record.number), points[-1], (4, 0), textcoords="offset points", fontsize=7)

    def _kind(self, record: TrialRecord) -> str:
        if record.number == self._winner:
            return "winner"
        if record.is_baseline:
            return "baseline"
        return record.state if record.state in ("complete", "outranked") else "stopped"

    def _scatter(
        self, axes: Axes, records: Sequence[TrialRecord], x: Sequence[float | None], y: Sequence[float | None]
    ) -> None:
        kinds = [self._kind(record) for record in records]
        sizes = [90 if kind == "winner" else 28 for kind in kinds]
        axes.scatter(np.array(x), np.array(y), sizes, [COLOURS[kind] for kind in kinds], zorder=3)

    def _finish(self, figure: Figure) -> str:
        present = {self._kind(record) for record in self._records}
        keys = [_key(kind, colour) for kind, colour in COLOURS.items() if kind in present]
        figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
        return data_uri(to_png(figure))


def embeddings(views: Sequence[View]) -> str | None:
    if not views:
        return None
    figure = Figure(figsize=(5.5 * len(views), 5), layout="constrained")
    colours = {"source": COLOURS["complete"], "target": COLOURS["winner"]}
    for axes, view in zip(figure.subplots(1, len(views), squeeze=False)[0], views, strict=True):
        for points, colour in zip((view.source, view.target), colours.values(), strict=True):
            axes.scatter(*points.T, s=9, color=colour, alpha=0.6, linewidths=0)
        axes.set(title=view.title, xticks=[], yticks=[])
    keys = [_key(*entry) for entry in colours.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False)
    return data_uri(to_png(figure))


def _key(label: str, colour: str) -> Line2D:
    return Line2D([], [], marker="o", linestyle="", color=colour, label=label)


def _panels(count: int, wide: bool = False) -> tuple[Figure, list[Axes]]:
    columns, (width, height) = min(count, _COLUMNS), _PANEL_INCHES
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(width * (2 if wide else max(columns, 1.4)), height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for axes in panels:
        axes.grid(color="#e8e8e8")
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels
