"""Data behind a URI, such as s3://bucket/photos. It is copied to this machine once."""

import hashlib
import os
import re
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from shiftune_models.errors import InputError
from shiftune_models.io.files import locked, staged

_ARROW_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "file")


def is_uri(place: object) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", str(place)))


def open_uri(uri: str) -> tuple[Any, str]:
    """Return a pyarrow file system and the path within it. fsspec serves the schemes that pyarrow lacks."""
    try:
        from pyarrow import fs

        if urlsplit(uri).scheme in _ARROW_SCHEMES:
            return fs.FileSystem.from_uri(uri)
        import fsspec

        system, path = fsspec.url_to_fs(uri)
        return fs.PyFileSystem(fs.FSSpecHandler(system)), path
    except (ImportError, ValueError, OSError) as error:
        raise InputError(f"Cannot open {uri}: {error}") from error


def download_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shiftune"


def downloaded(uri: str, role: str) -> Path:
    """Return the local copy of a file or folder. It is fetched again when a name, size or date changes."""
    system, path = open_uri(uri)
    from pyarrow import fs

    try:
        found = system.get_file_info(path)
        if found.type == fs.FileType.NotFound:
            raise InputError(f"The {role} data {uri} does not exist. Check the address.")
        listed = [found] if found.is_file else system.get_file_info(fs.FileSelector(path, recursive=True))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the {role} data {uri}. Check the address and your credentials. ({error})"
        ) from error
    files = sorted((file for file in listed if file.is_file), key=lambda file: file.path)
    # Without a date, nothing shows that a copy is current.
    state = _hash([(file.path, file.size, file.mtime_ns or uuid.uuid4()) for file in files])
    cache = download_folder() / _hash(uri)
    copy = cache / state / (Path(path).name or "data")
    if not copy.exists():
        with locked(cache):
            if not copy.exists():  # another process may have fetched it meanwhile
                with staged(cache) as scratch:  # in place of any earlier copy
                    target = scratch / copy.relative_to(cache)
                    (target.parent if found.is_file else target).mkdir(parents=True)
                    fs.copy_files(path, str(target), source_filesystem=system)
    return copy


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
