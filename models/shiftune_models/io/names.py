"""Names as people type them."""

import functools
import re
import unicodedata
from collections.abc import Callable

from shiftune_models.io.csv_output import defused


def plain(name: str) -> str:
    """Letter case, spacing and the encoding of accents tell no two columns or categories apart."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


@functools.lru_cache(4)
def name_finder(names: tuple[str, ...]) -> Callable[[str], int | None]:
    """Gives a name's index, despite what typing or a spreadsheet changes: case, slashes, and 3 as 3.0."""

    def loose(text: str) -> str:
        return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", plain(text).removeprefix("'").replace("\\", "/"))

    found: dict[str, int | None] = {}
    for index, spelling in enumerate(map(loose, names)):
        found[spelling] = None if spelling in found else index  # one that two names share finds neither
    found |= {form(name): index for form in (defused, str) for index, name in enumerate(names)}
    return lambda text: found[text] if text in found else found.get(loose(text))
