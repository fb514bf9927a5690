"""The kinds of model, by the name that a model's folder gives."""

from shiftune_models.inference.ensemble import EnsembleModel
from shiftune_models.inference.model import Model, NetworkModel
from shiftune_models.inference.simple_model import SimpleModel
from shiftune_models.inference.terms_model import TermsModel
from shiftune_models.registry import Registry

MODELS = Registry[type[Model]](
    "model", NetworkModel, SimpleModel, TermsModel, EnsembleModel, cure="Upgrade shiftune."
)
