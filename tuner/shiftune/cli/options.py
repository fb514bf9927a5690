"""The arguments and options that commands share, and how commands print."""

import json
from collections.abc import Iterable
from typing import Annotated, Any

from typer import Argument, Context, Option

from shiftune.records import RECORD_VERSION

Name = Annotated[str, Argument(metavar="NAME", help="The search's name, or NAME@ID.")]
TrialNumber = Annotated[int | None, Option("--trial", help="This trial, in place of the winner.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Uri = Annotated[str | None, Option("--tracking-uri", help="The MLflow store, if not the usual one.")]
SkipCorrupt = Annotated[bool, Option("--skip-corrupt", help="Leave out images that cannot be read.")]


def output_option(help: str, metavar: str = "FILE") -> Any:
    return Option("-o", "--output", metavar=metavar, help=help)


def given(context: Context, *but: str) -> dict[str, Any]:
    """Return what was typed, as keywords for the function that has the command's name."""
    typed = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    return {name: value for name, value in typed.items() if name not in ("as_json", *but)}


def show(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)


def print_records(key: str, records: Iterable[Any]) -> None:
    document = {"version": RECORD_VERSION, key: [record.to_dict() for record in records]}
    print(json.dumps(document, indent=2, allow_nan=False))
