"""The task, and its classes."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.io.spellings import usual_spellings
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.classification.labels import sort_classes
from shiftune_models.tasks.detection.defaults import DetectionDefaults
from shiftune_models.tasks.detection.estimates import BoxEstimates
from shiftune_models.tasks.detection.head import BoxHead
from shiftune_models.tasks.detection.labels import BoxLabels, BoxReading, annotations
from shiftune_models.tasks.detection.metrics import AveragePrecision
from shiftune_models.tasks.detection.outputs import ScoredBoxes
from shiftune_models.tasks.detection.selector import BoxSelector
from shiftune_models.tasks.parts import TypedLabels

MAX_CLASSES = 2_000


@dataclass(frozen=True)
class Detection(Task):
    """Its classes are those that have boxes, sorted by name, since formats list and number them unalike."""

    name = "detection"
    reading = BoxReading()
    defaults = DetectionDefaults()

    classes: tuple[str, ...]
    pictures: tuple[int, ...] = ()  # how many of the training pictures hold each class
    category_ids: tuple[int | str, ...] = ()  # that the source gives each class, if it numbers them

    @classmethod
    def fit(cls, typed: TypedLabels, role: str, data: DataConfig) -> Self:
        every = annotations(typed)
        classes = sort_classes(set(usual_spellings(Counter(x.name for own in every for x in own.boxes))))
        if not classes:
            raise InputError(f"No picture of the {role} {typed.path} has a box. Give some that hold objects.")
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"{typed.path} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Merge some."
            )
        held = Counter(n for own in BoxLabels(classes).encode(typed) for n in {*own.classes.tolist()})
        known = {name: number for own in reversed(every) for name, number in own.category_ids.items()}
        ids = tuple(known[name] for name in classes if name in known)
        are_whole = len(set(ids)) == len(classes)  # Several sources may number theirs in different ways.
        return cls(classes, tuple(held[n] for n in range(len(classes))), ids if are_whole else ())

    @property
    def labels(self) -> BoxLabels:
        return BoxLabels(self.classes, self.pictures, self.category_ids)

    @property
    def head(self) -> BoxHead:
        return BoxHead(len(self.classes))

    @property
    def outputs(self) -> ScoredBoxes:
        return ScoredBoxes(self.labels)

    @property
    def metrics(self) -> AveragePrecision:
        return AveragePrecision(self.labels, self.outputs)

    @property
    def selector(self) -> BoxSelector:
        return BoxSelector(self.labels, self.outputs, self.metrics)

    @property
    def estimates(self) -> BoxEstimates:
        return BoxEstimates(self.labels, self.outputs, self.metrics)
