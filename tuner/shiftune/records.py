"""What is known of a trial and of a search: inside it, and as users read it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

from shiftune_models.configuration.config import Config
from shiftune_models.configuration.settings import Params
from shiftune_models.estimate import Estimate as Estimate
from shiftune_models.estimate import Verdict, show_figure, title_of
from shiftune_models.frames import Framed, frame

if TYPE_CHECKING:
    import pandas as pd

RECORD_VERSION = 1
ENSEMBLE = "ensemble"  # the method of a trial that mixes others
_STORED_AS = {"rung_scores": "rung_merits", "recalibration": "warming"}

State = Literal[
    "running", "complete", "stalled", "diverged", "collapsed", "outranked", "failed", "interrupted"
]
JobState = Literal["pending", "running", "succeeded", "failed", "stopped", "idle"]


class Stored:
    """A dataclass that is stored as a document. Keys that a later release added are ignored."""

    def to_dict(self: Any) -> dict[str, Any]:
        return {_STORED_AS.get(name, name): value for name, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        keys = {name: _STORED_AS.get(name, name) for name in cls.__annotations__}
        return cls(**{name: stored[key] for name, key in keys.items() if key in stored})


@dataclass
class Trial(Stored):
    """This is all that searching and selection may see of a trial. It holds nothing of the audit."""

    number: int
    is_baseline: bool
    method: str
    params: Params
    retry_of: int | None = None
    seed: int = 0
    state: State = "running"
    reason: str | None = None
    usable: bool = False  # may be picked
    steps: int = 0
    seconds: float = 0.0
    selected_step: int | None = None
    precision: str | None = None  # as its worker settled it
    measures: dict[str, float] = field(default_factory=dict)  # at its selected step
    rung_scores: list[list[float]] = field(default_factory=list)  # what it was compared by, at each rung
    members: list[list[float]] = field(default_factory=list)  # of an ensemble: trials, and their weights
    labels: int = 0  # how many target labels it trained on, once the search had ended

    @property
    def score(self) -> float | None:
        return self.measures.get("score")


@dataclass(frozen=True)
class TrialRecord:
    """One trial: its `method` and `params`, its label-free `score`, and the `state` that it ended in.

    `reason` says why it was stopped. `audit_accuracy` and `audit_r2` are on the spec's `data.audit`, and
    steered nothing. `audit` also has the served metric's figure.
    `retry_of` is the stalled trial that it repeats, and `run_id` its run in MLflow. `labels`
    counts the target labels that a `refit` trial trained on.
    """

    number: int
    is_baseline: bool
    method: str
    state: State
    reason: str | None
    params: Params
    score: float | None
    steps: int
    seconds: float
    retry_of: int | None
    seed: int
    run_id: str | None = None
    labels: int = 0
    audit: dict[str, float] = field(default_factory=dict)  # by metric: the primary one, then the served one

    @classmethod
    def of(cls, trial: Trial, audit: Mapping[str, float] | None = None) -> Self:
        return cls.from_dict(
            {**vars(trial), "score": trial.score} | {f"audit_{k}": x for k, x in (audit or {}).items()}
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        known = {name: stored[name] for name in cls.__annotations__ if name in stored}
        figures = {key: x for key, x in stored.items() if key.startswith("audit_") and x is not None}
        return cls(**known, audit={key.removeprefix("audit_"): x for key, x in figures.items()})

    @property
    def audit_accuracy(self) -> float | None:
        return self.audit.get("accuracy")

    @property
    def audit_r2(self) -> float | None:
        return self.audit.get("r2")

    @property
    def audited(self) -> float | None:
        return next(iter(self.audit.values()), None)

    @property
    def audit_metric(self) -> str:
        return title_of(next(reversed(self.audit), "accuracy"))

    @property
    def audit_figure(self) -> str:
        """This is its audit in the metric that the search serves, as text."""
        return "".join(show_figure(metric, x, ".1%") for metric, x in [*self.audit.items()][-1:])

    def to_row(self) -> dict[str, Any]:
        own = {key: value for key, value in self.to_dict().items() if key not in ("version", "params")}
        return own | {key: value for key, value in self.params.items() if key not in own}

    def to_dict(self) -> dict[str, Any]:
        document = {"version": RECORD_VERSION, **asdict(self)}
        figures = dict.fromkeys(("accuracy", "r2")) | document.pop("audit")
        return document | {f"audit_{metric}": value for metric, value in figures.items()}


@dataclass(frozen=True)
class Selection(Stored):
    """It names the chosen trials by number. On `no_gain` the winner is the baseline."""

    winner: int | None = None
    baseline: int | None = None
    verdict: Verdict = "unsure"
    evidence: str = "The search has not finished, so this is only the best score so far."
    finalists: list[int] = field(default_factory=list)  # the best first
    domain_auc: float | None = None  # 0.5 with no shift
    validation_count: int = 0  # of the labels that trials were scored on
    recalibration: float = 1.0  # Labels set this factor on the winner's own calibration.
    effective_count: float = 0  # the validation labels' worth: less, where a few rare ones weigh much
    optimism: float = 0  # by which choosing on the labels flatters the winner's score on them
    wanted: int = 0  # So many more labels should settle the verdict.
    grounds: dict[str, float] = field(default_factory=dict)  # the label-free evidence, for the estimate

    def factor_of(self, number: int) -> float:
        return self.recalibration if number == self.winner else 1.0

    @property
    def contenders(self) -> list[int]:
        return self.finalists + ([] if self.baseline is None else [self.baseline])


@dataclass(frozen=True)
class Best(Framed):
    """A search's winning `trial`, with its training `config` and the `estimate` of it on the target.

    `verdict` says whether it beats the `baseline`: helped, no_gain or unsure. `evidence` gives the reason.
    `advice` says whether to ship it, as the report does, and `should_ship` is false where it says not to.
    """

    search: str
    trial: TrialRecord
    baseline: TrialRecord | None
    verdict: Verdict
    evidence: str
    config: Config = field(repr=False)
    estimate: Estimate | None = None
    advice: str | None = None
    should_ship: bool = True  # This is what `advice` comes to.

    @property
    def members(self) -> list[int]:
        """These are the trials that it is made of: those that it mixes or refits, or else itself."""
        return [member.trial for member in self.config.members] or [self.trial.number]

    def to_dict(self) -> dict[str, Any]:
        parts = {key: x.to_dict() if hasattr(x, "to_dict") else x for key, x in vars(self).items()}
        return {"version": RECORD_VERSION, **parts, "members": self.members}

    def to_frame(self) -> "pd.DataFrame":
        """Return one column, with a row for each fact and setting."""
        facts = {"trial": self.trial.number, "method": self.trial.method, "score": self.trial.score}
        facts |= {
            "verdict": self.verdict,
            "evidence": self.evidence,
            "expect": self.estimate,
            "advice": self.advice,
        }
        facts |= {"decision": self.config.decision, "members": self.config.members and self.members}
        shown = {key: str(x) for key, x in facts.items() if x not in (None, ())} | self.trial.params
        return frame({self.search: shown})


@dataclass(frozen=True)
class Status:
    """The `state` of a search or of its job, and how many of its `trials` are in each state."""

    search: str
    state: JobState  # a search on this machine is running or idle
    address: str | None = None
    job_id: str | None = None
    exit_status: int | None = None  # of a job that has ended
    message: str | None = None  # why a job failed
    mlflow_link: str | None = None
    trials: dict[str, int] | None = None  # by state, without the baselines; None if MLflow was not read

    @property
    def has_ended(self) -> bool:
        return self.state not in ("pending", "running")

    def to_dict(self) -> dict[str, Any]:
        return {"version": RECORD_VERSION, **asdict(self)}

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {state}" for state, count in (self.trials or {}).items())
        lines = {
            "Search": f"{self.search}, {self.state}",
            "Job": self.job_id and f"{self.job_id} at {self.address}",
            "MLflow": self.mlflow_link,
            "Trials": counts,
            "Cause": self.message,
        }
        return "\n".join(f"{title + ':':8}{text}" for title, text in lines.items() if text)
