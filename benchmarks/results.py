"""The default search on the published tasks. Each search's figures go into results.json as it finishes."""

import json
import subprocess
from fnmatch import fnmatch
from pathlib import Path
from statistics import mean
from typing import Any

import shiftune
import shiftune_models
from common import arguments, best_audit, percent, print_table, processor, run_once, use_home
from results_tasks import Row, rows
from shiftune.home import data_cache
from shiftune.searching.cluster import connected

FIGURES, VERSION = Path(__file__).resolve().with_name("results.json"), 1
_ACCURACIES = {"Baseline": "baseline", "Pick": "pick", "Best trial": "best"}

Searches = dict[str, dict[str, Any]]


def ceiling(row: Row, name: str, baseline: int, data: Path, home: Path) -> float:
    """The baseline's config, trained on the target's labels."""
    labelled, held_out = row.labelled_target(data, home)
    config = shiftune.best(name, trial=baseline).config.ending_at(None)
    model = shiftune_models.train(config, source=labelled, cache=data_cache())
    return shiftune.evaluate(model, held_out).accuracy


def measure(row: Row, seed: int, data: Path, home: Path) -> dict[str, Any]:
    spec = row.spec(data, home, seed)
    found = run_once(spec)
    figures = {
        "baseline": found["baseline"]["audit_accuracy"],
        "best_baseline": best_audit(found, is_baseline=True),
        "pick": found["pick"]["audit_accuracy"],
        "best": best_audit(found),
        "method": found["pick"]["method"],
        "verdict": found["verdict"],
        "trials": sum(not trial["is_baseline"] for trial in found["trials"]),
        "minutes": found["minutes"] and round(found["minutes"], 1),
        "processor": processor(),
        "code": subprocess.check_output(
            ["git", "describe", "--always"], cwd=FIGURES.parent, text=True
        ).strip(),
    }
    if seed == row.seeds[0]:
        figures["ceiling"] = ceiling(row, spec["name"], found["baseline"]["number"], data, home)
    return figures


def over_seeds(values: list[float]) -> str:
    ends = f" ({percent(min(values))} to {percent(max(values))})" if len(values) > 1 else ""
    return percent(mean(values)) + ends


def table_of(shown: list[Row], searches: Searches) -> list[dict[str, str]]:
    """Its finished rows, and their mean once a table of photos is whole."""
    runs = {row: [searches.get(row.search_name(seed)) for seed in row.seeds] for row in shown}
    lines = []
    for row in shown:
        if all(each := runs[row]):
            minutes = [run["minutes"] for run in each if run["minutes"] is not None]
            lines.append(
                {"Task": f"{row.source} to {row.target} {row.method}".strip(), "Use": row.use}
                | {title: over_seeds([run[key] for run in each]) for title, key in _ACCURACIES.items()}
                | {"Ceiling": percent(each[0]["ceiling"]), "Published": row.published}
                | {"Trials": str(each[0]["trials"]), "Minutes": f"{mean(minutes):.1f}" if minutes else ""}
            )
    if len(lines) == len(shown) and shown[0].backbone:
        seeds = list(zip(*runs.values(), strict=True))
        means = {
            title: over_seeds([mean(run[key] for run in tasks) for tasks in seeds])
            for title, key in _ACCURACIES.items()
        }
        means["Ceiling"] = percent(mean(run["ceiling"] for run in seeds[0]))
        lines.append(dict.fromkeys(lines[0], "") | {"Task": "Mean"} | means)
    return lines


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", default="*", help="a pattern for the searches to run, such as 'digits.*'")
    parser.add_argument("--figures", type=Path, default=FIGURES, help="a search that is in it is not rerun")
    options = parser.parse_args()
    use_home(options.home)
    data, home, kept = options.data.resolve(), options.home.resolve(), options.figures
    searches: Searches = json.loads(kept.read_text())["searches"] if kept.exists() else {}
    wanted = {row.search_name(seed): (row, seed) for row in rows() for seed in row.seeds}
    if waiting := [name for name in wanted if fnmatch(name, options.only) and name not in searches]:
        with connected():
            for name in waiting:
                searches[name] = measure(*wanted[name], data, home)
                kept.write_text(json.dumps({"version": VERSION, "searches": searches}, indent=1) + "\n")
    for table in dict.fromkeys(row.table for row in rows()):
        if lines := table_of([row for row in rows() if row.table == table], searches):
            print(f"\n{table}\n")
            print_table(lines)


if __name__ == "__main__":
    main()
