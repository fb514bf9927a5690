"""Addresses that may hold a password."""

import re


def without_password(text: str) -> str:
    return re.sub(r"(?<=[?&]password=)[^&\s]*", "", re.sub(r"(?<=://)[^/\s]*@", "", text))


def is_http(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def first_line(error: BaseException) -> str:
    """What a library's error says, fit to be shown."""
    return without_password((str(error).strip() or type(error).__name__).splitlines()[0])[:300]
