"""Each unsupervised method as published, from 12 trials, on two Office-31 tasks and on USPS to MNIST."""

from pathlib import Path
from typing import Any

from common import arguments, best_audit, digits, office, percent, print_table, run_once, use_home
from shiftune.ray_backend.cluster import connected

METHODS = (
    "source_only",
    "dann",
    "dsn",
    "mada",
    "cdan",
    "adda",
    "dan",
    "jan",
    "coral",
    "mcc",
    "weighted_mada",
)
ABLATIONS: dict[str, dict[str, Any]] = {
    "single": {"discriminators": "single", "lambda_separation": 0, "similarity_temperature": 0.1},
    "single_separation": {"discriminators": "single", "similarity_temperature": 0.1},
    "prediction_weights": {"target_weights": "prediction", "similarity_temperature": 0.1},
    "similarity_weights": {"target_weights": "similarity"},
}
ROWS = {name: (name, {}) for name in METHODS} | {
    f"weighted_mada.{name}": ("weighted_mada", space) for name, space in ABLATIONS.items()
}


def tasks(data: Path) -> dict[str, dict[str, Any]]:
    frozen = {"backbone": "resnet50.a1_in1k", "frozen": True}
    return {
        "a-w": {"data": office(data, "amazon", "webcam"), "model": frozen},
        "d-a": {"data": office(data, "dslr", "amazon"), "model": frozen},
        # A quarter of the default training, so that the table fits its time.
        "usps-mnist": {"data": digits(data, "usps", "mnist"), "train": {"steps": 1000, "batch_size": 32}},
    }


def run(task: str, shared: dict[str, Any], row: str) -> dict[str, Any]:
    method, space = ROWS[row]
    # The baselines are the same for every method, so one search of each task runs them.
    search = {"trials": 12, "baselines": 12 * (row == "source_only"), "baseline_seeds": 1, "space": space}
    return run_once(
        {"name": f"{task}.{row}", "method": method, "search": search | {"recipe": "published"}, **shared}
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=list(tasks(Path())), default=list(tasks(Path())))
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    options = parser.parse_args()
    use_home(options.home)
    table = {row: {"Method": row} for row in ("baseline", *options.rows)}
    with connected():
        for task in options.tasks:
            shared = tasks(options.data)[task]
            baseline = run(task, shared, "source_only")["baseline"]["audit_accuracy"]
            table["baseline"] |= {f"{task} pick": percent(baseline), f"{task} best": ""}
            for row in options.rows:
                if task == "usps-mnist" and row not in METHODS:  # ablations there would not fit the time
                    table[row] |= {f"{task} pick": "", f"{task} best": ""}
                    continue
                figures = run(task, shared, row)
                table[row][f"{task} pick"] = percent(figures["pick"]["audit_accuracy"])
                table[row][f"{task} best"] = percent(best_audit(figures))
    print_table(list(table.values()))


if __name__ == "__main__":
    main()
