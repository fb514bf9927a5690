"""The commands for living with many searches."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

import shiftune
from shiftune.cli.options import Json, Name, Uri, print_records, show
from shiftune.system.console import note

app = typer.Typer()

Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask. Only a terminal is asked.")]


def _is_unattended(yes: bool) -> bool:
    return yes or not sys.stdin.isatty()


@app.command("list")
def list_searches(as_json: Json = False, tracking_uri: Uri = None) -> None:
    """List the searches, the newest first."""
    found = shiftune.list_searches(tracking_uri=tracking_uri)
    if as_json:
        print_records("searches", found)
    elif found:
        rows = [["search", "state", "started (UTC)", "user", "trials", "winner", "verdict"]]
        for x in found:
            started = x.started[:16].replace("T", " ")
            cells = (x.reference, x.state, started, x.user, x.trials, x.winner, x.verdict)
            rows.append(["" if cell is None else str(cell) for cell in cells])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())
    else:
        note(
            "There are no searches here. Run this where one ran, or set SHIFTUNE_HOME or MLFLOW_TRACKING_URI."
        )


@app.command()
def compare(
    first: Annotated[str, Argument(metavar="A", help="A search's name, or NAME@ID.")],
    second: Annotated[str, Argument(metavar="B", help="Another's.")],
    as_json: Json = False,
    tracking_uri: Uri = None,
) -> None:
    """Set two searches side by side."""
    show(shiftune.compare(first, second, tracking_uri=tracking_uri), as_json)


@app.command()
def delete(name: Name, yes: Yes = False, tracking_uri: Uri = None) -> None:
    """Delete a search for good, unless it is running or a registered model needs it."""
    confirm = None if _is_unattended(yes) else lambda question: typer.confirm(question, err=True)
    if not shiftune.delete(name, tracking_uri=tracking_uri, confirm=confirm):
        raise typer.Exit(1)
    note(f"Deleted {name}. `shiftune clean` frees the data that was prepared for it.")


@app.command()
def clean(
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what it would free.")] = False,
    everything: Annotated[bool, Option("--all", help="Also the prepared data that searches use.")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Free disk space that no search and no registered model needs."""

    def confirm(what: str) -> bool:
        note(what)
        if _is_unattended(yes) or typer.confirm("Go on?", err=True):
            return True
        raise typer.Exit(1)

    show(shiftune.clean(dry_run=dry_run, everything=everything, confirm=confirm), as_json)
