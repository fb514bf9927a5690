"""What a search for masks tries by default."""

from dataclasses import replace

from shiftune_models.tasks.dense import DenseDefaults
from shiftune_models.tasks.parts import Labels


class SegmentationDefaults(DenseDefaults):
    served = "miou"
    budget = replace(DenseDefaults.budget, label_form="a folder of masks")

    def metric_for(self, labels: Labels) -> str | None:
        """Those who part one thing from its background quote the Dice score."""
        return "dice" if len(labels.classes) == 2 else None
