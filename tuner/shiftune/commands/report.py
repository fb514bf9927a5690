"""`report`: gathers a stored search, and fills the page."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from shiftune.commands.pictures import thumbnails_from_data
from shiftune.commands.results import advice_on
from shiftune.records import TrialRecord
from shiftune.reporting import advice, analysis, charts
from shiftune.reporting.png import data_uri
from shiftune.reporting.text import by_rank, describe_settings, varied_settings
from shiftune.selection.outputs import TrialOutputs
from shiftune.tracking.layout import LEAST_CERTAIN
from shiftune.tracking.reader import StoredSearch
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.origins import check_same_search
from shiftune_models.estimate import title_of
from shiftune_models.io.files import PathLike, check_output_file, locked, write_text

MOST_LISTED = 200  # trials in each table. Their curves are drawn, and each is a file to fetch
_MOST_CHANGES = 20
_TITLE = rb"<!doctype html>.*?<title>([^<]*): shiftune report</title>"
_HEAD_BYTES = 1000


def report(name: str, output: PathLike, *, tracking_uri: str | None = None) -> Path:
    """Write a search's report: one HTML file that requests nothing.

    >>> report("pumps", "report.html").name
    'report.html'
    """
    path = Path(output)
    check_output_file(path, "report.html", lambda file: _search_in(file) is not None)
    search = StoredSearch(name, tracking_uri)
    page = render(search)
    with locked(path):
        earlier = _search_in(path) if path.exists() else None
        if earlier:
            check_same_search(path, "report", earlier, search.full_name)
        write_text(path, page)
    return path


def _search_in(path: Path) -> str | None:
    """Return the search that a file is the report of. One with a winner gives its id too."""
    with path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
        title = re.match(_TITLE, head, re.DOTALL)
        if not title:
            return None
        named = re.search(rb"<code>shiftune best (" + re.escape(title[1]) + rb"@\w+)", head + stream.read())
    return (named or title)[1].decode(errors="replace")


def render(search: StoredSearch, with_samples: bool = True) -> str:
    records, selection, changes = search.trials(), search.selection, search.changes()
    by_number = {record.number: record for record in records}
    winner, baseline = (by_number.get(-1 if n is None else n) for n in (selection.winner, selection.baseline))
    adapted = next((by_number[n] for n in selection.finalists if n in by_number), None)
    config, estimate = (search.config(winner), search.estimate(winner)) if winner else (None, None)
    ranked, stopped = by_rank(records, selection.finalists), [record for record in records if record.reason]
    listed = [x for place, x in enumerate(ranked) if place < MOST_LISTED or x.is_baseline or x is winner]
    stops = stopped[-MOST_LISTED:]
    histories = {record.number: search.curves(record) for record in (*listed, *stops)}
    titled = {"Before: the baseline": baseline, "After: the first finalist": adapted}
    drawn = [(analysis.view(f"{x}, trial {r.number}", search.outputs(r)), r) for x, r in titled.items() if r]
    views = [(view, search.outputs(record)) for view, record in drawn if view]
    predictions = _predictions(search, winner, config, with_samples) if winner and config else {}
    data = charts.trials(records, selection.winner, histories) | predictions.get("charts", {})
    data |= {
        "changes": (changes or [])[:_MOST_CHANGES],
        "importances": list(analysis.importances(records).items()),
        "embeddings": [charts.embedding(x, search.data.target_ids, _answers(own)) for x, own in views],
        "auditMetric": next((x.audit_metric for x in records if x.audited is not None), None),
    }
    rule, varied = config.decision if config else None, varied_settings(records)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = lambda share: "" if share is None else f"{share:.1%}"
    environment.filters["score"] = lambda score: "" if score is None else f"{score:.3f}"
    environment.filters["settings"] = lambda record: describe_settings(record, varied)
    page = environment.from_string(_part("page.html")).render(
        name=search.name,
        full_name=search.full_name,
        advice=advice_on(search, estimate, rule),
        helped=advice.did_it_help(selection),
        moved=advice.what_moved(selection.domain_auc, changes),
        selection=selection,
        winner=winner,
        baseline=baseline,
        estimate=estimate,
        metric=estimate and title_of(estimate.metric),
        rule=rule,
        members=config.members if config else (),
        rounds=search.decisions.rounds,
        records=listed,
        trial_count=len(records),
        stops=stops,
        stop_count=len(stopped),
        views=[view for view, _ in views],
        predictions=predictions,
        most_classes=analysis.MOST_STRATA,
        data=data,
        style=_part("page.css"),
        scripts=[charts.plotly_script(), _part("page.js")],
    )
    return page.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8


def _part(name: str) -> str:
    return (files("shiftune.reporting") / name).read_text("utf-8")


def _answers(outputs: TrialOutputs) -> list[str]:
    first = next(iter(outputs.task.columns(outputs.probabilities).values()))
    return [x if isinstance(x, str) else f"{x:.4g}" for x in first]


def _predictions(
    search: StoredSearch, winner: TrialRecord, config: Config, with_samples: bool
) -> dict[str, Any]:
    data, cells, found = search.data, search.audit_confusion(winner), search.probabilities(winner)
    task = data.task.deciding(config.decision)
    ids = {row: data.target_ids[row] for row in search.outputs(winner).least_certain(LEAST_CERTAIN)}
    pictures = search.thumbnails() if with_samples else {}
    if with_samples and not ids.keys() <= pictures.keys():
        pictures |= thumbnails_from_data(config, ids)
    spread = task.columns(found)["confidence" if task.has_classes else "value"]
    return {
        "stratum": "class" if task.has_classes else "range",
        "class_count": len(task.strata),
        "charts": {
            "shares": analysis.compare_shares(
                data.source_shares, task.strata, task.shares(task.predict(found))
            ),
            "spread": charts.histogram(spread, (0, 1) if task.has_classes else None),
            "hasClasses": task.has_classes,
            "confusion": cells and vars(analysis.confusion(task.strata, cells)),
        },
        "uncertain": [
            {
                "id": sample,
                "picture": row in pictures and data_uri(pictures[row]),
                "guesses": task.guesses(found[row]),
            }
            for row, sample in ids.items()
        ],
    }
