from shiftune_models.inputs.images.views import edges  # noqa
