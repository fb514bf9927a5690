"""The commands that run and read a search."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Context, Option

import shiftune
from shiftune.cli.options import (
    Json,
    Name,
    SkipCorrupt,
    TrialNumber,
    Uri,
    given,
    output_option,
    print_records,
    show,
)
from shiftune.reporting.text import summary
from shiftune.system.allocator import keep_freed_memory
from shiftune.system.console import explaining_interruption, note
from shiftune.system.signals import handling
from shiftune_models.io.documents import to_yaml

app = typer.Typer()

SpecFile = Annotated[Path, Argument(metavar="SPEC", help="The spec's YAML file.")]
TrialCount = Annotated[int | None, Option("--trials", help="How many in all, in place of the spec's.")]
Address = Annotated[str | None, Option(metavar="URL", help="Ray's dashboard, such as http://127.0.0.1:8265.")]

_print_now = partial(print, flush=True)


@contextmanager
def _searching() -> Iterator[None]:
    keep_freed_memory()
    with explaining_interruption(), handling(signal.default_int_handler, signal.SIGTERM):
        yield


@app.command()
def demo(trials: TrialCount = None) -> None:
    """Run a whole search on built-in data, with no download and no server."""
    from shiftune.ray_backend.local_head import head_in_advance

    with _searching(), head_in_advance():
        print(summary(shiftune.demo(trials=trials)))


@app.command()
def init(
    context: Context,
    source: Annotated[str, Argument(metavar="SOURCE", help="The labelled data.")],
    target: Annotated[str | None, Argument(metavar="TARGET", help="The data that you care about.")] = None,
    output: Annotated[Path | None, output_option("Write the spec here.")] = None,
    name: Annotated[str | None, Option(help="The search's name.")] = None,
    label_column: Annotated[
        list[str] | None, Option(help="A table's column of labels. Repeat it for columns of 0 and 1.")
    ] = None,
    text_column: Annotated[str | None, Option(help="A table's column of text.")] = None,
    group_column: Annotated[str | None, Option(help="Its rows stay on one side of the split.")] = None,
    weight_column: Annotated[
        str | None, Option(help="The column that says how much each labelled row counts.")
    ] = None,
    time_column: Annotated[str | None, Option(help="A table's column of times.")] = None,
    window: Annotated[int | None, Option(help="Cut a long table into series of this many rows.")] = None,
    kind: Annotated[str | None, Option(help="images or series, for an array that may be either.")] = None,
    task: Annotated[str | None, Option(help="The task, if not the one that the labels suggest.")] = None,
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
    # A terminal shows the findings anyway, at the top of the spec.
    on_finding = note if output or not sys.stdout.isatty() else lambda finding: None
    text = shiftune.init(**given(context), on_finding=on_finding)
    if output:
        note(f"Wrote {output}. Next: shiftune search {output}")
    else:
        print(text, end="")


@app.command()
def doctor(
    spec: SpecFile,
    output: Annotated[Path | None, output_option("Where to write the contact sheet.")] = None,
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
    from shiftune.ray_backend.local_head import head_for
    from shiftune.specs.spec import load_spec

    # Ray takes about as long to start as the search's imports do.
    with _searching(), head_for(load_spec(spec, trials)):
        print(summary(shiftune.search(spec, trials=trials)))


@app.command()
def adapt(
    context: Context,
    earlier: Annotated[str, Argument(metavar="NAME", help="The earlier search, or a model folder from it.")],
    data: Annotated[list[str], Argument(metavar="DATA", help="The new target.")],
    name: Annotated[str | None, Option(help="The new search's name.")] = None,
    trials: TrialCount = None,
    output: Annotated[Path | None, output_option("Pull the new winner to this folder.", "MODEL")] = None,
    tracking_uri: Uri = None,
) -> None:
    """Search again for new target data, starting from an earlier search."""
    with _searching():
        print(summary(shiftune.adapt(**given(context))))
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
        print_records("left_out", found)
    else:
        print(found.to_frame().drop(columns="search").to_string(index=False, float_format="{:.3f}".format))


@app.command()
def submit(
    context: Context,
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
        found = shiftune.submit(**given(context), on_submitted=_print_now, on_line=note)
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
        shiftune.logs(name, address=address, on_line=_print_now)
    else:
        print(shiftune.logs(name, address=address), end="")


@app.command()
def stop(name: Name, address: Address = None) -> None:
    """Stop a search. The same spec continues it."""
    print(shiftune.stop(name, address=address))


@app.command()
def trials(name: Name, as_json: Json = False, tracking_uri: Uri = None) -> None:
    """Show a search's leaderboard."""
    if as_json:
        print_records("trials", shiftune.trials(name, tracking_uri=tracking_uri))
        return
    from shiftune.reporting.tables import print_leaderboard  # These are slow to import.
    from shiftune.tracking.reader import StoredSearch

    stored = StoredSearch(name, tracking_uri)
    print_leaderboard(stored.trials(), stored.selection)


@app.command()
def ui(port: Annotated[int, Option(help="The port on 127.0.0.1.")] = 5000, tracking_uri: Uri = None) -> None:
    """Serve the MLflow UI on the local store."""
    shiftune.ui(port, tracking_uri=tracking_uri)


@app.command()
def best(
    context: Context,
    name: Name,
    trial: TrialNumber = None,
    output: Annotated[Path | None, output_option("Write the config here.")] = None,
    labels: Annotated[
        Path | None,
        Option(metavar="FILE", help="Train and choose by this table of `id` and `label`, masks or boxes."),
    ] = None,
    forget_labels: Annotated[bool, Option("--forget-labels", help="Drop those given earlier.")] = False,
    as_json: Json = False,
    tracking_uri: Uri = None,
) -> None:
    """Give the complete training config of the winner."""
    result = shiftune.best(**given(context, "output"))
    if not as_json:
        if trial is None:
            trained = f", which trained on {result.trial.labels:,} labels" * bool(result.trial.labels)
            note(
                f"Winner: trial {result.trial.number}{trained}. Verdict: {result.verdict}. {result.evidence}"
            )
        if result.estimate:
            note(f"Expect {result.estimate}.")
        if result.config.decision:
            note(f"{result.config.decision}.")
        note(str(result.advice))
    if labels and not as_json:
        note(f"Every command now means this winner. For its model: shiftune pull {name} -o model")
    if output:
        result.config.save(output)
        note(f"Wrote the config of trial {result.trial.number} to {output}.")
    if as_json:
        show(result, as_json)
    elif not output and not (labels and sys.stdout.isatty()):  # it would scroll the answer away
        print(to_yaml(result.config.to_dict()), end="")


@app.command()
def suggest_labels(
    name: Name,
    count: Annotated[int | None, Option(help="How many: 30, or 5 for masks or boxes.")] = None,
    output: Annotated[Path | None, output_option("Write the CSV here.")] = None,
    tracking_uri: Uri = None,
) -> None:
    """List the target samples that are most worth labelling."""
    from shiftune.selection.label_files import label_form
    from shiftune.tracking.reader import StoredSearch

    ids = shiftune.suggest_labels(name, count=count, output=output, tracking_uri=tracking_uri)
    if not output:
        print(label_form(ids), end="")
    form = StoredSearch(name, tracking_uri).data.task.defaults.budget.label_form
    if ids and form:
        note(f"Label these {len(ids)} pictures as {form}, then run: shiftune best {name} --labels LABELS")
    elif ids:
        note(f"Fill in the {len(ids)} labels, then run: shiftune best {name} --labels {output or 'FILE'}")


@app.command()
def report(
    name: Name,
    output: Annotated[Path, output_option("The HTML file to write.")] = Path("report.html"),
    tracking_uri: Uri = None,
) -> None:
    """Write a search's report as one self-contained HTML page."""
    note(f"Wrote the report to {shiftune.report(name, output, tracking_uri=tracking_uri)}.")
