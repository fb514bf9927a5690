"""Which ways of typing a name, a label or a category mean the same."""

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping

Finder = Callable[[str], int | None]

EXCEL_ERRORS = frozenset(("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"))
GAPS = frozenset(("", "na", "n/a", "nan", "<na>", "nat", "null", "none", "?", "-", "--", *EXCEL_ERRORS))
LABEL_NAMES = ("label", "class", "target", "y")  # of a column, the likeliest first
TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
NUMBER = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"
FORMULA_START = r"[-=+@\t\r]"  # a spreadsheet runs a cell that starts so
# With one of these units, `m` is milli and `M` is mega.
PREFIXED_UNIT = r"[mM](?:Wh?|VA?|Ah?|Hz|Pa|J|Nm?|Ω|eV|Sv|Bq|Gy|bar|Ohm)"

_ALPHABET = 5  # so many letters in both cases are no slips
_SLIPS = 0.02  # of a name's cells, the most that a slip of case has
_SHORT_WORDS = frozenset(("no", "ok", "on", "up", "na"))
_INITIALS = ({"y", "n"}, {"t", "f"}, {"m", "f"})


def _cased(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def plain(name: str) -> str:
    """Return it with one letter case, spacing and encoding of accents."""
    return _cased(name).casefold()


def _differing_words(first: str, second: str) -> list[tuple[str, str]]:
    words = (re.findall(r"[^\W\d_]+", _cased(text)) for text in (first, second))
    return [(a, b) for a, b in zip(*words, strict=False) if a != b and a.casefold() == b.casefold()]


def differ_in_prefix(first: str, second: str) -> bool:
    """Return whether one has milli where the other has mega, as `5 mW` and `5 MW` do."""
    pairs = _differing_words(first, second)
    return bool(pairs) and all(re.fullmatch(PREFIXED_UNIT, word) for pair in pairs for word in pair)


def differ_as_symbols(first: str, second: str) -> bool:
    """Return whether their case may carry meaning. It does in `Co` and `CO`, and not in `Yes` and `YES`."""
    pairs = _differing_words(first, second)
    return differ_in_prefix(first, second) or (bool(pairs) and all(_are_symbols(*pair) for pair in pairs))


def _are_symbols(first: str, second: str) -> bool:
    if len(first) <= 2:
        return first.lower() not in _SHORT_WORDS
    odd = sum(not (word.islower() or word.isupper() or word.istitle()) for word in (first, second))
    return odd == 2 or (odd == 1 and len(first) <= 4)


def bare(name: str) -> str:
    """Return a column's name without what parts its words: Pump Id is pump_id, but s1.1 is not s11."""
    name = re.sub(r"^# ?(?=\w)", "", plain(name))  # NumPy writes its header as a comment
    return re.sub(r"(?<=[^\W\d_])[ _.-]+(?=\w)|(?<=\d)[ _.-]+(?=[^\W\d_])", "", name)


def spelling(text: str) -> str:
    """Return one key for `Good` and `good.`, `1` and `1.0`, or `Yes` and `true`, but not `007` and `7`."""
    text = re.sub(r"^(-?(?:0|[1-9]\d*))(?:\.0+|,00?)$|(?<=[^\W\d]{2})\.$", r"\1", plain(text))
    return {"yes": "true", "no": "false"}.get(text, "" if text in EXCEL_ERRORS else text)


def _as_digit(text: str) -> str:
    key = spelling(text)
    return TRUTHS.get(key, key)


def _by_value(text: str) -> str:
    """Return what survives a pass through pandas or a spreadsheet: 01 is 1, and NA is a gap."""
    text = re.sub(r"^0+(?=\d)", "", _as_digit(text).removeprefix("'").replace("\\", "/"))
    is_fraction = re.fullmatch(NUMBER, text) and not text.isdecimal()  # a long id has too many digits
    if text in GAPS:
        return ""
    return f"{float(text):.15g}" if is_fraction else text


def usual_spellings(counts: Mapping[str, int]) -> dict[str, int]:
    """Return each name in its commonest spelling, with the count of all of them, the commonest first."""
    key = _as_digit if {*map(_as_digit, counts)} <= {"0", "1", ""} else spelling
    groups = defaultdict[str, list[str]](list)
    for text in sorted(counts, key=lambda text: (bool(re.search(r"\d[.,]0+$", text)), -counts[text], text)):
        groups[key(text)].append(text)
    is_alphabet = sum(len(name) == 1 and len(texts) > 1 for name, texts in groups.items()) >= _ALPHABET
    is_careless = _is_careless(groups, counts)

    def are_two(text: str, usual: str) -> bool:
        if not differ_as_symbols(text, usual):
            return False
        if (is_alphabet and len(text) == 1) or (differ_in_prefix(text, usual) and counts[text] > 1):
            return True
        return not is_careless and not _is_slip(counts[text], counts[usual])

    totals = Counter[str]()
    for texts in groups.values():
        names: list[str] = []
        for text in texts:
            name = next((usual for usual in names if not are_two(text, usual)), text)
            if name == text:
                names.append(name)
            totals[name] += counts[text]
    return dict(sorted(totals.items(), key=lambda pair: (-pair[1], pair[0])))


def _is_slip(count: int, usual: int) -> bool:
    return count <= _SLIPS * usual or (count == 1 and usual >= 5)


def _is_careless(groups: Mapping[str, list[str]], counts: Mapping[str, int]) -> bool:
    """Return whether the column shows that its case means nothing, as `North` beside `NORTH` does."""
    codes = sum(len(name) > 1 and set(texts) == {name, name.upper()} for name, texts in groups.items())
    if codes > 1 or set(groups) - GAPS in _INITIALS:  # NY, ny, TX and tx
        return True
    return any(
        _differing_words(text, usual)
        and not differ_as_symbols(text, usual)
        and not _is_slip(counts[text], counts[usual])
        for usual, *others in groups.values()
        for text in others
    )


def has_prefixed_unit(names: Collection[str]) -> bool:
    return any(re.search(rf"(?<![^\W\d_]){PREFIXED_UNIT}(?![^\W\d_])", _cased(name)) for name in names)


@functools.lru_cache(256)
def name_finder(names: tuple[str, ...], by_value: bool = True, heeds_prefixes: bool = True) -> Finder:
    """Return a function that gives a name's index, by the strictest spelling that fits.

    A spelling that two names share finds neither. With `heeds_prefixes`, `MW` does not find `mW`.
    """
    keys: list[Callable[[str], str]] = [str, _cased, plain, spelling, _as_digit, *[_by_value] * by_value]
    keys.append(lambda text: plain(re.sub(f"^'+(?={FORMULA_START})", "", text)))  # a formula was defused
    tables: list[dict[str, int | None]] = [{} for _ in keys]
    for key, table in zip(keys, tables, strict=True):
        for index, own in enumerate(map(key, names)):
            table[own] = None if own and own in table else index

    @functools.lru_cache(256)
    def find(text: str) -> int | None:
        for key, table in zip(keys, tables, strict=True):
            own = key(text)
            if own in table:
                index = table[own]
                is_doubtful = heeds_prefixes and index is not None and names[index] != text
                return None if is_doubtful and differ_in_prefix(text, names[index or 0]) else index
        return None

    return find
