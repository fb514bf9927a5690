"""Addresses that may hold a password."""

import re


def without_password(text: str) -> str:
    """A password may be typed with slashes and spaces in it, so too much goes rather than too little."""
    return re.sub(r"(?<=password=)[^&\s]*", "", re.sub(r"(?<=://)([^/\s:]*:.*|[^/\s]*)@", "", text))


def is_http(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def first_line(error: BaseException) -> str:
    """What a library's error says, fit to be shown."""
    return without_password((str(error).strip() or type(error).__name__).splitlines()[0])[:300]
