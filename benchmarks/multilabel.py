"""Default searches of texts with several labels, and no target label. Figures are macro AP, in points."""

from collections import Counter

import pandas as pd

from harness import Rows, Table, by_row
from searches import Search
from task_list import every_pair

PAIRS = every_pair("multilabel/emotions", "reddit", "twitter")
SEEDS = (0, 1, 2)
COLUMNS = {
    "Baseline": "baseline_served",
    "Pick": "pick_served",
    "Best trial": "best_served",
    "Baseline's macro-F1": "baseline",
    "Pick's macro-F1": "pick",
}


def report(records: pd.DataFrame) -> Rows:
    parts = [*(own for _, own in records.groupby("row", sort=False)), records]
    verdicts = (", ".join(f"{n} {word}" for word, n in Counter(own["verdict"]).items()) for own in parts)
    rows = by_row(records, "Pair", COLUMNS, total=True)
    return [row | {"Verdicts": text} for row, text in zip(rows, verdicts, strict=True)]


TABLES = [Table("multilabel", [Search(pair, seed=seed).job() for pair in PAIRS for seed in SEEDS], report)]
