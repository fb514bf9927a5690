"""No adaptation: the baseline that every method has to beat."""

from shiftune_models.methods.base import Method


class SourceOnly(Method):
    name = "source_only"
    replayable = True
    needs_target = False
