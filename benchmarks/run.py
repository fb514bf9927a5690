"""Record the jobs behind some tables, and print those. docs/figures.md names them all.

It goes on where it stopped. Start it twice to use two cores, except for the tables that measure time.
"""

import argparse
import re
from pathlib import Path

import torch

from harness import RUNS, Bench, every_table, markdown
from shiftune.system.allocator import keep_freed_memory


def main() -> None:
    tables = every_table()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets that docs/figures.md describes")
    parser.add_argument("tables", nargs="+", choices=tables, metavar="TABLE", help=", ".join(tables))
    parser.add_argument("--only", default="", help="a regular expression for the names of the jobs to run")
    parser.add_argument("--home", type=Path, default=RUNS, help="keeps the records; delete it to rerun")
    options = parser.parse_args()
    bench = Bench(options.data.resolve(), options.home.resolve())
    torch.set_num_threads(1)
    keep_freed_memory()
    for table in map(tables.get, options.tables):
        for job in table.jobs:
            if re.search(options.only, job.name) and not job.path(bench.home).exists():
                print(job.name, flush=True)
                job.record(bench)
        records = table.records(bench.home)
        print(f"\n{table.name}: {len(records)} of {len(table.jobs)} jobs are recorded.\n")
        if len(records) == len(table.jobs):
            print(markdown(table.report(records)))


if __name__ == "__main__":
    main()
