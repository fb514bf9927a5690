from shiftune_models.data.rows import EmptyColumnError, category_indices  # noqa: F401
