from shiftune_models.arrays import ragged  # noqa: F401
