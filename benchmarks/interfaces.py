"""Every feature through each interface that has it, on a small and a large input, against a yardstick.

The searches are tiny, since table_speed.py times a default one. A command's yardstick also has to start
Python and import its libraries.
"""

import io
import json
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy.stats import ks_2samp
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.inspection import permutation_importance
from sklearn.model_selection import RandomizedSearchCV, ShuffleSplit
from sklearn.multioutput import MultiOutputClassifier

import made_up
import shiftune
from harness import Bench, Job, Record, Rows, Table
from plain_models import on_columns
from searches import search_here
from shiftune.system.home import home
from task_list import RESNET_18, frozen
from timing import Work, command, duration, importing, in_empty_folder, in_turns, seconds

COMMAND, PYTHON, ESTIMATOR, SERVED = INTERFACES = "Command", "Python", "Estimator", "Served"
_NAME, _TRIALS, _LABELS = "timed", 4, 30
_TINY = {"train": {"steps": 20}, "search": {"trials": _TRIALS, "baselines": 1, "baseline_seeds": 1}}
_TABLE_ROWS = (300, 20_000)
_ENCODER, _BATCH = "intfloat/e5-small-v2", 32
_SKLEARN = "pandas, sklearn.compose, sklearn.ensemble"


@dataclass(frozen=True)
class Yardstick:
    title: str
    modules: str  # that a script would import for it
    work: Work


@cache
def _import_seconds(modules: str) -> float:
    return seconds(importing(modules))


def _is_enough(turns: list[float]) -> bool:
    """A first turn may import something, so only a slow work goes without a second."""
    return sum(turns[1:]) > 0.05 or sum(turns) > 1


def _timed(feature: str, yardstick: Yardstick, works: Mapping[str, Work]) -> Record:
    """Return the CPU seconds of a command's one turn, and of each call's fastest."""
    calls = {name: work for name, work in works.items() if name != COMMAND} | {"yardstick": yardstick.work}
    found = {name: min(turns) for name, turns in in_turns(calls, _is_enough).items()}
    return _record(feature, yardstick, found | {COMMAND: seconds(works[COMMAND])})


def _record(feature: str, yardstick: Yardstick, found: Mapping[str, float]) -> Record:
    facts = {"feature": feature, "against": yardstick.title}
    return facts | {"imports": _import_seconds(yardstick.modules), **found}


def _spec(source: Path, target: Path, name: str = _NAME, **sections: Any) -> dict[str, Any]:
    return {"name": name, "data": {"source": str(source), "target": str(target)}} | _TINY | sections


def _columns(place: Path) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(place)
    return table, table.pop("label")


def _trees(x: pd.DataFrame) -> Any:
    return on_columns(HistGradientBoostingClassifier(random_state=0), x)


def _searching(source: Path, target: Path) -> Record:
    """Time a search by the clock on the wall, since Ray's processes are not ours to count."""
    (x, y), (new, _) = _columns(source), _columns(target)
    rates = {"histgradientboostingclassifier__learning_rate": [0.03, 0.05, 0.1, 0.2]}
    theirs = RandomizedSearchCV(_trees(x), rates, n_iter=_TRIALS, cv=ShuffleSplit(1, random_state=0))
    yardstick = Yardstick("As many fits", _SKLEARN, partial(theirs.fit, x, y))
    Path("spec.yaml").write_text(json.dumps(_spec(source, target)))
    works = {
        COMMAND: command("search", "spec.yaml"),
        PYTHON: partial(shiftune.search, _spec(source, target, "called"), show_progress=False),
        ESTIMATOR: partial(shiftune.ShiftClassifier(_TRIALS, spec=_TINY).fit, x, y, X_target=new),
        "yardstick": yardstick.work,
    }
    found = {name: seconds(work, time.perf_counter) for name, work in works.items()}
    return _record(f"`search`, {_TRIALS} trials", yardstick, found)


def _reading() -> Iterator[tuple[str, Yardstick, Work, Work]]:
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{home() / 'mlflow.db'}")
    experiment = client.get_experiment_by_name(_NAME).experiment_id
    runs = Yardstick("MLflow's client", "pandas", partial(client.search_runs, [experiment]))
    yield "`list`", runs, command("list"), shiftune.list_searches
    for name in ("best", "trials", "suggest-labels"):
        yield (
            f"`{name}`",
            runs,
            command(name, _NAME),
            partial(getattr(shiftune, name.replace("-", "_")), _NAME),
        )
    for name, output in (("report", "report.html"), ("pull", "model")):
        yield (
            f"`{name}`",
            runs,
            command(name, _NAME, "-o", output),
            partial(getattr(shiftune, name), _NAME, output),
        )


def _using(source: Path, target: Path) -> Iterator[tuple[str, Yardstick, Work, Work]]:
    """Yield the features that need the model that `pull` has written."""
    import onnxruntime

    (x, y), (new, truth) = _columns(source), _columns(target)
    trees = _trees(x).fit(x, y)
    numbers = [*x.select_dtypes("number")]
    yardsticks = {
        "evaluate": Yardstick("`score`", _SKLEARN, lambda: trees.score(*_columns(target))),
        "drift": Yardstick(
            "`ks_2samp`",
            "pandas, scipy.stats",
            lambda: ks_2samp(x[numbers], pd.read_csv(target)[numbers], nan_policy="omit"),
        ),
        "explain": Yardstick(
            "`permutation_importance`",
            _SKLEARN,
            partial(permutation_importance, trees, new[:1000], truth[:1000], n_repeats=1),
        ),
    }
    for name, own in yardsticks.items():
        yield (
            f"`{name}`",
            own,
            command(name, "model", target),
            partial(getattr(shiftune, name), "model", target),
        )
    opening = Yardstick("Opening the export", "onnxruntime", partial(onnxruntime.InferenceSession, "a.onnx"))
    yield (
        "`export`",
        opening,
        command("export", "model", "-o", "b.onnx"),
        partial(shiftune.export, "model", "a.onnx"),
    )


def _learning(source: Path, target: Path) -> Iterator[tuple[str, Yardstick, Work, Work]]:
    reading = Yardstick("`read_csv`", "pandas", lambda: [pd.read_csv(source), pd.read_csv(target)])
    yield "`init`", reading, command("init", source, target), partial(shiftune.init, source, target)
    (x, y), (_, truth) = _columns(source), _columns(target)
    fitting = Yardstick("One fit", _SKLEARN, partial(_trees(x).fit, x, y))
    shiftune.best(_NAME).config.save("best.yaml")
    yield (
        "`train`",
        fitting,
        command("train", "best.yaml", "-o", "a"),
        partial(shiftune.train, "best.yaml", "b"),
    )
    starts = count(0, _LABELS)

    def new_labels() -> str:
        """Write other labels for each turn, since a search keeps the trial that it trained on the last."""
        truth[next(starts) :][:_LABELS].to_csv("labels.csv", index_label="id")
        return "labels.csv"

    yield (
        "`best --labels`",
        fitting,
        lambda: command("best", _NAME, "--forget-labels", "--labels", new_labels())(),
        lambda: shiftune.best(_NAME, labels=new_labels(), forget_labels=True),
    )


def life_of_a_table(rows: int, bench: Bench) -> Record:
    with in_empty_folder():
        source, target = (made_up.table(Path(x), rows, seed) for seed, x in enumerate(("old", "new")))
        found = [_searching(source, target)]
        for features in (_reading(), _using(source, target), _learning(source, target)):
            for feature, yardstick, as_command, as_call in features:
                found.append(_timed(feature, yardstick, {COMMAND: as_command, PYTHON: as_call}))
    return {"timings": found}


def _flags(place: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    x, y = _columns(place)
    return x, y.str.get_dummies(";")


def _texts(place: Path) -> tuple[list[str], pd.Series]:
    x, y = _columns(place)
    return x["text"].tolist(), y


def _windows(place: Path) -> tuple[np.ndarray, np.ndarray]:
    with np.load(place) as stored:
        return stored["x"], stored["y"]


def _files(place: Path) -> tuple[list[bytes], list[str]]:
    files = sorted(place.rglob("*.jpg"))
    return [file.read_bytes() for file in files], [file.parent.name for file in files]


def _pixels(files: list[bytes]) -> np.ndarray:
    return np.stack([Image.open(io.BytesIO(file)) for file in files])


Predict = Callable[[Any], object]


def _boosted(x: pd.DataFrame, y: Any) -> Predict:
    trees = HistGradientBoostingClassifier(random_state=0)
    return on_columns(MultiOutputClassifier(trees) if y.ndim == 2 else trees, x).fit(x, y).predict_proba


def _exported(x: Any, y: Any) -> Predict:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(shiftune.export("model", "model.onnx"), options)
    return lambda windows: [session.run(None, {"series": batch}) for batch in _batches(windows)]


def _bare_resnet(size: tuple[int, int], x: Any, y: Any) -> Predict:
    """Return what decodes pictures to the size that the model works at, and passes them forward."""
    import timm

    network = timm.create_model(RESNET_18, num_classes=0).eval()

    @torch.no_grad()
    def forward(files: list[bytes]) -> None:
        for batch in _batches(files):
            pixels = np.stack([Image.open(io.BytesIO(file)).resize(size) for file in batch])
            network(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)

    return forward


def _bare_encoder(x: Any, y: Any) -> Predict:
    from transformers import AutoModel, AutoTokenizer

    tokenizer, network = AutoTokenizer.from_pretrained(_ENCODER), AutoModel.from_pretrained(_ENCODER)

    @torch.no_grad()
    def forward(texts: list[str]) -> None:
        for batch in _batches(sorted(texts, key=len)):
            network(**tokenizer(batch, padding=True, return_tensors="pt"))

    return forward


def _batches(samples: Any) -> list[Any]:
    return [samples[start : start + _BATCH] for start in range(0, len(samples), _BATCH)]


@dataclass(frozen=True)
class Kind:
    title: str
    write: Callable[[Path, int, int], Path]
    read: Callable[[Path], tuple[Any, Any]]  # gives the samples in memory, and their labels
    searched: int  # samples of each domain
    large: int  # samples to predict
    against: tuple[str, str, Callable[[Any, Any], Predict]]  # a yardstick's title, modules and maker
    output: str = "found.csv"
    sections: Mapping[str, Any] = field(default_factory=dict)
    for_estimator: Callable[[Any], Any] | None = lambda samples: samples


def predicting(kind: Kind, bench: Bench) -> Record:
    from mlflow import MlflowClient, pyfunc

    title, modules, make_yardstick = kind.against
    with in_empty_folder():
        source, target = (kind.write(Path(x), kind.searched, seed) for seed, x in enumerate(("old", "new")))
        search_here(_spec(source, target, **kind.sections))
        model = shiftune.Predictor.load(shiftune.pull(_NAME, "model"))
        registry = MlflowClient(*[f"sqlite:///{home() / 'mlflow.db'}"] * 2)
        version = shiftune.promote(_NAME, alias="timed").version
        served = pyfunc.load_model(registry.get_model_version_download_uri(_NAME, str(version)))
        (x, y), (new, _) = kind.read(source), kind.read(target)
        theirs, found = make_yardstick(x, y), []
        if kind.for_estimator:
            estimator = shiftune.ShiftClassifier(_TRIALS, spec=_TINY | kind.sections)
            estimator.fit(kind.for_estimator(x), y, X_target=kind.for_estimator(new))
        for seed, size in enumerate((1, kind.large), 2):
            place = kind.write(Path(f"later{size}"), size, seed)
            samples, _ = kind.read(place)
            works = {
                COMMAND: command("predict", "model", place, "-o", f"{size}{kind.output}"),
                PYTHON: partial(model.predict, samples),
                SERVED: partial(served.predict, samples),
            }
            if kind.for_estimator:
                works[ESTIMATOR] = partial(estimator.predict, kind.for_estimator(samples))
            yardstick = Yardstick(title, modules, partial(theirs, samples))
            found.append(_timed(f"`predict` {kind.large:,} {kind.title}", yardstick, works))
    return {"timings": found}


def _rows(records: pd.DataFrame) -> Rows:
    rows = []
    for (feature, against), own in pd.DataFrame(records["timings"].sum()).groupby(
        ["feature", "against"], sort=False
    ):
        row = {"Feature": feature, "Yardstick": against}
        for name in INTERFACES:
            ours = own.get(name, pd.Series()).dropna()
            ratios = ours / (own["yardstick"] + own["imports"] * (name == COMMAND))[ours.index]
            cells = (f"{duration(x)} ({float(f'{y:.2g}'):g})" for x, y in zip(ours, ratios, strict=True))
            row[name] = "; ".join(cells)
        rows.append(row)
    return rows


_TREES = "`predict_proba`", _SKLEARN, _boosted
_POOLED, _MAPS = (("Bare ResNet-18", "timm", partial(_bare_resnet, x)) for x in ((224, 224), made_up.PICTURE))
_ENCODING = "Bare E5-small", "transformers.models.bert.modeling_bert", _bare_encoder
_SCENES = {"sections": frozen(RESNET_18) | {"search": {"trials": 1, "baselines": 0}}, "for_estimator": None}
KINDS = {
    "table": Kind("rows", made_up.table, _columns, *_TABLE_ROWS, _TREES),
    "labels": Kind("rows of several labels", made_up.several_labels, _flags, *_TABLE_ROWS, _TREES),
    "series": Kind("series", made_up.series, _windows, 150, 2000, ("Its export", "onnxruntime", _exported)),
    "text": Kind("texts", made_up.texts, _texts, 45, 64, _ENCODING, sections=frozen(_ENCODER)),
    "photos": Kind(
        "photos", made_up.photos, _files, 30, 64, _POOLED, "found.csv", frozen(RESNET_18), _pixels
    ),
    "masks": Kind("masks", made_up.masks, _files, 12, 32, _MAPS, "found", **_SCENES),
    "boxes": Kind("pictures' boxes", made_up.boxes, _files, 12, 32, _MAPS, "found.json", **_SCENES),
}
_JOBS = [
    *(Job(f"interfaces.life.{rows}", partial(life_of_a_table, rows)) for rows in _TABLE_ROWS),
    *(Job(f"interfaces.predict.{name}", partial(predicting, kind)) for name, kind in KINDS.items()),
]
TABLES = [Table("interfaces", _JOBS, _rows)]
