"""Showing a search's winner where someone who browses MLflow will look."""

from contextlib import suppress

from mlflow.exceptions import MlflowException

from shiftune.tracking import layout
from shiftune.tracking.mlflow_store import explaining_failure
from shiftune.tracking.reader import StoredSearch
from shiftune.tracking.views import as_markdown, note_tags, view_links

_STAR = "★ "


def present(search: StoredSearch) -> None:
    """Again whenever the winner may have changed."""
    selection, client = search.selection, search.client
    roles = {selection.baseline: "baseline"} | dict.fromkeys(selection.finalists, "finalist")
    roles[selection.winner] = "winner"
    with explaining_failure(search.uri):
        for record in search.trials():
            run, role = search.run_of(record.number), roles.get(record.number)
            if role == run.data.tags.get(layout.ROLE):
                continue
            if role:
                client.set_tag(run.info.run_id, layout.ROLE, role, synchronous=True)
            else:
                client.delete_tag(run.info.run_id, layout.ROLE)
            name = _STAR * (role == "winner") + (run.info.run_name or "").removeprefix(_STAR)
            if name != run.info.run_name:
                client.update_run(run.info.run_id, name=name)
        if selection.winner is None:
            return
        note, experiment = _summary(search, selection.winner), client.get_experiment(search.experiment_id)
        for key, value in note_tags(search.parent.data.tags, note).items():
            client.set_tag(search.parent.info.run_id, key, value, synchronous=True)
        with suppress(MlflowException):  # a server may let this user write runs, and not the experiment
            for key, value in (
                note_tags(experiment.tags, note).items() if experiment.name == search.name else ()
            ):
                client.set_experiment_tag(search.experiment_id, key, value)


def _summary(search: StoredSearch, number: int) -> str:
    winner, selection, runs = (
        search.trial(number),
        search.selection,
        f"#/experiments/{search.experiment_id}/runs",
    )
    estimate = search.estimate(winner)
    links = [
        f"Winner: [trial {number}, {as_markdown(winner.method)}]({runs}/{winner.run_id})",
        f"[The report]({runs}/{search.parent.info.run_id}/artifacts/{layout.REPORT})",
        view_links(search.experiment_id),
    ]
    facts = f"Verdict: {selection.verdict}. {selection.evidence}" + (
        f" Expect {estimate}." if estimate else ""
    )
    return f"{' · '.join(links)}\n\n{as_markdown(facts)}"
