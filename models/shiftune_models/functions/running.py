"""Finding and calling a user's training function."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.functions.run import Run

Function = Callable[[Run], Any]
FUNCTIONS: dict[str, Function] = {}  # A worker is given those that it could not import, such as a notebook's.
_OUR_FOLDER = Path(__file__).parents[1]


class FunctionError(InputError):
    """The user's own code has raised an exception, whose traceback is in the message."""


@contextmanager
def showing_traceback(name: str) -> Iterator[None]:
    """Turn an exception of the user's code into an error that shows where it was raised."""
    try:
        yield
    except ShiftuneError:
        raise
    except (Exception, SystemExit) as error:
        shown = traceback.TracebackException.from_exception(error)
        while len(shown.stack) > 1 and _is_plumbing(shown.stack[0].filename):
            del shown.stack[0]
        raise FunctionError(f"{name} failed.\n{''.join(shown.format()).rstrip()}") from error


def _is_plumbing(file: str) -> bool:
    return Path(file).is_relative_to(_OUR_FOLDER) or "importlib" in file or Path(file).name == "contextlib.py"


def find_function(name: str) -> Function:
    """Import `module:name`, from the current folder too."""
    if name in FUNCTIONS:
        return FUNCTIONS[name]
    module, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    with showing_traceback(f"Importing {module}"):
        try:
            found = getattr(importlib.import_module(module), attribute, None)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise InputError(
                f"There is no module {module} for the function {name}. Put it beside the spec or in the "
                "current folder, or install it."
            ) from None
    if not callable(found):
        raise InputError(f"The module {module} has no function {attribute}. Correct `function`.")
    function: Function = found
    return function


def run_function(run: Run) -> nn.Module:
    """Call the config's function on this run, and return the model that it has trained."""
    assert run.config.function is not None
    try:
        return run.finish(find_function(run.config.function)(run))
    finally:
        run.close()
