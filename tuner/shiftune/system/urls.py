"""Addresses: those that may hold a password, and those of files on this machine."""

import re
from pathlib import Path
from urllib.parse import quote, unquote

SQLITE = "sqlite:///"


def without_password(text: str) -> str:
    """A password may be typed with slashes and spaces in it, so too much goes rather than too little."""
    return re.sub(r"(?<=password=)[^&\s]*", "", re.sub(r"(?<=://)([^/\s:]*:.*|[^/\s]*)@", "", text))


def is_http(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def sqlite_uri(file: Path) -> str:
    return SQLITE + file.as_posix().replace("%", quote("%")).replace("?", quote("?"))


def sqlite_file(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(SQLITE))).absolute() if uri.startswith(SQLITE) else None


def local_path(uri: str) -> Path | None:
    return Path(unquote(re.sub(r"^file:(//)?", "", uri))) if uri.startswith(("file:", "/")) else None


def first_line(error: BaseException) -> str:
    """What a library's error says, fit to be shown."""
    return without_password((str(error).strip() or type(error).__name__).splitlines()[0])[:300]
