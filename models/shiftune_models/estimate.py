"""What to expect of a model."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

Verdict = Literal["helped", "no_gain", "unsure"]
ERRORS = ("rmse", "mae")  # lower is better, and they are in the labels' unit
_FORMATS = {"rmse": ".3g", "mae": ".3g", "auroc": ".2f", "r2": ".3f"}
_TITLES = {"rmse": "RMSE", "mae": "MAE", "auroc": "AUROC", "macro_f1": "macro-F1", "r2": "R²"}
_TITLES |= {"miou": "mIoU", "dice": "Dice score", "ap50": "AP50", "map": "mAP", "macro_ap": "macro-AP"}
NO_ESTIMATE = "No honest estimate of how well it does on the target can be made without labels."


def title_of(metric: str) -> str:
    return _TITLES.get(metric, metric.replace("_", " "))


def show_number(value: float, form: str = ".4g") -> str:
    """Format a number, but write a large one without an exponent."""
    shown = format(value, form)
    return f"{float(shown):,.0f}" if "e+" in shown else shown


def show_figure(metric: str, figure: float, otherwise: str = ".0%") -> str:
    return show_number(figure, _FORMATS.get(metric, otherwise))


@dataclass(frozen=True)
class Estimate:
    """A model's `metric` on the target: its likeliest `value`, and a 90% interval from `low` to `high`.

    `labels` is the number of target labels that it rests on. With none, it is a rough guess.
    """

    metric: str
    value: float
    low: float
    high: float
    labels: int

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def shown(self, figure: float) -> str:
        return show_figure(self.metric, figure)

    @property
    def worst(self) -> float:
        return self.high if self.metric in ERRORS else self.low

    def lead(self, figure: float, other: float) -> float:
        """Return by how much a figure in this metric is better than another."""
        return other - figure if self.metric in ERRORS else figure - other

    def briefly(self) -> str:
        value, low, high = map(self.shown, (self.value, self.low, self.high))
        return f"{title_of(self.metric)} {value} ({low} to {high})"

    def __str__(self) -> str:
        basis = f"from {self.labels:,} labels" if self.labels else "a rough guess, made with no target label"
        name = f"an {title_of(self.metric)} of" if self.metric in ERRORS else title_of(self.metric)
        interval = f"90% interval {self.shown(self.low)} to {self.shown(self.high)}"
        return f"{name} {self.shown(self.value)} on the target ({interval}; {basis})"
