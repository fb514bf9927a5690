"""Labels as sets: a row of flags for each sample, with a column for each label."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, listed, unknown_name, warn_once
from shiftune_models.io.label_sets import BLANK, NONE, has_fractions, holds_sets, join, read_sets, spelt_out
from shiftune_models.io.spellings import name_finder, usual_spellings
from shiftune_models.tasks.classification.labels import sort_classes
from shiftune_models.tasks.parts import LabelReading, Labels, TypedLabels

logger = logging.getLogger(__name__)

MAX_LABELS = 2000
_FORMS = ("names", "integers", "cells", "table")  # Masks and boxes are lists too.
_SPELL_IT_OUT = f"Write `{NONE}` where no label applies. Empty cells are then left out, as not labelled."


class SetReading(LabelReading):
    reason = "a sample may have several labels; `classification` takes each cell for one class"

    def claims(self, typed: TypedLabels, surely: bool) -> bool:
        return typed.form in _FORMS and holds_sets(set(typed.texts))

    def cells(self, texts: list[str]) -> list[str]:
        return spelt_out(texts)


def find_labels(typed: TypedLabels, role: str) -> tuple[str, ...]:
    """Return the names of the labels that occur, in an order that owes nothing to their form."""
    cells = Counter(typed.texts)
    counts = Counter[str]()
    for text, own in read_sets(cells).items():
        counts.update(dict.fromkeys(own, cells[text]))
    if has_fractions(counts):
        raise InputError(
            f"The labels of {typed.path} are lists of measurements, such as {typed.texts[0]!r:.60}. A "
            "regression has one number a sample: give each its own search."
        )
    names = sort_classes(set(usual_spellings(counts)))
    if len(names) < 2:
        raise InputError(
            f"The {role} {typed.path} has fewer than two labels. Put several in a cell as `cat;dog`, or list "
            "a column of 0 and 1 for each as data.label_column."
        )
    if len(names) > MAX_LABELS:
        raise InputError(
            f"{typed.path} has {len(names):,} labels; the limit is {MAX_LABELS:,}. Drop rare ones."
        )
    return names


def to_flags(texts: Sequence[str], classes: tuple[str, ...], sets: Mapping[str, list[str]]) -> Array:
    """Return a row for each text, whose labels are in `sets`. A label that is no class is left out."""
    find = name_finder(classes, by_value=False)
    rows = np.zeros((len(sets), len(classes)), np.uint8)
    for row, names in zip(rows, sets.values(), strict=True):
        row[[index for index in map(find, names) if index is not None]] = 1
    places = {text: place for place, text in enumerate(sets)}
    return rows[[places[text] for text in texts]]


@dataclass(frozen=True)
class LabelSets(Labels):
    """A sample's stratum is its rarest label, so that splits keep some of every label on each side."""

    classes: tuple[str, ...] = field()  # The base class has a default.
    frequencies: tuple[float, ...]
    bare_share: float

    def encode(self, typed: TypedLabels, for_training: bool = False) -> Array:
        self._check_blanks(typed)
        sets = self._sets(typed.texts)
        find = name_finder(self.classes, by_value=False)
        names = {name for own in sets.values() for name in own}
        unknown = sort_classes({name for name in names if find(name) is None})
        if unknown and len(unknown) == len(names):
            raise InputError(
                f"None of the labels in {typed.path} ({listed(unknown)}) is one of the source's "
                f"({listed(self.classes)}). Labels match by name: use the same names in both."
            )
        if unknown and for_training:
            raise InputError(
                f"{typed.path} has labels that the source lacks, so they cannot be trained on: "
                f"{listed(unknown)}. Remove them, or name them as the source does."
            )
        if unknown:
            logger.warning(
                "%s has labels that the source lacks: %s. No figure counts them.", typed.path, listed(unknown)
            )
        return to_flags(typed.texts, self.classes, sets)

    def _sets(self, texts: Sequence[str]) -> dict[str, list[str]]:
        return read_sets(set(texts), self.classes)

    def _check_blanks(self, typed: TypedLabels) -> None:
        """Say how empty cells are read. Refuse far more than the source suggests, as in a half-done sheet."""
        blanks, count = typed.texts.count(BLANK), len(typed.texts)
        facts = f"{typed.path}: {blanks:,} of {count:,} rows have an empty label"
        if blanks / count > (1 + self.bare_share) / 2:
            raise InputError(
                f"{facts}, and only {self.bare_share:.0%} of the source's have none. Remove the rows that "
                f"nobody has labelled. {_SPELL_IT_OUT}"
            )
        if blanks:
            warn_once(f"{facts}, which is taken to say that no label applies. If that is wrong, remove them.")

    def read(self, text: str, where: str, decimal: str = ".") -> list[int]:
        find = name_finder(self.classes, by_value=False)
        for name in self._sets([text])[text]:
            if find(name) is None:
                advice = f"Part several with `;`, and write `{NONE}` if none applies."
                raise InputError(f"{where}: {unknown_name('label', name, self.classes)} {advice}")
        return [*self.encode(TypedLabels([text], Path(where))).tolist()[0]]

    def write(self, label: Any) -> str:
        return self.cell(label) or NONE

    def cell(self, flags: Array) -> str:
        """Return the labels as one cell, which is empty if none applies."""
        names = [self.classes[index] for index in np.flatnonzero(flags)]
        return join(names) if names else ""

    stratum_word = "each sample's rarest label"

    @property
    def strata(self) -> tuple[str, ...]:
        return (*(f"{name} (rarest label)" for name in self.classes), "no label")

    @property
    def titles(self) -> tuple[str, ...]:
        return (*self.classes, "no label")

    def stratify(self, labels: Array) -> Array:
        rarest_first = np.argsort(self.frequencies, kind="stable")
        rarest = rarest_first[labels[:, rarest_first].argmax(axis=1)]
        return np.where(labels.any(axis=1), rarest, len(self.classes))

    def describe(self, labels: Array) -> str:
        sizes, counts = labels.sum(axis=0), labels.sum(axis=1)
        return (
            f"It is multi-label: its {len(self.classes)} labels ({listed(self.classes, 8)}) have "
            f"{sizes.min():,} to {sizes.max():,} samples each. {np.count_nonzero(counts > 1):,} samples have "
            f"several, and {np.count_nonzero(counts == 0):,} have none."
        )
