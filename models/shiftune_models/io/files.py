"""Writing files, so that none is ever half-written."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shiftune_models.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A scratch path to write a file or folder to. It becomes `path` only if the block succeeds."""
    path = path.resolve()
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    replaced = scratch.with_name(scratch.name + ".old")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield scratch
        if scratch.is_dir() and path.is_dir():
            path.rename(replaced)
        scratch.replace(path)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with staged(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def check_output_file(path: Path, example: str) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / example}.")
    check_writable(path)


def check_writable(path: Path) -> None:
    """Refuse an output path now, rather than after the work."""
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {parent} is not a writable folder. Choose another path.")
