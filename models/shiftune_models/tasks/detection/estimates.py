"""What to expect of boxes on the target."""

from shiftune_models.tasks.pooled import PooledEstimates


class BoxEstimates(PooledEstimates):
    """A model that ignores the picture finds nothing, so the general estimates suit boxes as they are."""
