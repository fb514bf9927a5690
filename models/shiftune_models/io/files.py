"""The one way in which files are written: whole or not at all, even on a full disk or after a kill."""

import ctypes
import errno
import hashlib
import os
import shutil
import stat
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from shiftune_models.errors import InputError

PathLike = str | os.PathLike[str]

WORKING_FILE = r"\.[0-9a-f]{32}([-.].*)?"  # a lock or a scratch file, which a kill can leave behind
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)
_AT_FDCWD, _EXCHANGE = -100, 2  # Linux's RENAME_EXCHANGE and macOS's RENAME_SWAP are the same number

_held: set[tuple[int, Path]] = set()  # the locks of each thread


@contextmanager
def staged(path: Path, mode: int | None = None) -> Iterator[Path]:
    """Yield a scratch path to write a file or folder to. It becomes `path` only if the block succeeds.

    A link is written through, and what is replaced passes on its permissions unless a file's `mode` is given.
    Writers of one path take turns, and each clears what a killed one has left.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path) as is_alone:
        scratch = _beside(path, f"-{'new' if is_alone else uuid.uuid4().hex}{path.suffix}")
        _discard(scratch)
        try:
            if mode is not None:
                scratch.touch(mode)
            yield scratch
            if mode is None and path.exists():
                _inherit_access(scratch, path.stat())
            for part in (*scratch.rglob("*"), scratch):
                _sync(part)
            if scratch.is_dir() and path.is_dir():
                _replace_folder(scratch, path)
            else:
                scratch.replace(path)
            _sync(path.parent)
        except OSError as error:
            if error.errno in _NO_ROOM:
                error.filename = str(path)
            raise
        finally:
            _discard(scratch)


def write_bytes(path: Path, content: bytes, mode: int | None = None) -> None:
    with staged(path, mode) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str, mode: int | None = None) -> None:
    write_bytes(path, text.encode(), mode)


def write_folder(path: Path, files: Mapping[str, bytes]) -> None:
    """Replace the whole folder with these files."""
    with staged(path) as scratch:
        scratch.mkdir()
        for name, content in files.items():
            (scratch / name).write_bytes(content)


def copy(source: Path, path: Path) -> None:
    """Replace `path` with a copy of a file or folder."""
    with staged(path) as scratch:
        if source.is_dir():
            shutil.copytree(source, scratch)
        else:
            shutil.copyfile(source, scratch)


def remove_folder(path: Path) -> None:
    """Remove a folder in one step, so that no part of it is left under its name."""
    with locked(path):
        scratch = _beside(path, f"-new{path.suffix}")
        _discard(scratch)
        with suppress(FileNotFoundError):
            path.rename(scratch)
        _discard(scratch)


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Keep other writers away from `path` while it is read, changed and written back.

    The lock frees when its holder dies, and its holder may take it again. It yields False on a file system
    that has no locks.
    """
    path = path.resolve()
    holder = (threading.get_ident(), path)
    if holder in _held:
        yield True
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = _beside(path, ".lock")
    try:
        descriptor = _acquire(lock)
    except OSError as error:
        error.filename = str(path)
        raise
    _held.add(holder)
    try:
        _settle(path)
        yield descriptor is not None
    finally:
        _held.remove(holder)
        with suppress(OSError):
            lock.unlink()
        if descriptor is not None:
            os.close(descriptor)


def recover(folder: Path) -> None:
    """Bring back a folder whose writer was killed between two renames."""
    if not folder.exists() and _beside(folder.resolve(), "-old").exists():
        with locked(folder):
            pass


def _beside(path: Path, ending: str) -> Path:
    """Return a hidden name that every writer of `path` agrees on, however long its own is."""
    return path.with_name(f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:32]}{ending}")


def _acquire(lock: Path) -> int | None:
    """Wait for the lock. Unlike filelock's, its file can be removed, so none stays among a user's files."""
    if sys.platform == "win32":
        return None
    import fcntl

    while True:
        # NFS locks only what is open for writing, and another user's file may only be read.
        is_anothers = lock.exists() and not os.access(lock, os.W_OK)
        descriptor = os.open(lock, os.O_CREAT | (os.O_RDONLY if is_anothers else os.O_RDWR), 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), lock.stat()):
                    return descriptor
        except BaseException as error:
            os.close(descriptor)
            if isinstance(error, OSError) and error.errno in _UNSUPPORTED:
                return None
            raise
        os.close(descriptor)  # its last holder removed it meanwhile


def _inherit_access(scratch: Path, earlier: os.stat_result) -> None:
    if scratch.is_dir() == stat.S_ISDIR(earlier.st_mode):
        with suppress(OSError):  # not every file system has modes, and only root gives files away
            scratch.chmod(stat.S_IMODE(earlier.st_mode))
            if sys.platform != "win32":
                os.chown(scratch, earlier.st_uid if os.geteuid() == 0 else -1, earlier.st_gid)


def _sync(path: Path) -> None:
    """Wait for the disk, which may only now find that it is full."""
    if sys.platform == "win32":
        return
    with suppress(PermissionError):  # a folder may be writable and not readable
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
        finally:
            os.close(descriptor)


def _replace_folder(scratch: Path, path: Path) -> None:
    if _exchange(scratch, path):
        return
    try:
        path.rename(_beside(path, "-old"))
        scratch.rename(path)
    finally:
        _settle(path)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, and return whether the file system could. NFS cannot."""
    one, other = os.fsencode(first), os.fsencode(second)
    with suppress(AttributeError):  # an old C library lacks the function
        if sys.platform == "linux":
            return ctypes.CDLL(None).renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _EXCHANGE) == 0
        if sys.platform == "darwin":
            return ctypes.CDLL(None).renamex_np(one, other, _EXCHANGE) == 0
    return False


def _settle(path: Path) -> None:
    """Finish or undo the two renames by which a folder was being replaced."""
    earlier = _beside(path, "-old")
    if earlier.exists():
        scratch = _beside(path, f"-new{path.suffix}")
        if path.exists():
            _discard(scratch)
            earlier.rename(scratch)  # half of it must never be taken for the whole
        else:
            earlier.rename(path)
        _discard(scratch)


def _discard(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        with suppress(OSError):
            path.unlink()


def check_output_file(path: Path, example: str, is_earlier: Callable[[Path], bool] | None = None) -> None:
    """Refuse to replace a file, unless it is empty or `is_earlier` finds an output of the same kind in it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / example}.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a device or a pipe. Name a file, such as {example}.")
    check_writable(path)
    if is_earlier and path.exists() and path.stat().st_size and not is_earlier(path):
        raise InputError(
            f"{path} exists, and is not an earlier output of this kind as shiftune wrote it. Name another "
            "file, or delete that one."
        )


def check_writable(path: Path) -> None:
    """Refuse an output path now, rather than after the work."""
    parent = next(folder for folder in path.resolve().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {parent} is not a writable folder. Choose another path.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path} is write-protected. Choose another path.")
