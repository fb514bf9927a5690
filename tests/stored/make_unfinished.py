"""Makes an archive of work under way: `PYTHONPATH=tests python tests/stored/make_unfinished.py ARCHIVE`.

It holds a registered model, a search that was killed with writes unsent, and an interrupted `train`.
"""

import json
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import yaml

import shiftune
import toys
from stored.make import archiving

PROMOTED, KILLED, ALIAS = "promoted", "killed", "champion"
KILLED_TRIALS, INTERRUPTED_STEP = 4, 12


def promote(data: dict[str, str]) -> dict:
    search = {"trials": 1, "baselines": 0, "stopping": {"enabled": False}}
    toys.searched(toys.spec_for(data, PROMOTED, steps=60, search=search, model={"image_size": 16}))
    uri = shiftune.promote(PROMOTED, alias=ALIAS).uri
    found = shiftune.Predictor.load(shiftune.pull(PROMOTED, "home/data/model")).predict(data["test"])
    return {"uri": uri, "labels": found["label"].tolist(), "confidences": found["confidence"].tolist()}


def kill_a_search(data: dict[str, str]) -> dict:
    search = {"trials": KILLED_TRIALS, "stopping": {"enabled": False}}
    spec = toys.spec_for(data, KILLED, ["dann", "mcc"], 200, search=search, model={"image_size": 16})
    Path("spec.yaml").write_text(yaml.safe_dump(spec))
    command, folder = [sys.executable, "-m", "shiftune", "search", "spec.yaml"], Path("home/searches", KILLED)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        next(line for line in driver.stderr if "] Trial 2" in line)
        while not any(folder.glob("*/journal/*.3.write.zip")):  # the next trial has started
            assert driver.poll() is None
        driver.kill()
    assert any(folder.glob("*/journal/*.end.zip")), "Every write was sent. Try again."
    endings = sorted(folder.glob("*/ended/*.json"))
    return {"ended": [json.loads(file.read_text())["trial"] for file in endings]}


def interrupt_a_training(data: dict[str, str]) -> dict:
    def interrupt(report):
        if report.step == INTERRUPTED_STEP:
            raise KeyboardInterrupt

    toys.config_for("dann", data).save("config.yaml")  # with no params, so the checkpoint rests on defaults
    with suppress(KeyboardInterrupt):
        shiftune.train("config.yaml", "model", device="cpu", on_report=interrupt)
    whole = shiftune.train("config.yaml", device="cpu")
    return {"probabilities": whole.probabilities(data["test"]).tolist()}


def main() -> None:
    with archiving(Path(sys.argv[1])):
        Path("images").mkdir()
        data = toys.write_domains(Path("images"), toys.shapes, count=90)
        answers = {
            "folder": str(Path.cwd()),
            "promoted": promote(data),
            "killed": kill_a_search(data),
            "training": interrupt_a_training(data),
        }
        Path("answers.json").write_text(json.dumps(answers))
        shutil.rmtree("home/data")  # a cache
        for file in Path("home/searches").glob("*/driver.json"):  # names this machine
            file.unlink()


if __name__ == "__main__":
    main()
