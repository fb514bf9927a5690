"""Asks a default search on solar cells to catch 90% of defects, gives it 100 labels, and counts the rest."""

import base64
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
from PIL import Image

import shiftune
from common import arguments, percent, print_table, use_home
from servers import serving
from shiftune.tracking.mlflow_store import local_uri

DEFECT, CATCH, LEAST, LABELS, DRAWS, BATCH = "defective", 0.9, 0.85, 100, 1000, 16


def by_onnx(path: Path, files: list[Path]) -> list[str]:
    """The cells are square, so any framing is a resize and a crop of the centre."""
    session = onnxruntime.InferenceSession(path)
    side = session.get_inputs()[0].shape[2]
    facts = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    framing, found = facts.get("framing", {"zoom": 1, "filter": "bilinear"}), []
    size = round(framing["zoom"] * side)
    kept = slice((size - side) // 2, (size - side) // 2 + side)
    for file in files:
        image = (
            Image.open(file).convert("RGB").resize((size, size), Image.Resampling[framing["filter"].upper()])
        )
        batch = np.float32([image])[:, kept, kept].transpose(0, 3, 1, 2) / 255
        found += session.run(["label"], {"images": batch})[0].tolist()
    return found


def by_server(name: str, files: list[Path], folder: Path) -> list[str]:
    images = [base64.b64encode(file.read_bytes()).decode() for file in files]
    with serving(shiftune.promote(name, alias="live").uri, local_uri(), folder) as post:
        parts = [post(json={"inputs": images[n : n + BATCH]}) for n in range(0, len(images), BATCH)]
    return pd.concat(parts)["label"].tolist()


def other_draws(model: shiftune.Predictor, found: pd.DataFrame, is_defect: np.ndarray) -> np.ndarray:
    """What `decide` would catch of the rest, with this model and other random labels."""
    probabilities, random, caught = found[list(model.classes)].to_numpy(), np.random.default_rng(0), []
    labels = np.where(is_defect, own := model.classes.index(DEFECT), 1 - own)
    for _ in range(DRAWS):
        given, rest = np.split(random.permutation(len(labels)), [LABELS])
        rule = model.task.fit_decision(
            model.config.decision, probabilities, (probabilities[given], labels[given])
        )
        caught.append((model.task.deciding(rule).predict(probabilities[rest[is_defect[rest]]]) == own).mean())
    return np.array(caught)


def measure(source: Path, target: Path, folder: Path, everywhere: bool) -> dict[str, Any]:
    name, data = f"catch-{source.name}-{target.name}", {"source": str(source), "target": str(target)}
    shiftune.search({"name": name, "data": data, "decision": {"flag": DEFECT, "catch": CATCH}})
    shiftune.best(name, forget_labels=True)
    guess = shiftune.evaluate(shiftune.pull(name, folder / "guess"), target).per_class[DEFECT]["recall"]
    ids = shiftune.suggest_labels(name, count=LABELS)
    pd.DataFrame({"id": ids, "label": [x.partition("/")[0] for x in ids]}).to_csv(
        folder / "labels.csv", index=False
    )
    shiftune.best(name, labels=folder / "labels.csv")
    model, started = shiftune.pull(name, folder / "model"), time.monotonic()
    found = pd.read_parquet(shiftune.predict(model, target, folder / "found.parquet", probabilities=True))
    seconds, is_defect = time.monotonic() - started, found["id"].str.startswith(DEFECT).to_numpy(bool)
    is_rest, is_flagged = ~found["id"].isin(ids).to_numpy(), (found["label"] == DEFECT).to_numpy()
    caught, files = (
        {"predict": is_flagged[is_rest & is_defect]},
        [target / x for x in found["id"][is_rest & is_defect]],
    )
    if everywhere:
        caught["ONNX"] = np.equal(by_onnx(shiftune.export(model, folder / "model.onnx"), files), DEFECT)
        caught["served"] = np.equal(by_server(name, files, folder), DEFECT)
    draws = other_draws(shiftune.Predictor.load(model), found, is_defect)
    return {
        "Task": f"{source.name} to {target.name}",
        "Defects left": len(files),
        **{
            f"Caught: {way}": percent(caught[way].mean()) if way in caught else ""
            for way in ("predict", "ONNX", "served")
        },
        "Answers that differ": sum(int((own != caught["predict"]).sum()) for own in caught.values()),
        "Sound cells flagged": percent(is_flagged[is_rest & ~is_defect].mean()),
        "Other draws that catch 90%": percent((draws >= CATCH).mean()),
        "… 85%": percent((draws >= LEAST).mean()),
        "Caught with no labels": percent(guess),
        "Seconds to predict": f"{seconds:.0f}, for {len(found)}",
    }


def main() -> None:
    options = arguments(__doc__).parse_args()
    use_home(options.home)
    rows = []
    # ONNX Runtime and the server have no cache of features, so they run on the harder pair alone.
    for pair, everywhere in ((("mono", "poly"), True), (("poly", "mono"), False)):
        (folder := options.home.resolve() / "decisions" / "-".join(pair)).mkdir(parents=True, exist_ok=True)
        if not (kept := folder / "figures.json").exists():
            source, target = (options.data.resolve() / "elpv" / name for name in pair)
            kept.write_text(json.dumps(measure(source, target, folder, everywhere)))
        rows.append(json.loads(kept.read_text()))
    print_table(rows)


if __name__ == "__main__":
    main()
