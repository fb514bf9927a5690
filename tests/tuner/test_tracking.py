import errno
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy
from mlflow import MlflowClient
from optuna.storages import RDBStorage

import shiftune
import toys
from shiftune.records import Selection, Trial, TrialRecord
from shiftune.state.new_database import create_if_missing
from shiftune.state.storage import Storage
from shiftune.system.failures import is_full_disk
from shiftune.system.urls import without_password
from shiftune.tracking import layout
from shiftune.tracking.journal import PARENT_RUN, Journal, Write
from shiftune.tracking.mlflow_store import open_client, open_to_read
from shiftune.tracking.sender import Sender


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    file = tmp_path_factory.mktemp("empty") / "mlflow.db"
    create_if_missing(file, MlflowClient)
    return file


@pytest.fixture
def client(empty_database, tmp_path):
    return open_client(f"sqlite:///{shutil.copy(empty_database, tmp_path)}")


def test_a_database_of_an_older_mlflow_gets_its_cure(client, tmp_path):
    older = shutil.copy(tmp_path / "mlflow.db", tmp_path / "older.db")
    with closing(sqlite3.connect(older)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    uri = f"sqlite:///{older}"
    assert shiftune.list_searches(tracking_uri=uri) == []  # Reading needs only tables that never changed.
    for write in (lambda: open_client(uri), lambda: open_to_read(uri).create_experiment("toy")):
        with pytest.raises(shiftune.ShiftuneError, match="Back it up, and run `mlflow db upgrade`"):
            write()


def test_writes_that_mlflow_refuses_wait_on_disk_and_arrive_once(client, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_RUN_ID", "0" * 32)  # as inside `mlflow run`
    storage, blocked = Storage(str(tmp_path / "storage")), tmp_path / "artifacts"
    blocked.write_text("a file, where the artifacts' folder should be")
    experiment, journal = client.create_experiment("toy", blocked.as_uri()), Journal(storage)
    journal.add(Write(PARENT_RUN, "toy", status="FINISHED"))
    journal.add(Write(0, "first", metrics={"loss": 0.5}, step=3, status="FINISHED"), {"note.txt": b"kept"})
    sending = Sender(journal, client, experiment, "id").sending(retry_seconds=0)
    with pytest.raises(shiftune.ShiftuneError, match="Nothing is lost"), sending:
        pass
    blocked.unlink()
    Sender(Journal(storage), client, experiment, "id").send()
    assert Journal(storage).waiting_runs() == []
    runs = {run.info.run_name: run for run in client.search_runs([experiment])}
    assert [run.info.status for run in client.search_runs([experiment])] == ["FINISHED"] * 2
    assert runs["first"].data.tags[layout.PARENT] == runs["toy"].info.run_id
    run_id = runs["first"].info.run_id
    assert [(point.step, point.value) for point in client.get_metric_history(run_id, "loss")] == [(3, 0.5)]
    assert (blocked / run_id / "artifacts" / "note.txt").read_bytes() == b"kept"


def test_an_end_that_was_only_half_written_is_dropped(tmp_path):
    storage = Storage(str(tmp_path))
    for run in (0, 1):
        Journal(storage).add(Write(run, status="FINISHED"), ending={"trial": run})
    storage.delete("ended/1.json")
    (tmp_path / "journal" / "000000000003.2.write.zip.unfinished").write_bytes(b"PK")
    journal = Journal(storage)
    assert (journal.waiting_runs(), journal.ending(0)["trial"], journal.ending(1)) == ([0], 0, None)


def test_an_end_that_failed_gives_way_to_the_next(tmp_path):
    journal = Journal(storage := Storage(str(tmp_path)))
    (tmp_path / "ended").write_text("a file, where the folder should be")
    with pytest.raises(shiftune.ShiftuneError):
        journal.add(Write(0, status="FINISHED"), ending={"trial": "complete"})
    (tmp_path / "ended").unlink()
    journal.add(Write(0, status="KILLED"), ending={"trial": "interrupted"})
    (tmp_path / "journal" / ".DS_Store").touch()
    assert [write.status for write in Journal(storage).waiting(0).writes] == ["KILLED"]


def test_a_run_that_mlflow_refuses_holds_up_no_other(client, tmp_path):
    experiment = client.create_experiment("toy", (tmp_path / "artifacts").as_uri())
    journal = Journal(Storage(str(tmp_path / "storage")))
    journal.add(Write(PARENT_RUN, "toy"))
    journal.add(Write(0, "refused", params={"no@name": "1"}, status="FINISHED"))
    journal.add(Write(1, "taken", metrics={"acc@1": 0.5}, status="FINISHED"))
    with pytest.raises(shiftune.ShiftuneError, match="no@name"):
        Sender(journal, client, experiment, "id").send()
    (taken,) = client.search_runs([experiment], "attributes.status = 'FINISHED'")
    assert (taken.data.metrics, journal.waiting_runs()) == ({"acc_1": 0.5}, [PARENT_RUN, 0])


@pytest.mark.parametrize(
    "address",
    ["ada:hush@db/x", "ada:ab/hush@db/x", "ada:12/hush@db/x", "ada:my hush@db/x", "db/x?sslpassword=hush"],
)
def test_a_password_is_cut_out_however_it_is_typed(address):
    assert without_password(f"postgresql://{address}").split("?")[0] == "postgresql://db/x"
    assert "hush" not in without_password(f"Cannot reach postgresql://{address} now")


def test_trials_and_best_read_past_a_page_of_runs(client, tmp_path, vectors, monkeypatch):
    monkeypatch.setattr("shiftune.tracking.runs._PAGE_SIZE", 10)
    experiment, count = client.create_experiment("toy", (tmp_path / "artifacts").as_uri()), 25
    selection = json.dumps(Selection(winner=0).to_dict())
    tags = {layout.SEARCH: "toy", layout.VERSION: "1", layout.SELECTION: selection}
    parent, config = client.create_run(experiment, 0, tags).info.run_id, toys.config_for("dann", vectors)
    for number in range(count):  # MLflow lists the newest first, so the winner is on the last page
        record = TrialRecord.of(Trial(number, False, "dann", {}, state="complete"), None)
        tags = {layout.PARENT: parent, layout.RECORD: json.dumps(record.to_dict())}
        run = client.create_run(experiment, number + 1, tags)
        if number == 0:
            client.log_dict(run.info.run_id, config.to_dict(), layout.CONFIG)
    uri = client.tracking_uri.replace("sqlite", "sqlite+pysqlite", 1)  # MLflow itself reads such a one.
    found = shiftune.trials("toy", tracking_uri=uri)
    assert [record.number for record in found] == list(range(count))
    assert shiftune.best("toy", tracking_uri=uri).trial == found[0]


@pytest.mark.parametrize("uri", ["unserved:a:b", "unserved://a", "localhost:5000", "ada:hush@host", "mlruns"])
def test_a_uri_that_nothing_serves_is_bad_input(uri):
    with pytest.raises(shiftune.InputError, match="install the MLflow plug-in") as raised:
        open_client(uri)
    assert "hush" not in str(raised.value)


def test_a_full_disk_is_known_by_its_code_and_not_by_words_in_a_message(tmp_path):
    with sqlalchemy.create_engine(f"sqlite:///{tmp_path}/small.db").connect() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")
        with pytest.raises(sqlalchemy.exc.OperationalError) as raised:
            connection.exec_driver_sql("CREATE TABLE one (x)")
    assert is_full_disk(raised.value) and is_full_disk(OSError(errno.EDQUOT, ""))
    assert not is_full_disk(shiftune.InputError("The label 'disk is full' has one sample."))


def contents(file):
    """Without the order of a table's constraints, which differs from run to run."""
    with closing(sqlite3.connect(file)) as database:
        schema = dict(database.execute("SELECT name, coalesce(sql, '') FROM sqlite_master").fetchall())
        tables = [name for name, sql in schema.items() if sql.startswith("CREATE TABLE")]
        counts = {name: database.execute(f'SELECT count(*) FROM "{name}"').fetchone() for name in tables}
        version = database.execute("SELECT * FROM alembic_version").fetchall()
    return {name: sorted(sql.replace(",", " ").split()) for name, sql in schema.items()}, counts, version


@pytest.mark.oldest
@pytest.mark.parametrize("create", [MlflowClient, RDBStorage])
def test_a_database_made_in_memory_is_the_one_made_on_disk(create, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_if_missing(tmp_path / "quick.db", create)
    assert [file.name for file in tmp_path.iterdir() if file.name != "mlruns"] == ["quick.db"]
    create(f"sqlite:///{tmp_path}/slow.db")
    assert contents(tmp_path / "quick.db") == contents(tmp_path / "slow.db")


def test_a_new_database_gives_way_to_one_that_another_process_made_meanwhile(tmp_path):
    file = tmp_path / "study.db"
    create_if_missing(file, lambda uri: (RDBStorage(uri), file.write_text("theirs")))
    assert (file.read_text(), list(tmp_path.iterdir())) == ("theirs", [file])
