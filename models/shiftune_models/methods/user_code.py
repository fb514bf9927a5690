"""Loading a user's files and packages, which register methods and validators or hold a factory."""

import importlib
import logging
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from shiftune_models.configuration.config import top_module
from shiftune_models.errors import InputError, first_words
from shiftune_models.io.files import PathLike

logger = logging.getLogger(__name__)


def load_code(places: Sequence[PathLike], factory: str | None = None) -> None:
    """Packages come first, since files may import them. A factory's module is imported, not run."""
    for place in sorted(places, key=lambda place: not Path(place).is_dir()):
        if holds_factory(place, factory) and Path(place).is_file():
            make_importable(Path(place).resolve())
        else:
            load_methods(place)
        if factory and holds_factory(place, factory):
            _import_early(factory.partition(":")[0])


def _import_early(module: str) -> None:
    """It may need what only a cluster has, so failing is left to `admit`, where the network is built."""
    try:
        importlib.invalidate_caches()
        importlib.import_module(module)
    except Exception as error:  # the user's own code
        logger.warning(
            "Cannot import %s here (%s), so any method in it is unknown.", module, first_words(error)
        )


def holds_factory(place: PathLike, factory: str | None) -> bool:
    return Path(place).name.removesuffix(".py") == top_module(factory or "")


def load_methods(code: PathLike) -> None:
    """Run a user's Python file, or import a folder as a package, so that it registers its methods."""
    path = Path(code).resolve()
    if not path.is_dir() and (path.suffix.lower() != ".py" or not path.is_file()):
        raise InputError(f"There is no Python file or folder at {path}. `code` lists .py files and packages.")
    try:
        if path.is_dir():
            make_importable(path)
            importlib.import_module(path.name)
        else:
            # Not imported: classes that no module holds are sent to workers whole, so they need no copy.
            runpy.run_path(str(path), run_name="shiftune_user_code")
    except Exception as error:
        own = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).is_relative_to(path)]
        where = f"{own[-1].filename}, line {own[-1].lineno}" if own else path
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error


def make_importable(place: PathLike, is_first: bool = False) -> None:
    """Let this file or package be imported, after whatever is installed.

    If it `is_first`, as a script's folder is, it also replaces another module of its name.
    """
    path = Path(place).absolute()
    name = path.name.removesuffix(".py")
    loaded = getattr(sys.modules.get(name), "__file__", None)
    is_loaded = name == "__main__" or (loaded and Path(loaded).resolve().is_relative_to(path.resolve()))
    if is_first and not is_loaded:
        for key in [key for key in sys.modules if key.partition(".")[0] == name]:
            del sys.modules[key]
        sys.path.insert(0, str(path.parent))
    elif not is_first and str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
