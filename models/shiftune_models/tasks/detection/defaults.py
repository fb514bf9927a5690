"""What a search for boxes tries by default."""

from shiftune_models.tasks.dense import DenseDefaults


class DetectionDefaults(DenseDefaults):
    served = "ap50"
