"""A task: what the labels are, and all that follows from that."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.decision import Decision
from shiftune_models.tasks import parts
from shiftune_models.tasks.estimates import Estimates
from shiftune_models.tasks.evidence import Inference
from shiftune_models.tasks.parts import TypedLabels
from shiftune_models.tasks.selector import Selector

__all__ = ["Inference", "Task", "TypedLabels"]


class Task(ABC):
    """A task hands over its parts. Four of them are required, and the others have a general default.

    Each task is a frozen dataclass that is fitted to the labelled data. Its fields are stored with a model,
    beside the keys `version`, `model`, `config` and those of `SearchData`, so they need other names.
    """

    name: ClassVar[str]
    reading: ClassVar[parts.LabelReading] = parts.LabelReading()
    defaults: ClassVar[parts.SearchDefaults] = parts.SearchDefaults()
    calibration: ClassVar[parts.Calibration] = parts.Calibration()

    @classmethod
    @abstractmethod
    def fit(cls, typed: TypedLabels, role: str, data: DataConfig) -> Self: ...

    @property
    @abstractmethod
    def labels(self) -> parts.Labels: ...

    @property
    @abstractmethod
    def head(self) -> parts.Head: ...

    @property
    @abstractmethod
    def outputs(self) -> parts.OutputFormat: ...

    @property
    @abstractmethod
    def metrics(self) -> parts.Metrics: ...

    @property
    def selector(self) -> Selector:
        return Selector(self.labels, self.outputs, self.metrics)

    @property
    def estimates(self) -> Estimates:
        return Estimates(self.labels, self.outputs, self.metrics)

    @property
    def decisions(self) -> parts.Decisions | None:
        return None

    @property
    def amounts(self) -> parts.Amounts | None:
        return None

    def deciding(self, rule: Decision | None) -> Self:
        """Return the same task, with predictions that follow this rule."""
        return self

    def to_dict(self) -> dict[str, Any]:
        """Return its name and its fields. A rule is left out, since the config stores that."""
        return {"task": self.name} | {key: value for key, value in vars(self).items() if key != "rule"}
