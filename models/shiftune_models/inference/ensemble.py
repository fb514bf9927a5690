from shiftune_models.inference.models import EnsembleModel as EnsembleModel
