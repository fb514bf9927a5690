"""The methods, by name."""

import importlib
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from shiftune_models.config import top_module
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.files import PathLike
from shiftune_models.methods.adda import Adda
from shiftune_models.methods.base import Method
from shiftune_models.methods.cdan import Cdan
from shiftune_models.methods.dann import Dann
from shiftune_models.methods.discrepancy import Coral, Dan, Jan
from shiftune_models.methods.dsn import Dsn
from shiftune_models.methods.l2t_ww import L2tWw
from shiftune_models.methods.mada import Mada
from shiftune_models.methods.matching import FeatureMatching, Scratch
from shiftune_models.methods.mcc import Mcc
from shiftune_models.methods.source_only import SourceOnly
from shiftune_models.methods.weighted_mada import WeightedMada

_ADAPTING = (SourceOnly, Dann, Dsn, Mada, WeightedMada, Cdan, Adda, Dan, Jan, Coral, Mcc)
_BUILT_IN: dict[str, type[Method]] = {m.name: m for m in (*_ADAPTING, Scratch, FeatureMatching, L2tWw)}
METHODS = dict(_BUILT_IN)

M = TypeVar("M", bound=type[Method])


def register(method: M) -> M:
    """A class decorator that makes a method known by its `name`."""
    name = getattr(method, "name", "")
    if not (name.isidentifier() and name.islower()) or _BUILT_IN.get(name, method) is not method:
        raise InputError(f"Give {method.__name__} a `name` of its own, in lower case, such as my_method.")
    METHODS[name] = method
    return method


def load_code(places: Sequence[PathLike], factory: str | None = None) -> None:
    """Packages come first, since files may import them. A factory's file is left for `admit` to import."""
    for place in sorted(places, key=lambda place: not Path(place).is_dir()):
        if holds_factory(place, factory) and Path(place).is_file():
            make_importable(str(Path(place).resolve()))
        else:
            load_methods(place)


def holds_factory(place: PathLike, factory: str | None) -> bool:
    return Path(place).name.removesuffix(".py") == top_module(factory or "")


def load_methods(code: PathLike) -> None:
    """Run a user's Python file, or import a folder as a package, so that it registers its methods."""
    path = Path(code).resolve()
    if not path.is_dir() and (path.suffix.lower() != ".py" or not path.is_file()):
        raise InputError(f"There is no Python file or folder at {path}. `code` lists .py files and packages.")
    try:
        if path.is_dir():
            make_importable(str(path))
            importlib.import_module(path.name)
        else:
            # Not imported: classes that no module holds are sent to workers whole, so they need no copy.
            runpy.run_path(str(path), run_name="shiftune_user_code")
    except Exception as error:
        own = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).is_relative_to(path)]
        where = f"{own[-1].filename}, line {own[-1].lineno}" if own else path
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error


def make_importable(package: str) -> None:
    if (parent := str(Path(package).parent)) not in sys.path:
        sys.path.append(parent)


def find_method(name: str) -> type[Method]:
    if name not in METHODS:
        error = unknown_name("method", name, METHODS)
        raise InputError(f"{error} For your own, name its file in the spec's `code`, or with `train --code`.")
    return METHODS[name]
