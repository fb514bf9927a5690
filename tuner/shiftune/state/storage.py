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
    """A folder in which each file is there whole, or not at all."""

    root: str
    folder: str = ""
    retry_seconds: float = RETRY_SECONDS  # A server is waited for this long, and a local disk not at all.

    @property
    def is_shared(self) -> bool:
        """Return whether every node reaches it."""
        return is_uri(self.root) and not self.root.startswith("file:")

    def write(self, name: str, content: bytes) -> None:
        self._attempt(lambda system, path: _write(system, path, content), name)

    def read(self, name: str) -> bytes | None:
        return self._attempt(_read, name)

    def names(self, folder: str) -> list[str]:
        return sorted(f"{folder}/{name}" for name in self._attempt(_whole_files, folder))

    def delete(self, name: str) -> None:
        self._attempt(lambda system, path: _remove(system.delete_file, path), name)

    def delete_all(self) -> None:
        assert self.folder
        self._attempt(lambda system, path: _remove(system.delete_dir, path), "")

    @cached_property
    def _opened(self) -> tuple[fs.FileSystem, str]:
        return open_uri(self.root) if is_uri(self.root) else (fs.LocalFileSystem(), self.root)

    def _attempt(self, action: Callable[[fs.FileSystem, str], T], name: str) -> T:
        system, root = self._opened
        path = "/".join(part for part in (root.rstrip("/"), self.folder, name) if part)
        seconds = self.retry_seconds if self.is_shared else 0
        try:
            return with_retries(lambda: action(system, path), (OSError,), "the storage", seconds)
        except OSError as error:
            raise ShiftuneError(f"Cannot use the storage {self.root}: {first_line(error)}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the connection behind, so that a worker connects with its own node's credentials."""
        return Storage, (self.root, self.folder, self.retry_seconds)


def _write(system: fs.FileSystem, path: str, content: bytes) -> None:
    if isinstance(system, fs.LocalFileSystem):
        write_bytes(Path(path), content)
    elif system.type_name in ("s3", "gcs"):  # An object appears only once its upload is complete.
        with system.open_output_stream(path, compression=None) as stream:
            stream.write(content)
    else:
        system.create_dir(path.rpartition("/")[0])
        with system.open_output_stream(path + _UNFINISHED, compression=None) as stream:
            stream.write(content)
        system.move(path + _UNFINISHED, path)


def _read(system: fs.FileSystem, path: str) -> bytes | None:
    with suppress(FileNotFoundError), system.open_input_file(path) as stream:
        return stream.read()
    return None


def _whole_files(system: fs.FileSystem, path: str) -> list[str]:
    names = [file.base_name for file in system.get_file_info(fs.FileSelector(path, allow_not_found=True))]
    return [name for name in names if not name.endswith(_UNFINISHED) and not re.fullmatch(WORKING_FILE, name)]


def _remove(delete: Callable[[str], None], path: str) -> None:
    with suppress(FileNotFoundError):
        delete(path)


def pack(files: Mapping[str, bytes]) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def unpack(packed: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
