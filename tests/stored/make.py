"""Makes an archive of today's stored formats: `PYTHONPATH=tests python tests/stored/make.py ARCHIVE`."""

import json
import os
import shutil
import sys
import tempfile
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd
import yaml

import shiftune
import toys
from shiftune_models.configuration.config import Member, ModelConfig

NAME, FACTORY = "stored", "stored_net:for_vectors"
SAMPLES = {"images": "images/test.npz", "table": "table/test.csv", "frozen": "frozen/test.npz"}


def twelve_bit_shapes(*arguments, **options):
    x, y = toys.shapes(*arguments, **options)
    return x.astype("uint16") * 16, y


def make_search() -> None:
    data = toys.write_domains(Path("images"), twelve_bit_shapes, count=90)
    spec = toys.spec_for(data, NAME, ["dann", "mcc"], steps=60, model={"image_size": 16})
    spec["search"]["stopping"] = {"enabled": False}
    spec["tracking"] = {"send_samples": True}
    Path("spec.yaml").write_text(yaml.safe_dump(spec))
    shiftune.search("spec.yaml", show_progress=False, report=False)
    shiftune.pull(NAME, "images/model", trial=0)
    shiftune.Predictor.load("images/model").predict(data["target"]).head(20).to_csv("labels.csv")
    shiftune.best(NAME, labels="labels.csv")
    shiftune.best(NAME, trial=0).config.save("best.yaml")
    shiftune.pull(NAME, "images/model", trial=0)  # the labels may have calibrated it
    shutil.rmtree("home/data")  # a cache
    Path("home/searches", NAME, "driver.json").unlink()  # names this machine


def make_models() -> None:
    places = toys.write_tables(Path("table"), count=60)
    for place in places.values():
        frame = pd.read_csv(place)
        pairs = frame[["heat", "Speed rpm"]].to_numpy().tolist()
        frame.assign(heat=frame["heat"].map("{} °C".format), pair=pairs, rare=frame["heat"][:9]).to_csv(place)
    table = toys.config_for("dann", places, extra_data={"number_columns": ("load",), "sheet": "Data"})
    members = (
        Member(0, 2, "dann", {}, temperature=1.5),
        Member(1, 1, "trees", {"view": "coral"}),
        Member(2, 1, "linear", {}),
    )
    shiftune.train(table, device="cpu").predict(places["target"]).head().to_csv("table/labels.csv")
    mixed = replace(table, method="ensemble", members=members, temperature=2.0)
    shiftune.train(mixed, "table/model", device="cpu", labels="table/labels.csv")
    Path("stored_net.py").write_text(toys.OWN_NETWORK)
    sys.path.append(str(Path.cwd()))
    architecture = {"library": "factory", "name": FACTORY, "args": {}}
    model = ModelConfig(FACTORY, (8,), frozen=True, architecture=architecture)
    frozen = toys.config_for("dann", toys.write_domains(Path("frozen"), toys.blobs, count=60), model=model)
    shiftune.train(frozen, "frozen/model", device="cpu", allow_factory=FACTORY)


def answers() -> dict:
    """What a later release has to find in these files."""
    models = {kind: shiftune.Predictor.load(f"{kind}/model", allow_factory=FACTORY) for kind in SAMPLES}
    return {
        "folder": str(Path.cwd()),
        "best": shiftune.best(NAME).to_dict(),
        "trials": [record.to_dict() for record in shiftune.trials(NAME)],
        "classes": {kind: model.classes for kind, model in models.items()},
        "probabilities": {
            kind: model.probabilities(SAMPLES[kind]).tolist() for kind, model in models.items()
        },
    }


@contextmanager
def archiving(output: Path):
    """The block runs in an empty folder, and what it leaves there is archived."""
    with zipfile.ZipFile(output, "x", zipfile.ZIP_LZMA) as archive, tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["SHIFTUNE_HOME"] = "home"
        yield
        for file in sorted(Path().rglob("*")):
            if file.is_file() and file.suffix not in (".pyc", ".lock", ".log"):
                archive.write(file)


def main() -> None:
    with archiving(Path(sys.argv[1])):
        for kind in SAMPLES:
            Path(kind).mkdir()
        make_search()
        make_models()
        Path("answers.json").write_text(json.dumps(answers()))


if __name__ == "__main__":
    main()
