"""The commands that make and use a model."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import shiftune
from shiftune.cli.options import (
    Device,
    Json,
    ModelOutput,
    Name,
    SkipCorrupt,
    TrialNumber,
    Uri,
    file_option,
    print_json,
)
from shiftune.system.allocator import keep_freed_memory
from shiftune.system.console import explaining_interruption, note
from shiftune.system.home import data_cache

app = typer.Typer()

ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A model folder.")]
File = Annotated[Path, file_option("The file to write.")]
Other = Annotated[list[str] | None, Option(metavar="DATA", help="In place of the config's. May be repeated.")]
Allow = Annotated[str | None, Option(metavar="MODULE:FUNCTION", help="Let this function build the network.")]


@app.command()
def pull(name: Name, output: ModelOutput, trial: TrialNumber = None, tracking_uri: Uri = None) -> None:
    """Fetch the winner's trained model."""
    note(f"Wrote the model to {shiftune.pull(name, output, trial=trial, tracking_uri=tracking_uri)}.")


@app.command()
def train(
    config: Annotated[Path, Argument(metavar="CONFIG", help="A file from `shiftune best`.")],
    output: ModelOutput,
    steps: Annotated[int | None, Option(help="Stretch the schedules to this many steps.")] = None,
    source: Other = None,
    target: Other = None,
    target_train: Other = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Train on this table of the target's `id` and `label` too.")
    ] = None,
    device: Device = None,
    code: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A Python file or package with the config's method or factory."),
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

    def show(report: Any) -> None:
        losses = [f"{name} {value:.3g}" for name, value in report.curves.items() if name.endswith("_loss")]
        note(f"Step {report.step}/{last}: {', '.join(losses)}".removesuffix(": "))

    with explaining_interruption("Interrupted. Run the same command to resume."):
        shiftune.train(
            loaded,
            output,
            source=source or None,
            target=target or None,
            target_train=target_train or None,
            labels=labels,
            device=device,
            code=code or (),
            allow_factory=allow_factory,
            cache=data_cache() if data_cache().is_dir() else None,  # a search here has computed the features
            track=track,
            tracking_uri=tracking_uri,
            on_report=show,
        )
    note(f"Wrote the model to {output}.")


@app.command()
def evaluate(
    model: ModelFolder,
    data: Annotated[str, Argument(metavar="DATA", help="Labelled data from the target domain.")],
    as_json: Json = False,
    device: Device = None,
    allow_factory: Allow = None,
    skip_corrupt: SkipCorrupt = False,
) -> None:
    """Measure a model on labelled data."""
    keep_freed_memory()
    result = shiftune.evaluate(
        model, data, device=device, allow_factory=allow_factory, skip_corrupt=skip_corrupt
    )
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)


@app.command()
def predict(
    model: ModelFolder,
    data: Annotated[str, Argument(metavar="DATA", help="Data from the target domain.")],
    output: File,
    device: Device = None,
    allow_factory: Allow = None,
    skip_corrupt: SkipCorrupt = False,
) -> None:
    """Write each sample's id, label and confidence, or its value and interval, as CSV or Parquet."""
    keep_freed_memory()
    shiftune.predict(
        model, data, output, device=device, allow_factory=allow_factory, skip_corrupt=skip_corrupt
    )
    note(f"Wrote the predictions to {output}.")


@app.command()
def export(model: ModelFolder, output: File, allow_factory: Allow = None) -> None:
    """Write a model as ONNX, with its preprocessing and class names."""
    note(f"Wrote {shiftune.export(model, output, allow_factory=allow_factory)}, checked in ONNX Runtime.")


@app.command()
def promote(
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
    done = shiftune.promote(
        name,
        alias=alias,
        model=model,
        trial=trial,
        registered_name=registered_name,
        allow_factory=allow_factory,
        tracking_uri=tracking_uri,
    )
    note(f"Registered version {done.version} of {done.name}.")
    print(done.uri)
