"""The commands that run and read a search."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import shiftune
from shiftune.cli import housekeeping, production
from shiftune.cli.options import (
    Address,
    Json,
    Name,
    SkipCorrupt,
    SpecFile,
    TrialCount,
    TrialNumber,
    Uri,
    file_option,
    print_json,
    show,
)
from shiftune.records import RECORD_VERSION, Best
from shiftune.system.collector import collect_rarely
from shiftune.system.console import explaining_interruption, note
from shiftune.system.signals import handling
from shiftune_models.io.documents import to_yaml

app = typer.Typer(
    help="Search domain-adaptation settings, and pick a winner without target labels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@contextmanager
def _searching() -> Iterator[None]:
    from shiftune.ray_backend.local_head import head_in_advance

    collect_rarely()  # until the search begins
    # Ray takes about as long to start as the search's imports do.
    with explaining_interruption(), handling(signal.default_int_handler, signal.SIGTERM), head_in_advance():
        yield


def _run_search(run: Callable[[], Best]) -> None:
    with _searching():
        from shiftune.reporting.text import summary

        print(summary(run()))


@app.command()
def demo(trials: TrialCount = None) -> None:
    """Run a whole search on built-in data, with no download and no server."""
    _run_search(lambda: shiftune.demo(trials=trials))


@app.command()
def init(
    source: Annotated[str, Argument(metavar="SOURCE", help="The labelled data.")],
    target: Annotated[str | None, Argument(metavar="TARGET", help="The data that you care about.")] = None,
    output: Annotated[Path | None, file_option("Write the spec here.")] = None,
    name: Annotated[str | None, Option(help="The search's name.")] = None,
    label_column: Annotated[str | None, Option(help="A table's column of labels.")] = None,
    text_column: Annotated[str | None, Option(help="A table's column of text.")] = None,
    group_column: Annotated[str | None, Option(help="Its rows stay on one side of the split.")] = None,
    weight_column: Annotated[
        str | None, Option(help="The column that says how much each labelled row counts.")
    ] = None,
    time_column: Annotated[str | None, Option(help="A table's column of times.")] = None,
    window: Annotated[int | None, Option(help="Cut a long table into series of this many rows.")] = None,
    kind: Annotated[str | None, Option(help="images or series, for an array that may be either.")] = None,
    task: Annotated[str | None, Option(help="classification or regression.")] = None,
    sheet: Annotated[str | None, Option(help="A workbook's sheet, if not the first.")] = None,
    teacher: Annotated[
        str | None, Option(metavar="NAME", help="For L2T-ww. Then give only the labelled target.")
    ] = None,
    factory: Annotated[str | None, Option(metavar="MODULE:FUNCTION", help="Your own network.")] = None,
    trials: TrialCount = None,
    steps: Annotated[int | None, Option(help="Steps a trial.")] = None,
    skip_corrupt: SkipCorrupt = False,
) -> None:
    """Look at the data, and print a commented spec that runs as it is."""
    text = shiftune.init(
        source,
        target,
        teacher=teacher,
        name=name,
        label_column=label_column,
        text_column=text_column,
        group_column=group_column,
        weight_column=weight_column,
        time_column=time_column,
        window=window,
        kind=kind,
        task=task,
        sheet=sheet,
        factory=factory,
        trials=trials,
        steps=steps,
        skip_corrupt=skip_corrupt,
        output=output,
        on_finding=note if output or not sys.stdout.isatty() else lambda finding: None,  # it opens the spec
    )
    if output:
        note(f"Wrote {output}. Next: shiftune search {output}")
    else:
        print(text, end="")


@app.command()
def doctor(
    spec: SpecFile,
    output: Annotated[Path | None, file_option("Where to write the contact sheet.")] = None,
    as_json: Json = False,
) -> None:
    """Check the data, the classifier and gradient reversal before a search."""
    diagnosis = shiftune.doctor(spec, contact_sheet=output, on_progress=note)
    show(diagnosis, as_json)
    if diagnosis.faults:
        raise shiftune.ShiftuneError(" ".join(fault.message for fault in diagnosis.faults))


@app.command()
def search(spec: SpecFile, trials: TrialCount = None) -> None:
    """Run a search here. Run again, it resumes; more trials extend it."""
    _run_search(lambda: shiftune.search(spec, trials=trials))


@app.command()
def adapt(
    earlier: Annotated[str, Argument(metavar="NAME", help="The earlier search, or a model folder from it.")],
    data: Annotated[list[str], Argument(metavar="DATA", help="The new target.")],
    name: Annotated[str | None, Option(help="The new search's name.")] = None,
    trials: TrialCount = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="MODEL", help="Pull the new winner to this folder.")
    ] = None,
    tracking_uri: Uri = None,
) -> None:
    """Search again for new target data, starting from an earlier search."""
    _run_search(
        lambda: shiftune.adapt(
            earlier, data, name=name, trials=trials, output=output, tracking_uri=tracking_uri
        )
    )
    if output:
        note(
            f"Wrote the model to {output}. To serve it in the old one's place, give `promote` --as its name."
        )


@app.command()
def leave_one_out(spec: SpecFile, trials: TrialCount = None, as_json: Json = False) -> None:
    """Check the score on several sources: each in turn plays the target."""
    with _searching():
        found = shiftune.leave_one_out(spec, trials=trials)
    if as_json:
        print_json({"version": RECORD_VERSION, "left_out": [each.to_dict() for each in found]})
    else:
        print(found.to_frame().drop(columns="search").to_string(index=False, float_format="{:.3f}".format))


@app.command()
def submit(
    spec: SpecFile,
    address: Address = None,
    trials: TrialCount = None,
    wait: Annotated[bool, Option("--wait", help="Follow the job, and exit with its status.")] = False,
    join: Annotated[
        str | None, Option("--join", metavar="ID", help="Continue a search that another folder submitted.")
    ] = None,
) -> None:
    """Run a search on a Ray cluster as a job. Submitted again, it continues."""
    with explaining_interruption("No longer following. If the job was submitted, it goes on."):
        found = shiftune.submit(
            spec,
            address=address,
            trials=trials,
            wait=wait,
            join=join,
            on_submitted=lambda status: print(status, flush=True),
            on_line=note,
        )
    raise typer.Exit(found.exit_status or 0)


@app.command()
def status(name: Name, address: Address = None, as_json: Json = False, tracking_uri: Uri = None) -> None:
    """Say whether a search is running, and how far it is."""
    show(shiftune.status(name, address=address, tracking_uri=tracking_uri), as_json)


@app.command()
def logs(
    name: Name,
    address: Address = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until the search ends.")] = False,
) -> None:
    """Print a search's log."""
    if follow:
        shiftune.logs(name, address=address, on_line=lambda line: print(line, flush=True))
    else:
        print(shiftune.logs(name, address=address), end="")


@app.command()
def stop(name: Name, address: Address = None) -> None:
    """Stop a search. The same spec continues it."""
    print(shiftune.stop(name, address=address))


@app.command()
def trials(name: Name, as_json: Json = False, tracking_uri: Uri = None) -> None:
    """Show a search's leaderboard."""
    records = shiftune.trials(name, tracking_uri=tracking_uri)
    if as_json:
        print_json({"version": RECORD_VERSION, "trials": [record.to_dict() for record in records]})
        return
    from rich.console import Console

    from shiftune.commands.results import selection_of
    from shiftune.reporting.text import by_rank, trial_table, varied_settings

    selection = selection_of(name, tracking_uri)
    console = Console(width=None if sys.stdout.isatty() else 180)
    console.print(trial_table(by_rank(records, selection.finalists), varied_settings(records), reasons=True))
    if selection.winner is not None:
        print(f"\nWinner: trial {selection.winner}. Verdict: {selection.verdict}. {selection.evidence}")


@app.command()
def ui(port: Annotated[int, Option(help="The port on 127.0.0.1.")] = 5000, tracking_uri: Uri = None) -> None:
    """Serve the MLflow UI on the local store."""
    shiftune.ui(port, tracking_uri=tracking_uri)


@app.command()
def best(
    name: Name,
    trial: TrialNumber = None,
    output: Annotated[Path | None, file_option("Write the config here.")] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Choose by this table of `id` and `label`, from now on.")
    ] = None,
    forget_labels: Annotated[bool, Option("--forget-labels", help="Drop those given earlier.")] = False,
    as_json: Json = False,
    tracking_uri: Uri = None,
) -> None:
    """Give the complete training config of the winner."""
    result = shiftune.best(
        name, trial=trial, labels=labels, forget_labels=forget_labels, tracking_uri=tracking_uri
    )
    if trial is None and not as_json:
        note(f"Winner: trial {result.trial.number}. Verdict: {result.verdict}. {result.evidence}")
    if result.estimate and not as_json:
        note(f"Expect {result.estimate}.")
    if result.config.decision and not as_json:
        note(f"{result.config.decision}.")
    if result.advice and not as_json:
        note(result.advice)
    if labels:
        note(
            f"`pull` and `promote` follow that. To train it on the labels too: shiftune best {name} -o "
            f"best.yaml, then shiftune train best.yaml --labels {labels} -o model"
        )
    if output:
        result.config.save(output)
        note(f"Wrote the config of trial {result.trial.number} to {output}.")
    if as_json:
        print_json(result.to_dict())
    elif not output and not (labels and sys.stdout.isatty()):  # it would scroll the answer away
        print(to_yaml(result.config.to_dict()), end="")


@app.command()
def suggest_labels(
    name: Name,
    count: Annotated[int, Option(help="How many samples.")] = 30,
    output: Annotated[Path | None, file_option("Write the CSV here.")] = None,
    tracking_uri: Uri = None,
) -> None:
    """List the target samples whose labels would best settle the pick."""
    from shiftune.selection.label_files import label_form

    ids = shiftune.suggest_labels(name, count=count, output=output, tracking_uri=tracking_uri)
    if not output:
        print(label_form(ids), end="")
    if ids:
        note(f"Fill in the {len(ids)} labels, then run: shiftune best {name} --labels {output or 'FILE'}")


@app.command()
def report(
    name: Name,
    output: Annotated[Path, file_option("The HTML file to write.")] = Path("report.html"),
    tracking_uri: Uri = None,
) -> None:
    """Write a search's report as one self-contained HTML page."""
    note(f"Wrote the report to {shiftune.report(name, output, tracking_uri=tracking_uri)}.")


app.add_typer(production.app)
app.add_typer(housekeeping.app)
