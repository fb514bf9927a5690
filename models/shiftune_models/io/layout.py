from shiftune_models.io.numbers import is_measured  # noqa: F401
