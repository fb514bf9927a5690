"""Records what searches of each kind and task pick: `PYTHONPATH=tests python tests/stored/picks.py FILE`."""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

import shiftune
import toys
from homes import search_here

ROWS = 120


def table_of_amounts(count, seed, shifted=False):
    x, y = toys.amounts(count, seed, shifted)
    return pd.DataFrame(x + 3 * shifted * np.eye(4)[0], columns=[*"abcd"]).assign(label=y)


def long_table(count, seed, shifted=False):
    x, y = toys.waves(count // 4, seed, shifted)
    rows = pd.DataFrame(x.transpose(0, 2, 1).reshape(-1, 3), columns=[*"xyz"])
    return rows.assign(ms=10 * rows.index, label=np.repeat(y, x.shape[2]))


def rare_faults(count, seed, shifted=False):
    return toys.readings(2 * count, seed, shifted, share=0.15)


def open_set(count, seed, shifted=False):
    return toys.clusters(range(9 if shifted else 6), seed, shifted)


def rated_reviews(count, seed, shifted=False):
    rows = toys.reviews(count, seed, shifted)
    return rows.assign(
        label=np.where(rows["label"] == "good", 4, 1) + np.random.default_rng(seed).random(count)
    )


TFIDF = {"model": {"backbone": "tfidf"}}
WILD = {"lr": {"low": 1e-4, "high": 3, "log": True}, "alpha_max": {"low": 0.1, "high": 30, "log": True}}
# Each search has its data, and the keys that its spec adds.
SEARCHES = {
    "images": (toys.shapes, {}),
    "vectors": (toys.blobs, {}),
    "table": (toys.readings, {}),
    "amounts": (table_of_amounts, {}),
    "windows": (toys.waves, {}),
    "long_table": (long_table, {"data": {"window": 24}}),
    "text": (toys.reviews, TFIDF),
    "rated_text": (rated_reviews, TFIDF),
    "rare_faults": (rare_faults, {"decision": {"flag": "=bad", "catch": 0.9}}),
    "open_set": (open_set, {"data": {"unknown_classes": True}}),
    "named_methods": (toys.blobs, {"method": ["dann", "mada", "dsn", "jan"]}),
    "validated": (toys.blobs, {"data": {"target_validation": "few.npz"}}),
    "validated_amounts": (toys.amounts, {"data": {"target_validation": "few.npz"}}),
    "frozen": (toys.patches, {"model": {"backbone": "./tiny", "frozen": True}}),
    "stopped": (toys.blobs, {"method": "dann", "steps": 150, "search": {"trials": 16, "space": WILD}}),
}


def save(name, data, is_scrambled=False):
    """Scrambled labels are in another order, and so say nothing of their samples."""
    order = np.random.default_rng(0).permutation if is_scrambled else np.asarray
    if isinstance(data, pd.DataFrame):
        labels = data["label"].to_numpy()
        data.assign(label=order(labels.reshape(-1, 24)).ravel()).to_csv(f"{name}.csv", index=False)
        return f"{name}.csv"
    return toys.save(f"{name}.npz", data[0], order(data[1]))


def search(case, is_scrambled=False):
    """Run the search in the current folder, pull its model into `model`, and return its winner."""
    make, keys = SEARCHES[case]
    target = save("target", make(ROWS, 1, shifted=True), is_scrambled)
    places = {"source": save("source", make(ROWS, 0)), "target": target, "test": target}
    if "target_validation" in keys.get("data", {}):
        save("few", make(30, 2, shifted=True))
    if case == "frozen":
        toys.write_timm_model(Path("tiny"))
    sections = {"method": None, "steps": 20} | keys
    sections["search"] = {"trials": 8} | keys.get("search", {})
    sections["data_keys"] = sections.pop("data", None)
    best = search_here(toys.spec_for(places, case, **sections))
    shiftune.pull(case, "model")
    return best


def summarise(best):
    """Return the search's choices, and the figures behind them, which another processor rounds otherwise."""
    trials = shiftune.trials(best.search)
    weights = safetensors.numpy.load_file("model/weights.safetensors")
    finite = [x[np.isfinite(x)] for _, x in sorted(weights.items())]
    direction = np.random.default_rng(0).normal
    choices = {
        "winner": best.trial.number,
        "members": best.members,
        "verdict": best.verdict,
        "evidence": best.evidence,
        "advice": best.advice,
        "estimate": str(best.estimate),
        "trials": [[x.number, x.method, x.state, x.steps, x.params] for x in trials],
    }
    figures = {
        **{f"score {x.number}": x.score for x in trials},
        **{f"weight {x.trial}": x.weight for x in best.config.members},
        "temperature": best.config.temperature,
        "model": sum(float(direction(size=x.size) @ x) for x in finite),
    }
    return {"choices": choices, "figures": figures}


if __name__ == "__main__":
    lines = []
    with Path(sys.argv[1]).open("x") as stream:
        for name in SEARCHES:
            with tempfile.TemporaryDirectory() as scratch:
                os.chdir(scratch)
                os.environ["SHIFTUNE_HOME"] = f"{scratch}/home"
                lines.append(f'"{name}": {json.dumps(summarise(search(name)))}')
        stream.write("{\n" + ",\n".join(lines) + "\n}\n")
