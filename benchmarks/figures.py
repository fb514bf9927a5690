"""Rewrite the tables of docs/figures.md and the README, after updating those that are wholly recorded."""

import argparse
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness import REPOSITORY, RUNS, Rows, Table, every_table, markdown

FIGURES = REPOSITORY / "benchmarks" / "figures.json"
PAGE = REPOSITORY / "docs" / "figures.md"
README = REPOSITORY / "README.md"  # It has the summary too.
_UNMEASURED = "*This has not been measured.*"
MARKED = re.compile(r"(?s)<!-- table (\w+) -->\n.*?<!-- end -->")
_SUMMARY = [  # each with its table, the start of its row there, and whether its data is held out
    ("5 tables", "held_out_tables", "All", "Yes"),
    ("5 regressions, as RMSE over boosted trees'", "held_out_regression", "All", "Yes"),
    ("46 pairs of tables", "tables", "All", "No"),
    ("18 regressions, as RMSE over boosted trees'", "regression", "All", "No"),
    ("Office-31 photos, on a frozen ResNet-50", "office_resnet", "Mean", "No"),
    ("Digits, USPS to MNIST", "whole_search", "shiftune", "No"),
    ("Product reviews", "text_and_series", "`amazon_reviews`", "No"),
    ("A new person's activity, as macro-F1", "text_and_series", "`har`", "No"),
    ("Masks, as Dice or mIoU", "segmentation", "Mean", "2 of 6 pairs"),
    ("Boxes, as AP50", "detection", "Mean", "2 of 4 pairs"),
]


def measured(tables: Iterable[Table], home: Path) -> dict[str, Any]:
    """Return the figures of the tables whose jobs all have a record."""
    found = {}
    for table in tables:
        records = table.records(home)
        if len(records) == len(table.jobs):
            circumstances = records["measured"].str.split(", on ", n=1)
            commits, processors = (" and ".join(circumstances.str[n].unique()) for n in (0, 1))
            found[table.name] = {
                "note": f"At {commits}, on {processors}.",
                "rows": table.report(records),
            }
    return found


def _title(row: dict[str, str]) -> str:
    return next(iter(row.values()))


def _change(row: dict[str, str]) -> list[str]:
    """Return a row's baseline and pick, without their ranges and emphasis."""
    return [row[column].split()[0].strip("*") for column in ("Baseline", "Pick")]


def _worst(rows: Rows, is_error: bool) -> str:
    """Return the baseline and the pick of the row in which adapting does least good."""
    sign = -1 if is_error else 1
    return " to ".join(min(map(_change, rows), key=lambda pair: sign * (float(pair[1]) - float(pair[0]))))


def _summary(figures: dict[str, Any]) -> Rows:
    summary = []
    for title, table, start, is_held_out in _SUMMARY:
        if table in figures:
            rows = figures[table]["rows"]
            place = next(n for n, row in enumerate(rows) if _title(row).startswith(start))
            baseline, pick = _change(rows[place])
            worst = _worst(rows[:place], "regression" in table) if start in ("All", "Mean") else ""
            cells = {"Without adapting": baseline, "shiftune": f"**{pick}**", "Worst case": worst}
            summary.append({"Data": title, "Held out": is_held_out} | cells)
    return summary


def rewritten(page: str, figures: dict[str, Any]) -> str:
    texts = {name: f"{markdown(own['rows'])}\n\n*{own['note']}*" for name, own in figures.items()}
    if summary := _summary(figures):
        texts["summary"] = markdown(summary)
    return MARKED.sub(
        lambda x: f"<!-- table {x[1]} -->\n\n{texts.get(x[1], _UNMEASURED)}\n\n<!-- end -->", page
    )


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
    figures = {name: figures[name] for name in MARKED.findall(PAGE.read_text()) if name in figures}
    FIGURES.write_text(dumped(figures))
    for page in (PAGE, README):
        page.write_text(rewritten(page.read_text(), figures))
    for name in figures:
        if figures[name] != old.get(name):
            print(f"The table {name} has changed. Check what the text around it says.")


if __name__ == "__main__":
    main()
