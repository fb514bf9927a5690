"""What `doctor` found, as data and as text."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

DIAGNOSIS_VERSION = 1

Result = Literal["ok", "warning", "fault"]
Course = Literal["falls", "falls, then rises", "stays at chance", "breaks the classifier"]


@dataclass(frozen=True)
class Check:
    name: str
    result: Result
    message: str


@dataclass(frozen=True)
class SweepRun:
    alpha_max: float
    course: Course  # of the domain loss
    lowest_domain_loss: float | None
    last_domain_loss: float | None
    source_accuracy: float | None


@dataclass(frozen=True)
class Diagnosis:
    """It holds what `doctor` found: its `checks`, those that are `faults`, and an `alpha_range` to search."""

    checks: list[Check]
    class_counts: dict[str, int]
    contact_sheet: str | None  # A function has none.
    sweep: list[SweepRun] = field(default_factory=list)
    alpha_range: tuple[float, float] | None = None

    @property
    def faults(self) -> list[Check]:
        return [check for check in self.checks if check.result == "fault"]

    def to_dict(self) -> dict[str, Any]:
        return {"version": DIAGNOSIS_VERSION, "healthy": not self.faults, **asdict(self)}

    def __str__(self) -> str:
        lines = [
            *([f"Contact sheet: {self.contact_sheet}"] if self.contact_sheet else []),
            "Class counts:  " + ", ".join(f"{name}: {count}" for name, count in self.class_counts.items()),
            "",
            *(f"{check.result:<8} {check.name:<11} {check.message}" for check in self.checks),
        ]
        if self.sweep:
            lines += ["", "alpha_max  lowest    last  source accuracy  the domain loss"]
            lines += map(_row, self.sweep)
        if self.alpha_range:
            low, high = self.alpha_range
            lines += ["", "Suggested, under search.space:"]
            lines += [f"  alpha_max: {{low: {low:g}, high: {high:g}, log: true}}"]
        return "\n".join(lines)


def _row(run: SweepRun) -> str:
    if run.source_accuracy is None:
        return f"{run.alpha_max:>9g}  {'not finite':^31}  {run.course}"
    return (
        f"{run.alpha_max:>9g}  {run.lowest_domain_loss:6.3f}  {run.last_domain_loss:6.3f}  "
        f"{run.source_accuracy:15.1%}  {run.course}"
    )
