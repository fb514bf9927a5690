"""Where a search stands, as users read it."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from shiftune.records import RECORD_VERSION

JobState = Literal["pending", "running", "succeeded", "failed", "stopped", "idle"]


@dataclass(frozen=True)
class Status:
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
