"""Boxes as people keep them: COCO, YOLO and Pascal VOC. Each gives the same text for the same label."""

from shiftune_models.inputs.scenes.boxes.files import BoxFiles
from shiftune_models.inputs.scenes.boxes.finding import boxes_at, find_boxes

__all__ = ["BoxFiles", "boxes_at", "find_boxes"]
