"""The arguments and options that commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Name = Annotated[str, Argument(metavar="NAME", help="The search's name, or NAME@ID.")]
SpecFile = Annotated[Path, Argument(metavar="SPEC", help="The spec's YAML file.")]
TrialCount = Annotated[int | None, Option("--trials", help="How many in all, in place of the spec's.")]
TrialNumber = Annotated[int | None, Option("--trial", help="This trial, in place of the winner.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
ModelOutput = Annotated[Path, Option("-o", "--output", metavar="MODEL", help="The model folder to write.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps. By default, a GPU if one works.")]
Address = Annotated[str | None, Option(metavar="URL", help="Ray's dashboard, such as http://127.0.0.1:8265.")]
Uri = Annotated[str | None, Option("--tracking-uri", help="The MLflow store, if not the usual one.")]
SkipCorrupt = Annotated[bool, Option("--skip-corrupt", help="Leave out images that cannot be read.")]


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def file_option(help: str) -> Any:
    return Option("-o", "--output", metavar="FILE", help=help)


def show(result: Any, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)
