"""Adapting masks and boxes without a loss on the target."""

from shiftune_models.methods.base import Method


class Matched(Method):
    """It learns the source once that is matched to the target, by its `style` and its `input_norm`."""

    name = "matched"
    learner = "dense"
    tasks = ("segmentation", "detection")
