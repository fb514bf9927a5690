"""CSV files of target samples, for a user to read or to label."""

import io
from collections.abc import Iterable, Sequence

from shiftune_models.io.csv_output import write_rows


def id_order(name: str) -> tuple[int, str]:
    """Sort row numbers by value, and files by path."""
    return (int(name), "") if name.isdecimal() else (-1, name)


def to_csv(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    write_rows(text, [header, *rows])
    return text.getvalue().encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8


def label_form(ids: Sequence[str], earlier: Iterable[Sequence[str]] = ()) -> str:
    """Return a form to fill in. The `earlier` ids and labels follow, so that the last form has them all."""
    return to_csv(["id", "label"], [*([sample, ""] for sample in ids), *earlier])
