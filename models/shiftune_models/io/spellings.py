"""Which ways of typing a name, a label or a category mean the same."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping

Finder = Callable[[str], int | None]

EXCEL_ERRORS = frozenset(("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"))
GAPS = frozenset(("", "na", "n/a", "nan", "<na>", "nat", "null", "none", "?", "-", "--", *EXCEL_ERRORS))
TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
NUMBER = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"
_ALPHABET = 5  # so many letters in both cases are no slips


def plain(name: str) -> str:
    """Without letter case, spacing and the encoding of accents."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def bare(name: str) -> str:
    """A column's name without what parts its words: Pump Id is pump_id. But s1.1 is not s11."""
    return re.sub(r"(?<=[^\W\d_])[ _.-]+(?=\w)|(?<=\d)[ _.-]+(?=[^\W\d_])", "", plain(name))


def spelling(text: str) -> str:
    """The same for `Good` and `good.`, for `1` and `1.0`, and for `Yes` and `true`. Not for `007` and `7`."""
    text = re.sub(r"^(-?(?:0|[1-9]\d*))(?:\.0+|,00?)$|(?<=[^\W\d]{2})\.$", r"\1", plain(text))
    return {"yes": "true", "no": "false"}.get(text, "" if text in EXCEL_ERRORS else text)


def _as_digit(text: str) -> str:
    return TRUTHS.get(key := spelling(text), key)


def _by_value(text: str) -> str:
    """What survives a pass through pandas or a spreadsheet: 01 is 1, and NA is a gap."""
    text = re.sub(r"^0+(?=\d)", "", _as_digit(text).removeprefix("'").replace("\\", "/"))
    is_fraction = re.fullmatch(NUMBER, text) and not text.isdecimal()  # a long id has too many digits
    return "" if text in GAPS else f"{float(text):.15g}" if is_fraction else text


def usual_spellings(counts: Mapping[str, int]) -> dict[str, int]:
    """Each name in its commonest spelling, with the count of all of them. The commonest name comes first."""
    letters = Counter(text.lower() for text in counts if len(text) == 1)
    has_cases = sum(count > 1 for count in letters.values()) >= _ALPHABET
    key = _as_digit if {*map(_as_digit, counts)} <= {"0", "1", ""} else spelling
    names, totals = dict[str, str](), Counter[str]()
    for text in sorted(counts, key=lambda text: (bool(re.search(r"\d[.,]0+$", text)), -counts[text], text)):
        totals[names.setdefault(text if has_cases and len(text) == 1 else key(text), text)] += counts[text]
    return dict(sorted(totals.items(), key=lambda pair: (-pair[1], pair[0])))


@functools.lru_cache(256)
def name_finder(names: tuple[str, ...], by_value: bool = True) -> Finder:
    """Gives a name's index, by the strictest spelling that fits. One that two names share finds neither."""
    keys: list[Callable[[str], str]] = [str, plain, spelling, _as_digit, *[_by_value] * by_value]
    tables: list[dict[str, int | None]] = [{} for _ in keys]
    for key, table in zip(keys, tables, strict=True):
        for index, own in enumerate(map(key, names)):
            table[own] = None if own and own in table else index

    def find(text: str) -> int | None:
        return next(
            (table[own] for key, table in zip(keys, tables, strict=True) if (own := key(text)) in table), None
        )

    return find
