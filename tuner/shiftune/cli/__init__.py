"""The command line: a thin shell over the functions in `shiftune`, each imported when it is called."""

import typer

from shiftune.cli import housekeeping, production, searches
from shiftune.system.console import as_command

app = typer.Typer(
    help="Search domain-adaptation settings, and pick a winner without target labels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (searches, production, housekeeping):
    app.add_typer(commands.app)


def main() -> None:
    with as_command():
        app(prog_name="shiftune")
