"""What a search for boxes tries by default."""

from dataclasses import replace

from shiftune_models.tasks.dense import DenseDefaults


class DetectionDefaults(DenseDefaults):
    served = "ap50"
    budget = replace(DenseDefaults.budget, label_form="a COCO file, or a folder of YOLO or Pascal VOC files")
