"""Imports shiftune's training code where only torch, torchvision and safetensors are installed.

That code lies beside the readers of files, which import pandas and the like. A package that is not installed
gets a placeholder for the length of the import. Any later use of one is an error.
"""

import importlib
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

_FOR_FILES = (
    "charset_normalizer defusedxml imagecodecs lazy_loader onnx pandas pillow_heif pyarrow scipy sklearn "
    "threadpoolctl tifffile tqdm yaml"
)


class _Placeholder(type):
    """A class, so that it can be subclassed, and named in annotations."""

    is_importing = True

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return cls()

    def __call__(cls, *arguments, **options):
        if not _Placeholder.is_importing:
            raise ModuleNotFoundError(f"Training has used {cls.__name__}, which is not installed.")
        return cls


class _Importer:
    def __init__(self):
        self.missing = [name for name in _FOR_FILES.split() if not find_spec(name)]

    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in self.missing else None

    def create_module(self, spec):
        module, placeholder = ModuleType(spec.name), _Placeholder(spec.name, (), {})
        module.__getattr__ = lambda name: getattr(placeholder, name)
        return module

    def exec_module(self, module):
        return


def import_training():
    importlib.import_module("torchvision")  # first, so that torch takes no placeholder for the real thing
    if not find_spec("shiftune_models") or not find_spec("lazy_loader"):
        # From this checkout, and without the package's own file, which only lists its public names.
        package = sys.modules["shiftune_models"] = ModuleType("shiftune_models")
        package.__path__ = [str(Path(__file__).parents[1] / "models" / "shiftune_models")]
    sys.meta_path.append(importer := _Importer())
    importlib.import_module("shiftune_models.training.resolution")
    for name in ("inputs.KINDS", "tasks.TASKS", "inference.models.MODELS"):  # Each imports its entries late.
        list(pkgutil.resolve_name(f"shiftune_models.{name}").values())
    sys.meta_path.remove(importer)
    _Placeholder.is_importing = False
    for name in [name for name in sys.modules if name.partition(".")[0] in importer.missing]:
        del sys.modules[name]
