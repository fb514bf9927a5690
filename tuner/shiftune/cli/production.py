"""The commands that make and use a model."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

import shiftune
from shiftune.cli.options import Json, Name, SkipCorrupt, TrialNumber, Uri, given, output_option, show
from shiftune.system.allocator import keep_freed_memory
from shiftune.system.console import explaining_interruption, note
from shiftune_models.errors import InputError

app = typer.Typer()

DRIFTED = 3  # an exit status

ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A model folder.")]
ModelOutput = Annotated[Path, output_option("The model folder to write.", "MODEL")]
File = Annotated[Path, output_option("The file to write.")]
Other = Annotated[list[str] | None, Option(metavar="DATA", help="In place of the config's. May be repeated.")]
Labels = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="For data that has no labels: a table of `id` and `label`, or masks or boxes."
    ),
]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps. By default, a GPU if one works.")]
Allow = Annotated[str | None, Option(metavar="MODULE:FUNCTION", help="Let this function build the network.")]


@app.command()
def pull(name: Name, output: ModelOutput, trial: TrialNumber = None, tracking_uri: Uri = None) -> None:
    """Fetch the winner's trained model."""
    note(f"Wrote the model to {shiftune.pull(name, output, trial=trial, tracking_uri=tracking_uri)}.")


@app.command()
def train(
    context: Context,
    config: Annotated[Path, Argument(metavar="CONFIG", help="A file from `shiftune best`.")],
    output: ModelOutput,
    steps: Annotated[int | None, Option(help="Stretch the schedules to this many steps.")] = None,
    source: Other = None,
    target: Other = None,
    target_train: Other = None,
    labels: Annotated[
        Path | None,
        Option(metavar="FILE", help="Train on this table of the target's `id` and `label`, masks or boxes."),
    ] = None,
    device: Device = None,
    code: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE", help="A Python file or package with the config's function, method or factory."
        ),
    ] = None,
    allow_factory: Allow = None,
    track: Annotated[bool, Option(help="Log to the MLflow store of the config's search.")] = True,
    tracking_uri: Uri = None,
) -> None:
    """Train a config for production, without Ray. Run again, it resumes."""
    keep_freed_memory()
    loaded = shiftune.Config.load(config)
    loaded = loaded if steps is None else loaded.stretched(steps)
    last = loaded.train.selected_step or loaded.train.steps
    if last < loaded.train.steps and loaded.train.selected_as:  # without that, `train` warns
        note(f"Training to step {last} of {loaded.train.steps}, the config's train.selected_step.")

    def say(report: Any) -> None:
        losses = [f"{name} {value:.3g}" for name, value in report.curves.items() if name.endswith("_loss")]
        note(f"Step {report.step}/{last}: {', '.join(losses)}".removesuffix(": "))

    with explaining_interruption(
        "Interrupted." if loaded.function else "Interrupted. Run the same command to resume."
    ):
        shiftune.train(**given(context), on_report=say)
    note(f"Wrote the model to {output}.")


@app.command()
def evaluate(
    context: Context,
    model: ModelFolder,
    data: Annotated[str, Argument(metavar="DATA", help="Labelled data from the target domain.")],
    labels: Labels = None,
    as_json: Json = False,
    device: Device = None,
    allow_factory: Allow = None,
    skip_corrupt: SkipCorrupt = False,
) -> None:
    """Measure a model on labelled data: overall, for each class, and with intervals."""
    keep_freed_memory()
    show(shiftune.evaluate(**given(context)), as_json)


@app.command()
def predict(
    context: Context,
    model: ModelFolder,
    data: Annotated[str, Argument(metavar="DATA", help="Data from the target domain.")],
    output: Annotated[Path, output_option("The file to write, or the folder for masks.")],
    probabilities: Annotated[bool, Option("--probabilities", help="Add a column for each class.")] = False,
    device: Device = None,
    allow_factory: Allow = None,
    skip_corrupt: SkipCorrupt = False,
) -> None:
    """Write each sample's prediction: a CSV or Parquet table, a folder of masks, or COCO results in JSON."""
    keep_freed_memory()
    shiftune.predict(**given(context))
    note(f"Wrote the predictions to {output}.")


@app.command()
def decide(
    context: Context,
    model: ModelFolder,
    data: Annotated[
        str | None, Argument(metavar="DATA", help="A random sample of the target, with labels.")
    ] = None,
    flag: Annotated[
        list[str] | None, Option(metavar="CLASS", help="The class to look for. May be repeated.")
    ] = None,
    catch: Annotated[str | None, Option(metavar="SHARE", help="How much of it to find, such as 95%.")] = None,
    threshold: Annotated[str | None, Option(metavar="P", help="Or flag it from this probability.")] = None,
    cost: Annotated[
        list[str] | None,
        Option(
            metavar="CLASS=COST", help="Or the cost of missing a class, where others cost 1. May be repeated."
        ),
    ] = None,
    labels: Labels = None,
    output: Annotated[Path | None, output_option("Write a new model, and leave this one.", "MODEL")] = None,
    device: Device = None,
    allow_factory: Allow = None,
    skip_corrupt: SkipCorrupt = False,
) -> None:
    """Store a threshold or costs in a model, such as to catch 95% of defects."""
    keep_freed_memory()
    costs = {}
    for typed in cost or ():
        name, sign, amount = typed.rpartition("=")
        if not sign:
            raise InputError(f"--cost takes a class and its cost, as in defective=10, not {typed!r}.")
        costs[name] = amount
    decided = shiftune.decide(**given(context, "cost"), costs=costs)
    print(f"{decided.config.decision}.")
    note(f"Wrote the model to {output or model}.")


@app.command()
def drift(
    context: Context,
    model: ModelFolder,
    data: Annotated[str, Argument(metavar="DATA", help="The new data. It needs no labels.")],
    reference: Annotated[
        str | None, Option(metavar="DATA", help="Compare with this, not with what the model was adapted to.")
    ] = None,
    as_json: Json = False,
    device: Device = None,
    allow_factory: Allow = None,
    skip_corrupt: SkipCorrupt = False,
) -> None:
    """Say whether new data has moved from what a model was adapted to. If so, exit with status 3."""
    keep_freed_memory()
    result = shiftune.drift(**given(context))
    show(result, as_json)
    if result.shifted:
        note(f"To adapt to it: {shlex.join(['shiftune', 'adapt', str(model), data, '-o', 'new_model'])}")
        raise typer.Exit(DRIFTED)


@app.command()
def explain(
    context: Context,
    model: ModelFolder,
    data: Annotated[str, Argument(metavar="DATA", help="Data from the target domain. It needs no labels.")],
    reference: Annotated[
        str | None, Option(metavar="DATA", help="Compare with this, not with the source in the config.")
    ] = None,
    as_json: Json = False,
    device: Device = None,
    allow_factory: Allow = None,
    skip_corrupt: SkipCorrupt = False,
) -> None:
    """Say what a model relies on, and whether that has moved."""
    keep_freed_memory()
    show(shiftune.explain(**given(context)), as_json)


@app.command()
def export(model: ModelFolder, output: File, allow_factory: Allow = None) -> None:
    """Write a model as ONNX, with its preprocessing and class names."""
    note(f"Wrote {shiftune.export(model, output, allow_factory=allow_factory)}, checked in ONNX Runtime.")


@app.command()
def promote(
    context: Context,
    name: Name,
    alias: Annotated[str, Option(help="The alias to move to the new version, such as champion.")],
    model: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="A model trained from this search.")
    ] = None,
    trial: TrialNumber = None,
    registered_name: Annotated[
        str | None, Option("--as", metavar="NAME", help="Its name in the registry. By default, the search's.")
    ] = None,
    allow_factory: Allow = None,
    tracking_uri: Uri = None,
) -> None:
    """Register the winner, or a model retrained from it, in MLflow's registry."""
    done = shiftune.promote(**given(context))
    note(f"Registered version {done.version} of {done.name}.")
    print(done.uri)
