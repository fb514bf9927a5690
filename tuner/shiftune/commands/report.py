"""`report`: a stored search as one page."""

import base64
import re
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2

from shiftune.commands.advising import advice_on
from shiftune.commands.reliance import Reliance, reliance_of
from shiftune.commands.thumbnails import pictures
from shiftune.records import TrialRecord
from shiftune.reporting import charts
from shiftune.reporting.advice import DID_IT_HELP, MEANINGS, audit_warning, heeding_audit, what_moved
from shiftune.reporting.overlays import Comparison, as_jpeg
from shiftune.reporting.text import by_rank, describe_settings, varied_settings
from shiftune.tracking.layout import BACKGROUNDS, LEAST_CERTAIN, SMALL
from shiftune.tracking.reader import StoredSearch
from shiftune_models.configuration.origins import check_same_search
from shiftune_models.estimate import title_of
from shiftune_models.inference.reliance import relied_on
from shiftune_models.io.files import PathLike, check_output_file, locked, write_text

MOST_CURVES = 200  # Each trial's curves are a file to fetch.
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
    """Return the page. Without `with_samples`, it has no picture, text or word of a sample."""
    records, selection, changes = search.trials(), search.selection, search.changes()
    by_number: dict[int | None, TrialRecord] = {record.number: record for record in records}
    winner, baseline = by_number.get(selection.winner), by_number.get(selection.baseline)
    searched = {record.number for record in records if not record.labels}
    finalist = next((by_number[n] for n in selection.finalists if n in searched), None)
    ranked = sorted(by_rank(records, selection.finalists), key=lambda x: x is not winner)
    drawn = [x for place, x in enumerate(ranked) if place < MOST_CURVES or x.is_baseline]
    views = {
        f"{title}, trial {record.number}": search.outputs(record)
        for title, record in (("Before: the baseline", baseline), ("After: the first finalist", finalist))
        if record
    }
    histories = {x.number: search.curves(x) for x in drawn}
    data = charts.trials(records, selection, histories)
    data |= {
        "changes": (changes or [])[:_MOST_CHANGES],
        "embeddings": charts.embeddings(views, search.data.target_ids),
    }
    config = estimate = rule = task = uncertain = sheet = warning = None
    reliance = Reliance()
    if winner:
        config, estimate = search.config(winner), search.estimate(winner)
        rule = config.decision
        if rule == search.searched_config(winner).decision:  # Otherwise the audit is of another threshold.
            warning = audit_warning(estimate, winner, baseline if selection.verdict == "helped" else None)
        task, outputs = search.data.task.deciding(rule), search.outputs_of(winner)
        cells = search.audit_confusion(winner)
        data |= charts.answers(task, outputs, search.data.source_shares)
        data["confusion"] = cells and charts.confusion(task.labels.titles, cells)
        rows = search.outputs(winner).least_certain(LEAST_CERTAIN)
        small = pictures(search, config, rows, SMALL) if with_samples else {}
        uncertain = [(n, small.get(n), task.outputs.guesses(outputs, n)) for n in rows]
        reliance = reliance_of(search, winner, config, rows, with_samples)
        compared = Comparison.of(task, selection, lambda number: search.outputs_of(by_number[number]))
        if compared:
            backgrounds = pictures(search, config, compared.rows(), BACKGROUNDS) if with_samples else {}
            sheet = compared.sheet(backgrounds, search.data.target_ids)
    advice = advice_on(search, estimate, rule)
    shifts = {x["name"]: x["size"] for x in changes or ()}
    return _fill_page(
        search=search,
        selection=selection,
        advice=heeding_audit(advice, estimate, winner) if winner and warning is not None else advice,
        warning=warning,
        meanings=MEANINGS,
        helped=DID_IT_HELP[selection.verdict],
        moved=what_moved(selection.domain_auc, changes),
        winner=winner,
        baseline=baseline,
        config=config,
        estimate=estimate,
        task=task,
        uncertain=uncertain,
        sheet=sheet,
        reliance=reliance,
        shifts=shifts,
        at_risk=[name for name in relied_on(reliance.columns) if name in shifts],
        most_changes=_MOST_CHANGES,
        score_note=search.data.task.selector.score_note,
        records=ranked,
        curve_count=len(drawn),
        # Simple learners and ensembles take no steps, and report once, as if from the last.
        at_once={x.number for x in drawn if x.state != "diverged" and len(histories[x.number]) == 1},
        varied=varied_settings(records),
        stops=[record for record in records if record.reason],
        most_strata=charts.MOST_STRATA,
        data=data,
    )


def _fill_page(**values: Any) -> str:
    templates = files("shiftune.reporting")
    page, style, script = ((templates / f"page.{x}").read_text("utf-8") for x in ("html", "css", "js"))
    package = find_spec("plotly")  # importing it would take a while
    assert package and package.origin
    plotly = (Path(package.origin).parent / "package_data/plotly.min.js").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"title_of": title_of, "settings": describe_settings, "jpeg": as_jpeg}
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    text = environment.from_string(page).render(values, style=style, scripts=[plotly, script])
    return text.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
