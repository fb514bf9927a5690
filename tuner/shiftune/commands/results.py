"""A search's results. These read MLflow alone, and import neither torch nor Ray."""

import csv
import logging
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shiftune.commands.advising import advice_on
from shiftune.records import Best, TrialRecord
from shiftune.reporting.text import by_rank
from shiftune.selection.label_files import label_form
from shiftune.state import label_rounds
from shiftune.tracking.layout import REPORT
from shiftune.tracking.reader import StoredSearch
from shiftune_models.configuration.config import Config
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.frames import Records
from shiftune_models.inference.model_folder import check_model_output, check_rule_stays, write_model
from shiftune_models.io.files import PathLike, check_output_file, locked, write_text

logger = logging.getLogger(__name__)


def trials(name: str, *, tracking_uri: str | None = None) -> Records[TrialRecord]:
    """List every trial of a search, baselines included, in order of creation. The list has `to_frame`.

    >>> table = trials("pumps").to_frame()
    >>> table.sort_values("score", ascending=False)[["method", "score"]].shape[1]
    2
    """
    return Records(StoredSearch(name, tracking_uri).trials())


def leaders(name: str, tracking_uri: str | None = None, methods: Sequence[str] = ()) -> list[TrialRecord]:
    """Return a search's finalists, or its best trial if it has none yet. `methods` keeps to those methods."""
    search = StoredSearch(name, tracking_uri)
    finalists = search.selection.finalists
    usable = [x for x in search.trials() if x.number in finalists or x.state == "complete"]
    wanted = [x for x in usable if not (x.is_baseline or x.labels) and (x.method in methods or not methods)]
    return by_rank(wanted, finalists)[: len(finalists) or 1]


def best(
    name: str,
    *,
    trial: int | None = None,
    labels: PathLike | None = None,
    forget_labels: bool = False,
    tracking_uri: str | None = None,
) -> Best:
    """Return the winner, or the given trial, with its complete training config and its estimated accuracy.

    `labels` is a table of `id` and `label` for some target samples, or the masks or boxes of some target
    pictures. They join any earlier ones, unless those are forgotten, train a new trial, and choose among all
    trials. From then on, every command means that winner.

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
    from shiftune.tracking.presentation import present  # These are slow to import.
    from shiftune_models.data.label_files import check_label_file

    _check_finished(search)
    config = search.config(_choose(search, None))
    if path and not search.data.task.defaults.budget.label_form:  # Pictures have names of their own.
        check_label_file(path)
        label_rounds.check_not_anothers(path, search.name, config)
    known = {} if forgets else search.label_rounds.labels
    if can_train(search) and (path or search.lacks_refit(known)):
        from shiftune.commands.labelling import LabelTrainer  # slow to import

        trainer = LabelTrainer(search, _how_to_train(search.reference, path))
        with trainer.opened() as target_ids:
            given = _read_labels(search, path, config, target_ids)
            trainer.train(known | given)
            search.give_labels(given, forgets)
            if search.label_rounds.labels != known | given:  # Another machine has given some meanwhile.
                trainer.train(search.label_rounds.labels)
                search.store_labels()
    else:
        search.give_labels(_read_labels(search, path, config), forgets)
    label_rounds.remember(search.name, config, path, forgets)
    present(search)
    if search.has(REPORT):
        from shiftune.commands.report import render  # slow to import

        search.keep_report(render(search, with_samples=search.is_local))


def can_train(search: StoredSearch) -> bool:
    """Return whether labels may train a new trial. A user's function, for one, is only chosen among."""
    from shiftune_models.training.refit.configs import can_refit  # slow to import

    return can_refit(search.searched_config(_choose(search, None)), search.data.task)


def _how_to_train(name: str, path: Path | None) -> str:
    return (
        "Run this again where the search's data is. Or train a model on the data as it is now, with --source "
        f"and --target if those have moved:\n  shiftune best {name} -o best.yaml\n  shiftune train best.yaml "
        f"--labels {shlex.quote(str(path or 'FILE'))} -o model"
    )


def _read_labels(
    search: StoredSearch, path: Path | None, config: Config, ids: Sequence[str] = ()
) -> dict[str, Any]:
    """Return a file's labels by id. Without the target's `ids`, only those that the search stores count."""
    if path is None:
        return {}
    from shiftune.commands.labelling import read_target_labels  # slow to import

    data, winner = search.data, search.own_selection.winner
    if not ids:
        predicted = () if winner is None else search.predicted(winner).samples
        ids = list(dict.fromkeys([*data.target_ids, *(x for x in predicted if isinstance(x, str))]))
    found = read_target_labels(path, ids, data.task, len(ids) == data.target_count, config.data)
    learnt = {*data.learnt_ids}.intersection(ids[row] for row in found)
    if learnt:
        problem = f"{len(learnt):,} samples of {path}, such as {min(learnt)!r}, are in data.target_train"
        if len(learnt) == len(found):
            raise InputError(f"All {problem}. Every trial has learnt them, so label others to judge by.")
        logger.warning("%s. Every trial has learnt them, so they are left out.", problem)
    return {ids[row]: data.task.labels.to_json(x) for row, x in found.items() if ids[row] not in learnt}


def best_of(search: StoredSearch, trial: int | None = None) -> Best:
    selection, chosen = search.selection, _choose(search, trial)
    baseline = next((record for record in search.trials() if record.number == selection.baseline), None)
    config, estimate = search.config(chosen), search.estimate(chosen)
    advice = advice_on(search, estimate, config.decision)
    found = Best(search.reference, chosen, baseline, selection.verdict, selection.evidence, config, estimate)
    return replace(found, advice=f"{advice.headline}. {advice.reason}", should_ship=advice.answer == "ship")


def suggest_labels(
    name: str, *, count: int | None = None, output: PathLike | None = None, tracking_uri: str | None = None
) -> list[str]:
    """Return the ids of the target samples that are most worth labelling next.

    They are spread over the target, each with a known chance, so that they can train, choose and estimate.
    `count` is 30 by default, or 5 where masks or boxes are drawn. `output` is a CSV file to fill in.

    >>> ids = suggest_labels("pumps", count=30, output="labels.csv")
    """
    if count is not None and count < 1:
        raise InputError(f"The number of samples must be 1 or more, not {count}.")
    if output is not None:
        check_output_file(Path(output), "labels.csv")
    search = StoredSearch(name, tracking_uri)
    _check_finished(search)
    data, budget = search.data, search.data.task.defaults.budget
    count, given = count or budget.labels, {} if budget.label_form else search.label_rounds.labels
    learnt = {*data.learnt_ids}
    rows = search.labelled.candidates.to_label(search.labels, count + len(learnt))
    chosen = [data.target_ids[row] for row in rows if data.target_ids[row] not in learnt][:count]
    if len(chosen) < count:
        logger.warning("There are only %d samples that have no label.", len(chosen))
    if output is not None:
        form = label_form(chosen, [(name, data.task.labels.write(x)) for name, x in given.items()])
        if Path(output).exists() and not _is_unfilled(Path(output), form):
            raise InputError(f"{output} exists, and may hold your labels. Name a new file.")
        write_text(Path(output), form)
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
    chosen = _choose(search, trial)
    files = search.model_files(chosen)
    with locked(folder):
        check_rule_stays(folder, search.config(chosen).decision)
        write_model(folder, files, follows)


def _check_finished(search: StoredSearch) -> None:
    if not search.selection.finalists and search.selection.verdict != "no_gain":
        _choose(search, None)  # a search without a winner says why
        raise ShiftuneError(f"The search {search.reference} has no finalists until it ends. Let it finish.")


def _choose(search: StoredSearch, number: int | None) -> TrialRecord:
    """Return the trial of that number, or else the winner."""
    if number is not None:
        if search.is_outdated(search.trial(number)):
            logger.warning("Trial %d trained on labels that were forgotten or corrected since.", number)
        return search.trial(number)
    name, winner, records = search.reference, search.selection.winner, search.trials()
    for record in records:
        if record.number == winner:
            return record
    if winner is not None:
        raise ShiftuneError(
            f"The winner's run, trial {winner}, was deleted from MLflow. Restore it, or use --trial."
        )
    ended = [record for record in records if not record.is_baseline and record.reason]
    if not ended:
        raise ShiftuneError(f"No trial of {name} has finished yet.")
    first = next((record for record in ended if record.state == "failed"), ended[0])
    raise ShiftuneError(
        f"The search {name} has no usable trial. Trial {first.number} {first.state}: {first.reason}\n"
        f"`shiftune trials {name}` gives every trial's reason."
    )
