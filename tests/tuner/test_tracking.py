from contextlib import closing

import pytest

from shiftune import ShiftuneError
from shiftune.tracking.journal import PARENT_RUN, Journal, Write
from shiftune.tracking.sender import Sender
from shiftune.tracking.store import open_client


def test_writes_that_mlflow_refuses_wait_on_disk_and_arrive_once(tmp_path):
    client, blocked = open_client(f"sqlite:///{tmp_path}/mlflow.db"), tmp_path / "artifacts"
    blocked.write_text("a file, where the artifacts' folder should be")
    experiment = client.create_experiment("toy", artifact_location=blocked.as_uri())
    with closing(Journal(tmp_path / "journal.db")) as journal:
        journal.add(Write(PARENT_RUN, "toy", status="FINISHED"))
        journal.add(
            Write(0, "first", metrics={"loss": 0.5}, step=3, status="FINISHED"), {"note.txt": b"kept"}
        )
        with pytest.raises(ShiftuneError, match="Nothing is lost"), Sender(journal, client, experiment, "id"):
            pass
    blocked.unlink()
    with closing(Journal(tmp_path / "journal.db")) as journal:
        with Sender(journal, client, experiment, "id"):
            pass
        assert journal.waiting_runs() == []
        run_id = journal.run_id(0)
    assert [run.info.status for run in client.search_runs([experiment])] == ["FINISHED"] * 2
    assert [(point.step, point.value) for point in client.get_metric_history(run_id, "loss")] == [(3, 0.5)]
    assert (blocked / run_id / "artifacts" / "note.txt").read_bytes() == b"kept"
