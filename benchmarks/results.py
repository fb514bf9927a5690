"""The default search on the published tasks. Each search's figures go into results.json as it finishes."""

import json
import subprocess
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from statistics import mean
from typing import Any

import shiftune
import shiftune_models
from common import arguments, best_audit, percent, print_table, processor, run_once, use_home
from results_tasks import Row, rows
from shiftune.engine.plan import make_plan
from shiftune.ray_backend.cluster import connected
from shiftune.specs.spec import load_spec
from shiftune.system.home import data_cache
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.configuration.settings import declared
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.inputs.opening import open_domains
from shiftune_models.nets.devices import choose_device
from shiftune_models.training.features import encode_here
from shiftune_models.training.preparation import PreparedData, prepare_data
from shiftune_models.training.resolution import start_learner

FIGURES, VERSION = Path(__file__).resolve().with_name("results.json"), 1
_ACCURACIES = {"Baseline": "baseline", "Pick": "pick", "Best trial": "best"}

Searches = dict[str, dict[str, Any]]


def encoded(prepared: PreparedData, model: ModelConfig, store: ArrayStore) -> PreparedData:
    return encode_here(prepared, build_encoder(model, store.open(prepared.backbone_weights).tobytes()), store)


def cache_features(spec: dict[str, Any]) -> None:
    """Before the clock starts, so that a search's minutes do not depend on which ran before it."""
    store = ArrayStore(data_cache())
    plan, _ = make_plan(load_spec(spec), store)
    encoded(plan.prepared, plan.template.model, store)


def ceiling(name: str, baseline: int, places: dict[str, str]) -> float:
    """The baseline's config, trained on the target's labels. With no test set, a fifth is held out."""
    config = shiftune.best(name, trial=baseline).config.ending_at(None)
    if places["audit"] != places["target"]:
        model = shiftune_models.train(config, source=places["target"], cache=data_cache())
        return shiftune.evaluate(model, places["audit"]).accuracy
    # Through the trainer, since folders for the two parts would have their features computed again.
    data, store = DataConfig(places["target"], validation_fraction=0.2), ArrayStore(data_cache())
    prepared, _, _ = prepare_data(open_domains(data), data, config.model, store)
    prepared = encoded(prepared, config.model, store)
    trainer = start_learner(replace(config, data=data), prepared, store.open, choose_device("cpu"))
    list(trainer.run())
    labelled = prepared.domains.labelled
    held_out = labelled.validation_rows
    found = trainer.network.infer(store.open(labelled.digest)[held_out]).probabilities.argmax(axis=1)
    return float((found == labelled.labels[held_out]).mean())


def unadapted(name: str, pick: int, audit: str) -> float:
    """The pick's optimiser, normalisation and augmentation, on the source alone."""
    config = shiftune.best(name, trial=pick).config.ending_at(None)
    recipe = {key: config.params[key] for key in declared(Recipe)}
    model = shiftune_models.train(replace(config, method="source_only", params=recipe), cache=data_cache())
    return shiftune.evaluate(model, audit).accuracy


def measure(row: Row, seed: int, data: Path, home: Path) -> dict[str, Any]:
    spec = row.spec(data, home, seed)
    if row.backbone:
        cache_features(spec)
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
    if not row.backbone:  # frozen features have no augmentation
        leader = found["trials"][shiftune.best(spec["name"]).members[0]]  # an ensemble's heaviest
        figures["unadapted"] = unadapted(spec["name"], leader["number"], spec["data"]["audit"])
        figures["augmentation"] = leader["params"]["augmentation"]
    if seed == row.seeds[0]:
        figures["ceiling"] = ceiling(spec["name"], found["baseline"]["number"], spec["data"])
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
                | ({} if row.backbone else {"Unadapted": percent(each[0]["unadapted"])})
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
