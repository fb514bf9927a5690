"""The stores that a team's cluster would have, each a real server."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from servers import S3, Mlflow, Postgres


def open_folder(stack: ExitStack) -> Path:
    """Short, for Ray's sockets, and open to the user that PostgreSQL runs as."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="st")))
    folder.chmod(0o755)
    return folder


class Stores:
    """The studies and MLflow's runs have a PostgreSQL each, so that either can die alone."""

    def __init__(self, stack: ExitStack) -> None:
        folder = open_folder(stack)
        self.database = stack.enter_context(Postgres(folder / "studies"))
        self.study = self.database.create("studies")
        self.s3 = stack.enter_context(S3(folder / "s3"))
        runs = stack.enter_context(Postgres(folder / "runs")).create("mlflow")
        settings = {
            "MLFLOW_BACKEND_STORE_URI": runs.replace("://", "+psycopg://"),
            "MLFLOW_ARTIFACTS_DESTINATION": "s3://bucket/mlflow",
        }
        self.mlflow = stack.enter_context(Mlflow(folder / "mlflow", settings | self.s3.environment))
