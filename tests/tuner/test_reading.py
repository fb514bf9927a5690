"""A store on this machine is read without MLflow, and gives what MLflow would."""

import math
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from mlflow import MlflowClient

import shiftune
import toys
from homes import search_here
from shiftune.system.urls import sqlite_uri
from shiftune.tracking import layout, runs
from shiftune.tracking.mlflow_store import local_uri, open_client, open_to_read

SLOW = {"torch", "ray", "optuna", "mlflow", "sqlalchemy", "sklearn", "pyarrow", "matplotlib", "jinja2"}
SLOW |= {"pandas", "scipy.special", "scipy.stats", "requests", "tenacity", "rich"}


@pytest.fixture(scope="module")
def searched(tmp_path_factory, tables):
    home = tmp_path_factory.mktemp("reading") / "what? 100% #1"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIFTUNE_HOME", str(home))
        search_here(toys.spec_for(tables, method="linear", steps=5))
    return home


@pytest.fixture
def client(searched, home):
    """It opens a copy of the search, which the test may change."""
    shutil.copytree(searched, home)
    return open_client(local_uri())


@pytest.mark.parametrize(
    ("command", "needed"),
    [
        ("--help", ""),
        ("list", ""),
        ("trials toy", "numpy rich"),
        ("trials toy --json", "numpy"),
        ("best toy", "numpy"),
        ("pull toy -o model", "numpy"),
        ("compare toy toy --json", "numpy"),
        ("suggest-labels toy", "numpy scipy.special"),
    ],
)
def test_a_command_imports_no_slow_library_that_it_does_not_use(searched, tmp_path, command, needed):
    environment = os.environ | {"SHIFTUNE_HOME": str(searched), "PYTHONPROFILEIMPORTTIME": "1"}
    done = toys.shiftune(*command.split(), env=environment, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0, done.stderr[-2000:]
    assert "shiftune.cli" in imported
    assert imported & {*SLOW, "numpy"} <= set(needed.split())


def described(found):
    names = ["run_id", "run_name", "experiment_id", "artifact_uri"]
    names += ["status", "lifecycle_stage", "start_time", "end_time"]
    return [
        (
            {name: getattr(run.info, name) for name in names},
            run.data.tags,
            run.data.params,
            {name: repr(value) for name, value in run.data.metrics.items()},
        )
        for run in found
    ]


@pytest.mark.oldest
def test_every_query_gives_what_mlflow_gives(client):
    (parent,) = runs.parent_runs(client).values()
    experiment, (deleted, changed, *_) = parent.info.experiment_id, runs.child_runs(client, parent)
    client.delete_run(deleted.info.run_id)
    client.log_metric(changed.info.run_id, "diverged", math.nan)
    client.set_tag(changed.info.run_id, "mine", "it's 猫")
    client.create_run(experiment, tags={layout.KEY: deleted.data.tags[layout.KEY]})
    client.create_run(experiment, tags={layout.SEARCH: ""})
    client.create_run(experiment, tags={layout.SEARCH: "TOY"})
    gone = client.create_experiment("gone")
    client.create_run(gone, tags={layout.SEARCH: "toy"})
    client.delete_experiment(gone)

    def answers(reader):
        return (
            [
                (x.experiment_id, x.name, x.artifact_location, x.lifecycle_stage)
                for x in runs.experiments(reader)
            ],
            described(runs.parent_runs(reader).values()),
            described(runs.parent_runs(reader, "toy").values()),
            described(runs.child_runs(reader, parent)),
            described(runs.runs_with_key(reader, experiment, deleted.data.tags[layout.KEY])),
        )

    by_mlflow = answers(MlflowClient(local_uri().replace("sqlite", "sqlite+pysqlite", 1)))
    assert answers(open_to_read(local_uri())) == by_mlflow
    assert [len(each) for each in by_mlflow] == [3, 2, 1, len(shiftune.trials("toy")), 2]


def test_what_mlflow_writes_is_read_at_once(client):
    first, *others = shiftune.trials("toy")
    client.delete_run(first.run_id)
    assert shiftune.trials("toy") == others


def test_the_change_of_a_writer_that_was_killed_is_undone(client, home):
    before = shiftune.trials("toy")
    script = """if True:
        import os, sqlite3, sys
        database = sqlite3.connect(sys.argv[1])
        database.execute("PRAGMA cache_size = 1")  # The change then reaches the file before its commit.
        database.execute("UPDATE tags SET value = zeroblob(9000)")
        os._exit(0)
    """
    subprocess.run([sys.executable, "-c", script, home / "mlflow.db"], check=True)
    assert (home / "mlflow.db-journal").exists()
    assert shiftune.trials("toy") == before


def test_a_file_that_is_not_mlflows_is_explained_and_left_as_it_is(tmp_path):
    (tmp_path / "text.db").write_text("This is no database.")
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE mine (x)")
    for file in (tmp_path / "text.db", tmp_path / "other.db"):
        content = file.read_bytes()
        with pytest.raises(shiftune.ShiftuneError, match="Cannot use MLflow at"):
            shiftune.list_searches(tracking_uri=sqlite_uri(file))
        assert file.read_bytes() == content
