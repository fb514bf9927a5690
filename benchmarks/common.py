"""What the benchmarks share: their arguments, a search that is run once, and its cost."""

import argparse
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import shiftune

RUNS = Path(__file__).resolve().parent / "runs"
PEERS_PYTHON = str(RUNS.parents[1] / ".peers" / "bin" / "python")


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of data sets that docs/figures.md describes")
    parser.add_argument("--home", type=Path, default=RUNS, help="where searches are kept; delete it to rerun")
    return parser


def processor() -> str:
    return Path("/proc/cpuinfo").read_text().partition("model name\t: ")[2].partition("\n")[0]


def use_home(home: Path) -> None:
    os.environ["SHIFTUNE_HOME"] = str(home.resolve())


def digits(data: Path, source: str, target: str) -> dict[str, str]:
    """Adapt to the target's training set, and audit on its test set."""
    names = {"source": f"{source}_train", "target": f"{target}_train", "audit": f"{target}_test"}
    return {role: str(data / "digits" / f"{name}.npz") for role, name in names.items()}


def office(data: Path, source: str, target: str) -> dict[str, str]:
    """By convention, the whole target is both adapted to and audited."""
    names = {"source": source, "target": target, "audit": target}
    return {role: str(data / "office31" / name / "images") for role, name in names.items()}


def tiny_domains(folder: Path, rows: int = 300) -> dict[str, str]:
    """Three clusters of vectors, and the same shifted: for measuring everything but learning."""
    random, labels = np.random.default_rng(0), np.arange(rows) % 3
    for role, shift in (("source", 0), ("target", 1)):
        x = 2.5 * np.eye(3, 8)[labels] + random.normal(shift, size=(len(labels), 8))
        np.savez(folder / f"{role}.npz", x=x.astype(np.float32), y=labels)
    return {role: str(folder / f"{role}.npz") for role in ("source", "target")}


@contextmanager
def watching_memory() -> Iterator[dict[str, float]]:
    """The most resident memory that any one child process, and so any trial, held."""
    seen, done = {"peak_gb": 0.0}, threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    seen["peak_gb"] = max(seen["peak_gb"], child.memory_info().rss / 1e9)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        done.set()
        watcher.join()


def run_once(spec: dict[str, Any]) -> dict[str, Any]:
    """A search's figures. They are kept, so an interrupted benchmark goes on from its last search."""
    home = Path(os.environ["SHIFTUNE_HOME"])
    kept = home / "figures" / f"{spec['name']}.json"
    if not kept.exists():
        continued = (home / "searches" / spec["name"]).exists()
        started = time.monotonic()
        with watching_memory() as memory:
            best = shiftune.search(spec, report=False)
        figures = {
            "minutes": None if continued else (time.monotonic() - started) / 60,
            **memory,
            "pick": best.trial.to_dict(),
            "baseline": best.baseline and best.baseline.to_dict(),
            "verdict": best.verdict,
            "trials": [record.to_dict() for record in shiftune.trials(spec["name"])],
        }
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(figures, indent=1))
    return json.loads(kept.read_text())


def best_audit(figures: dict[str, Any], is_baseline: bool = False) -> float:
    """What choosing with target labels would have given."""
    return max(
        trial["audit_accuracy"] or 0 for trial in figures["trials"] if trial["is_baseline"] == is_baseline
    )


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.1f}"


def search_row(figures: dict[str, Any]) -> dict[str, str]:
    return {
        "Pick": percent(figures["pick"]["audit_accuracy"]),
        "Best trial": percent(best_audit(figures)),
        "Baseline": percent(figures["baseline"]["audit_accuracy"]),
        "Best baseline": percent(best_audit(figures, is_baseline=True)),
        "Minutes": "continued" if figures["minutes"] is None else f"{figures['minutes']:.1f}",
        "GB a trial": f"{figures['peak_gb']:.1f}",
    }


def print_table(rows: list[dict[str, Any]]) -> None:
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("| " + " | ".join(map(str, cells)) + " |")
