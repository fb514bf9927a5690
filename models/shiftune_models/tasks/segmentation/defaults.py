"""What a search for masks tries by default."""

from dataclasses import replace

from shiftune_models.tasks.dense import DenseDefaults


class SegmentationDefaults(DenseDefaults):
    served = "miou"
    budget = replace(DenseDefaults.budget, label_form="a folder of masks")
