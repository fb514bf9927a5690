"""Results that show as data frames in a notebook."""

from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:  # slow to import
    import pandas as pd

T = TypeVar("T")


def frame(rows: Any, **options: Any) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, **options)


class Framed:
    def to_frame(self) -> "pd.DataFrame":
        """As a data frame, which is how a notebook shows it."""
        raise NotImplementedError

    def _repr_html_(self) -> str | None:
        return self.to_frame()._repr_html_()


class Records(list[T], Framed):
    """A list of results, each of which is a row of its data frame."""

    def to_frame(self) -> "pd.DataFrame":
        return frame([record.to_row() for record in self])  # type: ignore[attr-defined]
