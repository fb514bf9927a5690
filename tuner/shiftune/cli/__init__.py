"""The command line: a thin shell over the functions in `shiftune`, each imported when it is called."""

from shiftune.cli.searches import app
from shiftune.system.console import as_command


def main() -> None:
    with as_command():
        app(prog_name="shiftune")
