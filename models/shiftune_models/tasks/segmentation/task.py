"""The task."""

from dataclasses import astuple, dataclass
from typing import Self

from shiftune_models.configuration.config import DataConfig
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.parts import TypedLabels
from shiftune_models.tasks.segmentation.defaults import SegmentationDefaults
from shiftune_models.tasks.segmentation.drawings import Drawing
from shiftune_models.tasks.segmentation.estimates import MaskEstimates
from shiftune_models.tasks.segmentation.head import MaskHead
from shiftune_models.tasks.segmentation.labels import MaskLabels, MaskReading
from shiftune_models.tasks.segmentation.legends import Legend, fit_legend
from shiftune_models.tasks.segmentation.metrics import MaskMetrics
from shiftune_models.tasks.segmentation.outputs import MaskOutputs
from shiftune_models.tasks.segmentation.selector import MaskSelector


@dataclass(frozen=True)
class Segmentation(Task):
    """Its fields are those of its `Legend`. Without `values`, a class's value is its number."""

    name = "segmentation"
    reading = MaskReading()
    defaults = SegmentationDefaults()

    classes: tuple[str, ...]
    values: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    colours: tuple[str, ...] = ()

    @classmethod
    def fit(cls, typed: TypedLabels, role: str, data: DataConfig) -> Self:
        drawings = [Drawing.of(text, typed.path) for text in typed.texts]
        return cls(*astuple(fit_legend(drawings, data.ignore_value, typed.path)))

    @property
    def _legend(self) -> Legend:
        values = self.values or tuple(map(str, range(len(self.classes))))
        return Legend(self.classes, values, self.ignored, self.colours)

    @property
    def labels(self) -> MaskLabels:
        return MaskLabels(self._legend)

    @property
    def head(self) -> MaskHead:
        return MaskHead(len(self.classes))

    @property
    def outputs(self) -> MaskOutputs:
        return MaskOutputs(self._legend)

    @property
    def metrics(self) -> MaskMetrics:
        return MaskMetrics(self.labels, self.outputs)

    @property
    def selector(self) -> MaskSelector:
        return MaskSelector(self.labels, self.outputs, self.metrics)

    @property
    def estimates(self) -> MaskEstimates:
        return MaskEstimates(self.labels, self.outputs, self.metrics)
