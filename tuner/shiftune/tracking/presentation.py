"""Showing a search's winner where someone who browses MLflow will look."""

from contextlib import suppress

from mlflow.exceptions import MlflowException

from shiftune.tracking import layout
from shiftune.tracking.mlflow_store import explaining_failure
from shiftune.tracking.reader import StoredSearch
from shiftune.tracking.views import as_markdown, note_tags, view_links

_STAR = "★ "


def present(search: StoredSearch) -> None:
    """Mark and describe the winner. Call this again whenever it may have changed."""
    client = search.client
    with explaining_failure(search.uri):
        _mark_roles(search)
        if search.selection.winner is None:
            return
        note = _summary(search, search.selection.winner)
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


def _summary(search: StoredSearch, number: int) -> str:
    winner = search.trial(number)
    runs = f"#/experiments/{search.experiment_id}/runs"
    links = [
        f"Winner: [trial {number}, {as_markdown(winner.method)}]({runs}/{winner.run_id})",
        f"[The report]({runs}/{search.parent.info.run_id}/artifacts/{layout.REPORT})",
        view_links(search.experiment_id),
    ]
    estimate = search.estimate(winner)
    expectation = f" Expect {estimate}." if estimate else ""
    facts = f"Verdict: {search.selection.verdict}. {search.selection.evidence}{expectation}"
    return f"{' · '.join(links)}\n\n{as_markdown(facts)}"
