"""The time and memory of a default search of text, series and regression, and on ten times the data."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from common import arguments, print_table, processor, use_home
from kinds import keep_features
from shiftune.engine.plan import make_plan
from shiftune.specs.spec import load_spec
from shiftune.system.home import data_cache
from shiftune_models.data.store import ArrayStore

RANDOM = np.random.default_rng(0)
PAIRS = {
    "text": ("text/amazon_reviews/electronics.csv", "text/amazon_reviews/kitchen.csv"),
    "series": ("series/har/s2.npz", "series/har/s11.npz"),
    "regression": ("regression/beijing_air/dongsi.csv", "regression/beijing_air/dingling.csv"),
}


def both_sizes(kind: str, file: Path, folder: Path) -> tuple[Path, Path]:
    """Copies get a little noise, since repeats count once. Texts cannot, so a tenth of them is taken."""
    other = folder / file.name
    if kind == "series":
        x, y = (np.repeat(each, 10, axis=0) for each in map(np.load(file).get, "xy"))
        np.savez(other, x=x + RANDOM.normal(0, 0.01, x.shape).astype(x.dtype), y=y)
        return file, other
    table = pd.read_csv(file)
    if kind == "text":
        table[::10].to_csv(other, index=False)
        return other, file
    table = pd.concat([table] * 10)
    table.assign(TEMP=table["TEMP"] + RANDOM.normal(0, 0.1, len(table))).to_csv(other, index=False)
    return file, other


def search_cost(source: Path, target: Path) -> tuple[float, float]:
    """Seconds and peak GB of the whole command and its workers, once an encoder's features are cached."""
    spec = {"name": "speed", "data": {"source": str(source), "target": str(target)}}
    store = ArrayStore(data_cache())
    keep_features(make_plan(load_spec(spec), store)[0], store)
    with tempfile.TemporaryDirectory() as home:
        Path(home, "data").symlink_to(store.folder)
        Path(home, "spec.yaml").write_text(json.dumps(spec))
        command, started, peak = (
            [sys.executable, "-m", "shiftune", "search", "spec.yaml"],
            time.monotonic(),
            0,
        )
        with psutil.Popen(
            command, cwd=home, env=os.environ | {"SHIFTUNE_HOME": home}, stdout=sys.stderr
        ) as search:
            while search.poll() is None:
                with suppress(psutil.Error):
                    peak = max(
                        peak, sum(x.memory_info().rss for x in (search, *search.children(recursive=True)))
                    )
                time.sleep(1)
        if search.returncode:
            raise subprocess.CalledProcessError(search.returncode, command)
        return time.monotonic() - started, peak / 1e9


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=PAIRS)
    options = parser.parse_args()
    use_home(options.home)
    print(f"On {processor()}:")
    for kind in [options.only] if options.only else PAIRS:
        with tempfile.TemporaryDirectory() as folder:
            places = [both_sizes(kind, options.data.resolve() / name, Path(folder)) for name in PAIRS[kind]]
            seconds, memory = zip(*(search_cost(*pair) for pair in zip(*places, strict=True)), strict=True)
        row = {"Seconds": "{:.0f} and {:.0f}".format(*seconds), "GB": "{:.1f} and {:.1f}".format(*memory)}
        print_table([{"Kind": kind} | row])


if __name__ == "__main__":
    main()
