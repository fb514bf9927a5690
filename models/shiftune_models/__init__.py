"""The learning half of shiftune. It needs neither Ray, Optuna, MLflow nor pydantic."""

import lazy_loader

# The stub lists the public names. Each is imported when it is first used, since torch takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
