"""A search's results. These read MLflow alone, and import neither torch nor Ray."""

import logging
from pathlib import Path

import numpy as np

from shiftune.records import Best, Selection, TrialRecord
from shiftune.selection.label_files import label_form, read_labels
from shiftune.tracking.reader import StoredSearch
from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.inference.model_folder import check_model_output, write_model
from shiftune_models.io.files import PathLike, check_output_file, write_text

logger = logging.getLogger(__name__)


def trials(name: str, *, tracking_uri: str | None = None) -> list[TrialRecord]:
    """Every trial of a search, baselines included, in order of creation."""
    return StoredSearch(name, tracking_uri).trials()


def selection_of(name: str, tracking_uri: str | None = None) -> Selection:
    return StoredSearch(name, tracking_uri).selection


def leaders(name: str, tracking_uri: str | None = None) -> list[TrialRecord]:
    """A search's finalists, or the best so far if it has none yet."""
    search = StoredSearch(name, tracking_uri)
    records = {record.number: record for record in search.trials() if not record.is_baseline}
    numbers = search.selection.finalists or [n for n in records if n == search.selection.winner]
    return [records[number] for number in numbers if number in records]


def best(
    name: str, *, trial: int | None = None, labels: PathLike | None = None, tracking_uri: str | None = None
) -> Best:
    """The winner, or the given trial, with its complete training config.

    `labels` is a CSV of `id` and `label` for some target samples. The pick is then made again with them.
    """
    if trial is not None and labels is not None:
        raise InputError("Labels choose the trial, so give either a trial or labels.")
    search = StoredSearch(name, tracking_uri)
    records, selection = search.trials(), search.selection
    if labels is not None:
        from shiftune.selection.labelling import pick_again

        data = search.data
        is_whole = len(data.target_ids) == data.target_count
        known = read_labels(Path(labels), data.target_ids, data.task, is_whole)
        selection = pick_again(selection, _predictions(search, records), known, data.task, data.metric)
        trial = selection.winner
    chosen = _choose(search, records, trial)
    baseline = next((record for record in records if record.number == selection.baseline), None)
    return Best(name, chosen, baseline, selection.verdict, selection.evidence, search.config(chosen))


def suggest_labels(
    name: str, *, count: int = 30, output: PathLike | None = None, tracking_uri: str | None = None
) -> list[str]:
    """The ids of the target samples on which the finalists and the baseline disagree most."""
    from shiftune.selection.labelling import disputed_rows

    if count < 1:
        raise InputError(f"The number of samples must be 1 or more, not {count}.")
    if output is not None:
        check_output_file(Path(output), "labels.csv")
        if Path(output).exists():
            raise InputError(f"{output} exists, and may hold your labels. Name a new file.")
    search = StoredSearch(name, tracking_uri)
    strata = np.stack([*map(search.data.task.stratify, _predictions(search, search.trials()).values())])
    chosen = [search.data.target_ids[row] for row in disputed_rows(strata, count)]
    if len(chosen) < count:
        logger.warning("The finalists and the baseline disagree on only %d samples.", len(chosen))
    if output is not None:
        write_text(Path(output), label_form(chosen))
    return chosen


def pull(name: str, output: PathLike, *, trial: int | None = None, tracking_uri: str | None = None) -> Path:
    """Write the trained model of the winner, or of the given trial, to the folder `output`."""
    folder = Path(output)
    check_model_output(folder)
    search = StoredSearch(name, tracking_uri)
    write_model(folder, search.model_files(_choose(search, search.trials(), trial)))
    return folder


def _predictions(search: StoredSearch, records: list[TrialRecord]) -> dict[int, Array]:
    """Of the finalists and the baseline, on the scoring sample."""
    if not search.selection.finalists:
        _choose(search, records, None)
        raise ShiftuneError(f"The search {search.reference} has no finalists until it ends. Let it finish.")
    return {n: search.outputs(_choose(search, records, n)).predictions for n in search.selection.contenders}


def _choose(search: StoredSearch, records: list[TrialRecord], number: int | None) -> TrialRecord:
    wanted = search.selection.winner if number is None else number
    if wanted is None:
        raise ShiftuneError(_why_no_winner(search.reference, records))
    for record in records:
        if record.number == wanted:
            return record
    if number is None:
        raise ShiftuneError(
            f"The winner's run, trial {wanted}, was deleted from MLflow. Restore it, or use --trial."
        )
    raise search.no_trial(number)


def _why_no_winner(name: str, records: list[TrialRecord]) -> str:
    ended = [record for record in records if not record.is_baseline and record.reason]
    if not ended:
        return f"No trial of {name} has finished yet."
    first = next((record for record in ended if record.state == "failed"), ended[0])
    return (
        f"The search {name} has no usable trial. Trial {first.number} {first.state}: {first.reason}\n"
        f"`shiftune trials {name}` gives every trial's reason."
    )
