"""`report`: gathers a stored search, and fills the page."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from shiftune.commands.pictures import thumbnails_from_data
from shiftune.records import TrialRecord
from shiftune.reporting import analysis, charts
from shiftune.reporting.text import by_rank, describe_settings, varied_settings
from shiftune.tracking.layout import LEAST_CERTAIN
from shiftune.tracking.reader import StoredSearch
from shiftune_models.io.files import PathLike, check_output_file, write_text

MOST_LISTED = 200  # trials in each table. Their curves are drawn, and each is a file to fetch


def report(name: str, output: PathLike, *, tracking_uri: str | None = None) -> Path:
    """Write a search's report: one HTML file that requests nothing."""
    path = Path(output)
    check_output_file(path, "report.html")
    write_text(path, render(StoredSearch(name, tracking_uri)))
    return path


def render(search: StoredSearch, with_samples: bool = True) -> str:
    records, selection = search.trials(), search.selection
    by_number = {record.number: record for record in records}
    winner, baseline = (by_number.get(-1 if n is None else n) for n in (selection.winner, selection.baseline))
    adapted = next((by_number[n] for n in selection.finalists if n in by_number), None)
    plots, varied = charts.Charts(records, selection.winner), varied_settings(records)
    searched = varied_settings([r for r in records if r.score is not None and not r.is_baseline])
    titled = {"Before: the baseline": baseline, "After: the first finalist": adapted}
    drawn = (analysis.view(f"{x}, trial {r.number}", search.outputs(r)) for x, r in titled.items() if r)
    views = [view for view in drawn if view]
    ranked, stopped = by_rank(records, selection.finalists), [record for record in records if record.reason]
    listed = [x for place, x in enumerate(ranked) if place < MOST_LISTED or x.is_baseline or x is winner]
    stops = stopped[-MOST_LISTED:]
    with_curves = sorted({record.number for record in (*listed, *stops)})
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = lambda share: "" if share is None else f"{share:.1%}"
    environment.filters["score"] = lambda score: "" if score is None else f"{score:.3f}"
    environment.filters["settings"] = lambda record: describe_settings(record, varied)
    template = environment.from_string((files("shiftune.reporting") / "page.html").read_text("utf-8"))
    page = template.render(
        name=search.name,
        full_name=search.full_name,
        selection=selection,
        winner=winner,
        baseline=baseline,
        estimate=winner and search.estimate(winner),
        members=search.config(winner).members if winner else (),
        rounds=search.decisions.rounds,
        records=listed,
        trial_count=len(records),
        stops=stops,
        stop_count=len(stopped),
        progress=plots.progress(),
        settings=plots.score_against([n for n in searched if n in ("alpha_max", "lr") or n[:7] == "lambda_"]),
        importances=analysis.importances(records),
        curves=plots.curves({number: search.curves(by_number[number]) for number in with_curves}),
        views=views,
        embeddings=charts.embeddings(views),
        audit=plots.score_against_audit(),
        predictions=winner and _predictions(search, winner, with_samples),
        most_classes=analysis.MOST_STRATA,
    )
    return page.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8


def _predictions(search: StoredSearch, winner: TrialRecord, with_samples: bool) -> dict[str, Any]:
    data, outputs, cells = search.data, search.outputs(winner), search.audit_confusion(winner)
    ids = {row: data.target_ids[row] for row in outputs.least_certain(LEAST_CERTAIN)}
    pictures = search.thumbnails() if with_samples else {}
    if with_samples and not search.is_local and not ids.keys() <= pictures.keys():
        pictures |= thumbnails_from_data(search.config(winner), ids)
    return {
        "stratum": "class" if data.task.has_classes else "range",
        "class_count": len(data.task.strata),
        "shares": analysis.compare_shares(data.source_shares, outputs),
        "confusion": cells and analysis.confusion(data.task.strata, cells),
        "uncertain": [
            {
                "id": sample,
                "picture": row in pictures and charts.data_uri(pictures[row]),
                "guesses": data.task.guesses(outputs.probabilities[row]),
            }
            for row, sample in ids.items()
        ],
    }
