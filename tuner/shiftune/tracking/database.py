"""Reading MLflow's SQLite file without MLflow, which takes seconds to import. Nothing is written here.

These tables and columns have been the same since MLflow 1. What is returned has the fields of its entities.
"""

import math
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from shiftune.system.urls import sqlite_file

_WAIT_SECONDS = 20  # MLflow waits as long for a writer.
_EXPERIMENTS = """
    SELECT CAST(experiment_id AS TEXT) AS experiment_id, name, artifact_location, lifecycle_stage
    FROM experiments ORDER BY creation_time DESC, experiments.experiment_id
"""
_RUNS = """
    SELECT run_uuid AS run_id, name AS run_name, CAST(experiment_id AS TEXT) AS experiment_id,
        status, start_time, end_time, lifecycle_stage, artifact_uri
    FROM tags JOIN runs USING (run_uuid)
    WHERE key = :tag AND value = coalesce(:value, nullif(value, ''))
    ORDER BY start_time DESC, run_uuid
"""


def file_of(uri: str) -> Path | None:
    """Return the database that can be read here. MLflow has to fill an empty one, or choose a workspace."""
    file = sqlite_file(uri)
    is_filled = file is not None and file.is_file() and file.stat().st_size > 0
    return file if is_filled and "MLFLOW_ENABLE_WORKSPACES" not in os.environ else None


def experiments(file: Path) -> list[Any]:
    with _reading(file) as connection:
        return [SimpleNamespace(**row) for row in connection.execute(_EXPERIMENTS)]


def tagged_runs(
    file: Path, experiment_ids: Sequence[str], tag: str, value: str | None, with_deleted: bool
) -> list[Any]:
    with _reading(file) as connection:
        found = (SimpleNamespace(**row) for row in connection.execute(_RUNS, {"tag": tag, "value": value}))
        return [
            SimpleNamespace(info=info, data=_data(connection, info.run_id))
            for info in found
            if info.experiment_id in experiment_ids and (with_deleted or info.lifecycle_stage == "active")
        ]


def _data(connection: sqlite3.Connection, run_id: str) -> SimpleNamespace:
    def rows(columns: str, table: str) -> sqlite3.Cursor:
        return connection.execute(f"SELECT {columns} FROM {table} WHERE run_uuid = ?", [run_id])

    latest = rows("key, value, is_nan", "latest_metrics")
    return SimpleNamespace(
        tags=dict(rows("key, value", "tags")),
        params=dict(rows("key, value", "params")),
        metrics={key: math.nan if is_nan else value for key, value, is_nan in latest},
    )


@contextmanager
def _reading(file: Path) -> Iterator[sqlite3.Connection]:
    # Opened for reading alone, SQLite could not undo the half-made change of a writer that was killed.
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", _WAIT_SECONDS, uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        connection.execute("BEGIN")  # Every query then sees the same moment.
        yield connection
