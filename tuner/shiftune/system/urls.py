"""Addresses: those that may hold a password, and those of files on this machine."""

import re
from pathlib import Path
from urllib.parse import quote, unquote

SQLITE = "sqlite:///"


def without_password(text: str) -> str:
    """Cut out any password. It may hold slashes and spaces, so too much goes rather than too little."""
    return re.sub(r"(?<=password=)[^&\s]*", "", re.sub(r"(?<=://)([^/\s:]*:.*|[^/\s]*)@", "", text))


def is_http(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def sqlite_uri(file: Path) -> str:
    return SQLITE + file.as_posix().replace("%", quote("%")).replace("?", quote("?"))


def sqlite_file(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(SQLITE))).absolute() if uri.startswith(SQLITE) else None


def is_missing_file(uri: str) -> bool:
    """Return whether it names an SQLite file that does not exist, and that opening it would create."""
    file = sqlite_file(uri)
    return file is not None and not file.is_file()


def local_path(uri: str) -> Path | None:
    return Path(unquote(re.sub(r"^file:(//)?", "", uri))) if uri.startswith(("file:", "/")) else None


def first_line(error: BaseException) -> str:
    """Return what a library's error says, short and without passwords."""
    return without_password((str(error).strip() or type(error).__name__).splitlines()[0])[:300]
