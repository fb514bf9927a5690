"""Loading LightGBM into a process that also holds torch."""

import sys
from types import ModuleType

from shiftune_models.errors import ShiftuneError


def load_lightgbm() -> ModuleType:
    """Return the library, limited to one thread on macOS.

    There torch and LightGBM each bring an OpenMP runtime, and the threads of the second one crash the
    process. `num_threads` is not enough, since loading a model starts threads whatever that says.
    """
    try:
        import lightgbm
    except OSError as error:
        cure = "brew install libomp" if sys.platform == "darwin" else "apt-get install libgomp1"
        raise ShiftuneError(f"LightGBM cannot be loaded ({error}). Install OpenMP: {cure}") from error
    if sys.platform == "darwin":
        lightgbm.basic._LIB.LGBM_SetMaxThreads(1)
    return lightgbm
