"""A run's curves, straight into MLflow's SQLite file. Point by point, they cost more than the rest of it."""

import math
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from mlflow.entities import Metric

_INSERT = (
    "INSERT INTO metrics (run_uuid, key, value, timestamp, step, is_nan) VALUES (?, ?, ?, ?, ?, 0) "
    "ON CONFLICT DO NOTHING"
)
_BUSY_SECONDS = 20  # as MLflow waits


def insert_earlier_points(database: Path, run_id: str, metrics: Sequence[Metric]) -> list[Metric]:
    """Returns those that MLflow still has to log: each metric's last step, which it indexes, and any point
    that is not finite. If the table is not as expected, that is all of them.
    """
    last = {x.key: x.step for x in sorted(metrics, key=lambda x: x.step)}
    rows, rest = [], []
    for point in metrics:
        if point.step < last[point.key] and math.isfinite(point.value):
            rows.append((run_id, point.key, point.value, point.timestamp, point.step))
        else:
            rest.append(point)
    if not rows:
        return rest
    try:
        with (
            closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", _BUSY_SECONDS, uri=True)) as opened,
            opened,
        ):
            opened.executemany(_INSERT, rows)
    except sqlite3.Error:
        return list(metrics)
    return rest
