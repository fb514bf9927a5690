"""Showing a search's winner where someone who browses MLflow will look."""

import math
import re
import time
from contextlib import suppress

from mlflow.entities import Metric, RunTag
from mlflow.exceptions import MlflowException

from shiftune.records import Estimate
from shiftune.tracking import layout
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.mlflow_store import explaining_failure, failing_as, is_server
from shiftune.tracking.reader import StoredSearch
from shiftune.tracking.views import as_markdown, note_tags, run_link, view_links
from shiftune_models.io.documents import to_yaml

_STAR = "★ "
_WINNER = "**The winner.** Expect "
_TO_KEEP = (
    "To keep a view when you go back or reload, press *Override saved view*. If a run opens in the GenAI "
    "mode, press *Model training* once."
)


def present(search: StoredSearch) -> None:
    """Mark and describe the winner. Call this again whenever it may have changed."""
    client = search.client
    with explaining_failure(search.uri):
        _mark_roles(search)
        if search.selection.winner is None:
            return
        estimate = search.estimate(search.trial(search.selection.winner))
        _mark_estimate(search, estimate)
        _describe_winner(search, estimate)
        if layout.DECIDED in search.parent.data.tags:
            _show_choice(search)
        note = _summary(search, search.selection.winner, estimate)
        for key, value in note_tags(search.parent.data.tags, note).items():
            client.set_tag(search.parent.info.run_id, key, value, synchronous=True)
        experiment = client.get_experiment(search.experiment_id)
        if experiment.name == search.name:
            with suppress(MlflowException):  # A server may let this user write runs, and not the experiment.
                for key, value in note_tags(experiment.tags, note).items():
                    client.set_experiment_tag(search.experiment_id, key, value)


def _mark_roles(search: StoredSearch) -> None:
    selection = search.selection
    roles = {selection.baseline: "baseline"} | dict.fromkeys(selection.finalists, "finalist")
    roles[selection.winner] = "winner"
    for record in search.trials():
        run = search.run_of(record.number)
        role = roles.get(record.number)
        if role == run.data.tags.get(layout.ROLE):
            continue
        if role:
            search.client.set_tag(run.info.run_id, layout.ROLE, role, synchronous=True)
        else:
            search.client.delete_tag(run.info.run_id, layout.ROLE)
        name = (_STAR if role == "winner" else "") + (run.info.run_name or "").removeprefix(_STAR)
        if name != run.info.run_name:
            search.client.update_run(run.info.run_id, name=name)


def _mark_estimate(search: StoredSearch, estimate: Estimate | None) -> None:
    """Show it on the parent run and on the winner's, and take it from an earlier winner's."""
    shown = [(search.run_of(x.number), x.number == search.selection.winner) for x in search.trials()]
    for run, is_shown in (*shown, (search.parent, True)):
        if is_shown and estimate:
            search.client.set_tag(run.info.run_id, layout.ESTIMATE, str(estimate), synchronous=True)
        elif layout.ESTIMATE in run.data.tags:
            search.client.delete_tag(run.info.run_id, layout.ESTIMATE)


def _describe_winner(search: StoredSearch, estimate: Estimate | None) -> None:
    """Begin the winner's description with the estimate, since MLflow cuts a tag short. The rest stays."""
    for record in search.trials():
        run = search.run_of(record.number)
        before = run.data.tags.get(layout.NOTE, "")
        note = re.sub(rf"\A{re.escape(_WINNER)}.*\n*", "", before)
        if estimate and record.number == search.selection.winner:
            note = f"{_WINNER}{as_markdown(str(estimate))}.\n\n{note}".strip()
        if note != before:
            search.client.set_tag(run.info.run_id, layout.NOTE, note, synchronous=True)


def _show_choice(search: StoredSearch) -> None:
    """Replace what the search has said of its own choice on the parent run."""
    selection, files = search.selection, {}
    # MLflow cannot delete a metric, so one that the new choice lacks becomes NaN.
    earlier = (
        name for name in search.parent.data.metrics if re.match("(winner|baseline)_(score|audit)", name)
    )
    figures: dict[str, float | None] = dict.fromkeys(earlier)
    for role, number in (("winner", selection.winner), ("baseline", selection.baseline)):
        for record in (x for x in search.trials() if x.number == number):
            audit = {f"{role}_audit_{metric}": x for metric, x in record.audit.items()}
            figures |= {f"{role}_score": record.score, **audit}
            files[f"{role}.yaml"] = to_yaml(search.config(record).to_dict()).encode()
    with failing_as("MLflow did not store the winner's config: "):
        Artifacts(search.client, search.parent).write(files)
    now = int(time.time() * 1000)
    metrics = [Metric(name, math.nan if x is None else x, now, 0) for name, x in figures.items()]
    tags = [RunTag(name, str(x)) for name, x in selection.to_dict().items() if x is not None]
    search.client.log_batch(search.parent.info.run_id, metrics, tags=tags, synchronous=True)


def _summary(search: StoredSearch, number: int, estimate: Estimate | None) -> str:
    winner, report = search.trial(number), f"{search.parent.info.run_id}/artifacts/{layout.REPORT}"
    run = run_link(search.experiment_id, search.run_of(number).info.run_id)
    links = [
        f"Winner: [trial {number}, {as_markdown(winner.method)}]({run})",
        f"[The report]({run_link(search.experiment_id, report)})",
        view_links(search.experiment_id),
    ]
    expectation = f" Expect {estimate}." if estimate else ""
    facts = f"Verdict: {search.selection.verdict.replace('_', ' ')}. {search.selection.evidence}{expectation}"
    parts = [" · ".join(links), as_markdown(facts)]
    return "\n\n".join([*parts, _TO_KEEP] if is_server(search.uri) else parts)  # `shiftune ui` sets both.
