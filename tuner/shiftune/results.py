"""A search's results. These read MLflow alone, and import neither torch nor Ray."""

from pathlib import Path

from shiftune.records import Best, TrialRecord
from shiftune.tracking.reader import StoredSearch
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.files import PathLike
from shiftune_models.model_folder import check_model_output, write_model


def trials(name: str, *, tracking_uri: str | None = None) -> list[TrialRecord]:
    """Every trial of a search, baselines included, in order of creation."""
    return StoredSearch(name, tracking_uri).trials()


def best(name: str, *, trial: int | None = None, tracking_uri: str | None = None) -> Best:
    """The winner, or the given trial, with its complete training config."""
    search = StoredSearch(name, tracking_uri)
    records = search.trials()
    chosen = _choose(search, records, trial)
    baseline = next((record for record in records if record.number == search.selection.baseline), None)
    return Best(name, chosen, baseline, search.selection.verdict, search.config(chosen))


def pull(name: str, output: PathLike, *, trial: int | None = None, tracking_uri: str | None = None) -> Path:
    """Write the trained model of the winner, or of the given trial, to the folder `output`."""
    folder = Path(output)
    check_model_output(folder)
    search = StoredSearch(name, tracking_uri)
    write_model(folder, search.model_files(_choose(search, search.trials(), trial)))
    return folder


def _choose(search: StoredSearch, records: list[TrialRecord], number: int | None) -> TrialRecord:
    wanted = search.selection.winner if number is None else number
    if wanted is None:
        raise ShiftuneError(_why_no_winner(search.name, records))
    for record in records:
        if record.number == wanted:
            return record
    if number is None:
        raise ShiftuneError(
            f"The winner's run, trial {wanted}, was deleted from MLflow. Restore it, or use --trial."
        )
    raise InputError(
        f"The search {search.name} has no trial {number}. `shiftune trials {search.name}` lists them."
    )


def _why_no_winner(name: str, records: list[TrialRecord]) -> str:
    ended = [record for record in records if not record.is_baseline and record.reason]
    if not ended:
        return f"No trial of {name} has finished yet."
    first = next((record for record in ended if record.state == "failed"), ended[0])
    return (
        f"The search {name} has no usable trial. Trial {first.number} {first.state}: {first.reason}\n"
        f"`shiftune trials {name}` gives every trial's reason."
    )
