"""Rewrite every table in docs/figures.md from figures.json, after updating those that are wholly recorded."""

import argparse
import json
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness import REPOSITORY, RUNS, Rows, Table, every_table, markdown

FIGURES = REPOSITORY / "benchmarks" / "figures.json"
PAGE = REPOSITORY / "docs" / "figures.md"
MARKED = re.compile(r"(?s)<!-- table (\w+) -->\n.*?<!-- end -->")
_SUMMARY = [  # each with its table, the row's place in that, and its section
    ("Office-31, six pairs, default backbones and class names", "office", -1, "Photos"),
    ("Office-31, six pairs, frozen ResNet-50", "office_resnet", -1, "Photos"),
    ("USPS to MNIST", "digits", 0, "Digits"),
    ("46 pairs of tables", "tables", -1, "Tables"),
    ("Product reviews, twelve pairs", "text_and_series", 0, "Text and series"),
    ("Activity of a new person (`har`), five pairs, macro-F1", "text_and_series", 3, "Text and series"),
]


def measured(tables: Iterable[Table], home: Path) -> dict[str, Any]:
    """Return the figures of the tables whose jobs all have a record."""
    found = {}
    for table in tables:
        records = table.records(home)
        if len(records) == len(table.jobs):
            note = f"Measured at {'; and '.join(records['measured'].unique())}."
            found[table.name] = {"note": note, "rows": table.report(records)}
    return found


def _summary(figures: dict[str, Any]) -> Rows:
    rows = []
    for title, table, place, section in _SUMMARY:
        row = figures[table]["rows"][place]
        baseline, pick = (row[column].split()[0].strip("*") for column in ("Baseline", "Pick"))
        rows.append({"Task": title, "Without adaptation": baseline, "shiftune's pick": f"**{pick}**"})
        rows[-1]["Details"] = f"[{section}](#{section.lower().replace(' ', '-')})"
    return rows


def rewritten(page: str, figures: dict[str, Any]) -> str:
    texts = defaultdict(lambda: "*This has not been measured.*", summary=markdown(_summary(figures)))
    for name, own in figures.items():
        note = textwrap.fill(f"*{own['note']}*", 120, break_on_hyphens=False, break_long_words=False)
        texts[name] = f"{markdown(own['rows'])}\n\n{note}"
    return MARKED.sub(lambda found: f"<!-- table {found[1]} -->\n\n{texts[found[1]]}\n\n<!-- end -->", page)


def dumped(figures: dict[str, Any]) -> str:
    """Return JSON with a line for each row, so that a change reads as it does on the page."""
    parts = []
    for name, own in figures.items():
        rows = ",\n  ".join(json.dumps(row, ensure_ascii=False) for row in own["rows"])
        note = json.dumps(own["note"], ensure_ascii=False)
        parts.append(f' "{name}": {{"note": {note}, "rows": [\n  {rows}\n ]}}')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, default=RUNS, help="where run.py has kept its records")
    old = json.loads(FIGURES.read_text())
    figures = old | measured(every_table().values(), parser.parse_args().home)
    FIGURES.write_text(dumped(figures))
    PAGE.write_text(rewritten(PAGE.read_text(), figures))
    for name in figures:
        if figures[name] != old.get(name):
            print(f"The table {name} has changed. Check what the text around it says.")


if __name__ == "__main__":
    main()
