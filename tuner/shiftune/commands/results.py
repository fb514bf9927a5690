"""A search's results. These read MLflow alone, and import neither torch nor Ray."""

import csv
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shiftune.records import Best, Estimate, Selection, TrialRecord
from shiftune.reporting.advice import Advice, advise, trivial_figure
from shiftune.reporting.text import by_rank
from shiftune.selection.label_files import label_form
from shiftune.state import label_rounds
from shiftune.tracking.layout import REPORT
from shiftune.tracking.presentation import present
from shiftune.tracking.reader import StoredSearch
from shiftune_models.configuration.decision import Decision
from shiftune_models.data.label_files import read_labels
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.frames import Records
from shiftune_models.inference.model_folder import check_model_output, check_rule_stays, write_model
from shiftune_models.io.files import PathLike, check_output_file, locked, write_text

logger = logging.getLogger(__name__)


def trials(name: str, *, tracking_uri: str | None = None) -> Records[TrialRecord]:
    """Every trial of a search, baselines included, in order of creation. It is a list, with `to_frame`.

    >>> table = trials("pumps").to_frame()
    >>> table.sort_values("score", ascending=False)[["method", "score"]].shape[1]
    2
    """
    return Records(StoredSearch(name, tracking_uri).trials())


def selection_of(name: str, tracking_uri: str | None = None) -> Selection:
    return StoredSearch(name, tracking_uri).selection


def leaders(name: str, tracking_uri: str | None = None, methods: Sequence[str] = ()) -> list[TrialRecord]:
    """A search's finalists, or the best so far if it has none yet. With `methods`, its best of those."""
    search = StoredSearch(name, tracking_uri)
    finalists = search.selection.finalists
    ranked = (
        x for x in by_rank(search.trials(), finalists) if x.number in finalists or x.state == "complete"
    )
    own = [x for x in ranked if not x.is_baseline and (x.method in methods or not methods)]
    return own[: len(finalists) or 1]


def best(
    name: str,
    *,
    trial: int | None = None,
    labels: PathLike | None = None,
    forget_labels: bool = False,
    tracking_uri: str | None = None,
) -> Best:
    """The winner, or the given trial, with its complete training config and its estimated accuracy.

    `labels` is a table of `id` and `label` for some target samples. They join any earlier ones, unless those
    are forgotten, and choose among all trials. From then on, every command means that winner.

    >>> winner = best("pumps")
    >>> winner.config.save("best.yaml")
    """
    if trial is not None and (labels is not None or forget_labels):
        raise InputError("Labels choose the trial, so give either a trial or labels.")
    search = StoredSearch(name, tracking_uri)
    if labels is not None or forget_labels:
        with search.changing():
            search.check_kept()
            _take_labels(search, None if labels is None else Path(labels), forget_labels)
    return best_of(search, trial)


def _take_labels(search: StoredSearch, path: Path | None, forgets: bool) -> None:
    _check_finished(search, search.trials())
    data = search.data
    is_whole = len(data.target_ids) == data.target_count
    config = search.config(_choose(search, search.trials(), None))
    given = read_labels(path, data.target_ids, data.task, is_whole, config.data) if path else {}
    if path:
        label_rounds.check_not_anothers(path, search.name, config)
    search.decide(given, forgets)
    label_rounds.remember(search.name, config, path, forgets)
    present(search)
    if search.has(REPORT):
        from shiftune.commands.report import render  # slow to import

        search.keep_report(render(search, with_samples=search.is_local))


def best_of(search: StoredSearch, trial: int | None = None) -> Best:
    name, records = search.reference, search.trials()
    selection, chosen = search.selection, _choose(search, records, trial)
    baseline = next((record for record in records if record.number == selection.baseline), None)
    config, estimate = search.config(chosen), search.estimate(chosen)
    found = advice_on(search, estimate, config.decision)
    said = f"{found.headline}. {found.reason}"
    return Best(name, chosen, baseline, selection.verdict, selection.evidence, config, estimate, said)


def advice_on(search: StoredSearch, estimate: Estimate | None, rule: Decision | None) -> Advice:
    """A constant answer is judged by the source's shares, until a random sample shows the target's."""
    if estimate is None:
        return advise(search.full_name, search.selection, None, 0, rule)
    data, labels = search.data, np.array([*search.decisions.labels.values()])
    shares = data.task.shares(labels).tolist() if data.sets_threshold and len(labels) else data.source_shares
    trivial = trivial_figure(estimate.metric, shares, data.task.unit)
    return advise(
        search.full_name, search.selection, estimate, trivial, rule, len(data.target_ids) - len(labels)
    )


def suggest_labels(
    name: str, *, count: int = 30, output: PathLike | None = None, tracking_uri: str | None = None
) -> list[str]:
    """The ids of the target samples whose labels would best settle the pick, without those that have labels.

    They are drawn by how much the trials disagree, or at random if they have to set a threshold too.
    `output` is a CSV file to fill in.

    >>> ids = suggest_labels("pumps", count=30, output="labels.csv")
    """
    if count < 1:
        raise InputError(f"The number of samples must be 1 or more, not {count}.")
    if output is not None:
        check_output_file(Path(output), "labels.csv")
    search = StoredSearch(name, tracking_uri)
    _check_finished(search, search.trials())
    chosen = [
        search.data.target_ids[row] for row in search.candidates().to_label(search.decisions.labels, count)
    ]
    if len(chosen) < count:
        kind = "There are" if search.data.sets_threshold else "The trials disagree on"
        logger.warning("%s only %d samples that have no label.", kind, len(chosen))
    if output is not None:
        data, given = search.data, search.decisions.labels
        names = map(data.task.write_label, given.values())
        earlier = list(zip((data.target_ids[row] for row in given), names, strict=True))
        path = Path(output)
        form = label_form(chosen, earlier)
        if path.exists() and not _is_unfilled(path, form):
            raise InputError(f"{output} exists, and may hold your labels. Name a new file.")
        write_text(path, form)
    return chosen


def _is_unfilled(path: Path, form: str) -> bool:
    """Return whether the file is empty, or a form with no label that this one lacks."""
    header, *known = csv.reader(form.splitlines())
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            rows = csv.reader(stream)
            if next(rows, header) != header:
                return False
            every = list(rows)
    except (ValueError, csv.Error):
        return False
    filled = [row for row in every if row[1:] != [""]]
    is_form = len(filled) < len(every) or every in ([], known)
    return is_form and all(row in known for row in filled)


def pull(name: str, output: PathLike, *, trial: int | None = None, tracking_uri: str | None = None) -> Path:
    """Write the trained model of the winner, or of the given trial, to the folder `output`.

    >>> pull("pumps", "model").name
    'model'
    """
    folder = Path(output)
    check_model_output(folder)
    write_trial(StoredSearch(name, tracking_uri), folder, trial)
    return folder


def write_trial(search: StoredSearch, folder: Path, trial: int | None, follows: str | None = None) -> None:
    """Write a trial's model, which may replace one of the search that this one `follows`."""
    chosen = _choose(search, search.trials(), trial)
    files = search.model_files(chosen)
    with locked(folder):
        check_rule_stays(folder, search.config(chosen).decision)
        write_model(folder, files, follows)


def _check_finished(search: StoredSearch, records: list[TrialRecord]) -> None:
    if not search.selection.finalists and search.selection.verdict != "no_gain":
        _choose(search, records, None)
        raise ShiftuneError(f"The search {search.reference} has no finalists until it ends. Let it finish.")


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
