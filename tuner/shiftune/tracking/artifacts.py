"""A run's files.

Those on this machine are not left to MLflow: it remembers each run's folder for as long as the process lives,
and so would go on using a home's old place. It also overwrites in place, which a full disk cuts short.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from shiftune.system.urls import local_path, sqlite_file
from shiftune.tracking import layout
from shiftune_models.io.files import WORKING_FILE, copy, write_bytes

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run


class Artifacts:
    def __init__(self, client: MlflowClient, run: Run) -> None:
        self._client = client
        self._id = run.info.run_id
        self.folder = local_path(run.info.artifact_uri)
        database = sqlite_file(client.tracking_uri)
        if self.folder and database:  # One that is read-only still names the folder that it was moved from.
            beside = database.parent / layout.ARTIFACTS / self._id / "artifacts"
            self.folder = beside if beside.is_dir() else self.folder

    def names(self, folder: str = "") -> list[str]:
        if self.folder is None:
            return [found.path for found in self._client.list_artifacts(self._id, folder or None)]
        whole = (x for x in (self.folder / folder).glob("*") if not re.fullmatch(WORKING_FILE, x.name))
        return [found.relative_to(self.folder).as_posix() for found in whole]

    def walk(self, folder: str = "") -> list[str]:
        """Return the name of every file in a folder, at any depth."""
        if self.folder is None:
            listed = {x.path: x.is_dir for x in self._client.list_artifacts(self._id, folder or None)}
        else:
            listed = {name: (self.folder / name).is_dir() for name in self.names(folder)}
        return [
            file for name, is_folder in listed.items() for file in (self.walk(name) if is_folder else [name])
        ]

    def read(self, name: str) -> bytes:
        if self.folder:
            return (self.folder / name).read_bytes()
        with tempfile.TemporaryDirectory() as scratch:
            return Path(self._client.download_artifacts(self._id, name, scratch)).read_bytes()

    def write(self, files: Mapping[str, bytes]) -> None:
        if self.folder:
            write_files(self.folder, files)
        elif files:
            with tempfile.TemporaryDirectory() as scratch:
                write_files(Path(scratch), files)
                self._client.log_artifacts(self._id, scratch)

    def write_folder(self, source: Path, name: str) -> None:
        if self.folder:
            copy(source, self.folder / name)
        else:
            self._client.log_artifacts(self._id, str(source), name)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        write_bytes(folder / name, content)
