"""A search's files, in a folder or behind a URI: its journal, checkpoints and trials' outputs."""

import io
import re
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pyarrow import fs

from shiftune.system.failures import RETRY_SECONDS, with_retries
from shiftune.system.urls import first_line
from shiftune_models.errors import ShiftuneError
from shiftune_models.io.files import WORKING_FILE, write_bytes
from shiftune_models.io.remote import is_uri, open_uri

T = TypeVar("T")
_UNFINISHED = ".unfinished"


@dataclass(frozen=True)
class Storage:
    """A file is there whole, or not at all."""

    root: str
    folder: str = ""
    retry_seconds: float = RETRY_SECONDS  # with a server; a local disk is not waited for

    @property
    def is_shared(self) -> bool:
        """Whether every node reaches it."""
        return is_uri(self.root) and not self.root.startswith("file:")

    def write(self, name: str, content: bytes) -> None:
        system, path = self._system, self._path(name)

        def put() -> None:
            if isinstance(system, fs.LocalFileSystem):
                write_bytes(Path(path), content)
                return
            # An object appears only once its upload is complete.
            is_object = system.type_name in ("s3", "gcs")
            if not is_object:
                system.create_dir(path.rpartition("/")[0])
            with system.open_output_stream(path + _UNFINISHED * (not is_object), compression=None) as stream:
                stream.write(content)
            if not is_object:
                system.move(path + _UNFINISHED, path)

        self._attempt(put)

    def read(self, name: str) -> bytes | None:
        def get() -> bytes | None:
            with suppress(FileNotFoundError), self._system.open_input_file(self._path(name)) as stream:
                return stream.read()
            return None

        return self._attempt(get)

    def names(self, folder: str) -> list[str]:
        selector = fs.FileSelector(self._path(folder), allow_not_found=True)
        found = (file.base_name for file in self._attempt(lambda: self._system.get_file_info(selector)))
        whole = (x for x in found if not x.endswith(_UNFINISHED) and not re.fullmatch(WORKING_FILE, x))
        return sorted(f"{folder}/{name}" for name in whole)

    def delete(self, name: str) -> None:
        def remove() -> None:
            with suppress(FileNotFoundError):
                self._system.delete_file(self._path(name))

        self._attempt(remove)

    def delete_all(self) -> None:
        def remove() -> None:
            with suppress(FileNotFoundError):
                self._system.delete_dir(self._path(""))

        assert self.folder
        self._attempt(remove)

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        return open_uri(self.root) if is_uri(self.root) else (fs.LocalFileSystem(), self.root)

    @property
    def _system(self) -> Any:
        return self._opened[0]

    def _path(self, name: str) -> str:
        return "/".join(part for part in (self._opened[1].rstrip("/"), self.folder, name) if part)

    def _attempt(self, action: Callable[[], T]) -> T:
        try:
            return with_retries(action, (OSError,), "the storage", self.retry_seconds * self.is_shared)
        except OSError as error:
            raise ShiftuneError(f"Cannot use the storage {self.root}: {first_line(error)}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker connects with its own node's credentials."""
        return Storage, (self.root, self.folder, self.retry_seconds)


def pack(files: Mapping[str, bytes]) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def unpack(packed: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
