"""Default searches of texts with several labels, and no target label. Figures are macro AP, in points."""

from functools import partial

from harness import Table, with_verdicts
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


_JOBS = [Search(pair, seed=seed).job() for pair in PAIRS for seed in SEEDS]
TABLES = [Table("multilabel", _JOBS, partial(with_verdicts, columns=COLUMNS))]
