"""What a search for masks tries by default."""

from shiftune_models.tasks.dense import DenseDefaults


class SegmentationDefaults(DenseDefaults):
    served = "miou"
