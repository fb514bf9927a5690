"""`init`: drafts a spec from what the data and this machine are like."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import torch

from shiftune.engine.backbones import Machine, default_backbones
from shiftune.engine.plan import check_settings
from shiftune.specs.spec import load_spec
from shiftune_models.configuration.config import DataConfig, each_place, one_or_several
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.groups import group_count, groups_rows
from shiftune_models.data.rows import Rows, label_name
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError
from shiftune_models.inputs import kind_of, kind_of_data, trained_kind
from shiftune_models.inputs.base import ModelChoices, SpecKeys
from shiftune_models.inputs.networks import choose_model, find_backbone
from shiftune_models.inputs.opening import check_fit, open_domains
from shiftune_models.io.documents import parse_yaml
from shiftune_models.io.files import PathLike, check_output_file, write_text
from shiftune_models.io.remote import is_uri
from shiftune_models.nets.devices import find_gpu
from shiftune_models.nets.factory import admit
from shiftune_models.tasks import TASKS, fit_task, task_named
from shiftune_models.tasks.base import Task

_EPOCHS, _MOST_STRETCH = 2, 5
_ROLES = {"source": "labelled", "target": "any labels in it are ignored", "target_train": "labelled"}
_BACKBONES_CHOSEN = "the search chooses backbones for its machine; or name one, or a list, as `backbone`"


def init(
    source: PathLike,
    target: PathLike | None = None,
    *,
    teacher: str | None = None,
    name: str | None = None,
    label_column: str | Sequence[str] | None = None,
    text_column: str | None = None,
    group_column: str | None = None,
    time_column: str | None = None,
    weight_column: str | None = None,
    window: int | None = None,
    kind: str | None = None,
    task: str | None = None,
    sheet: str | None = None,
    factory: str | None = None,
    trials: int | None = None,
    steps: int | None = None,
    skip_corrupt: bool = False,
    output: PathLike | None = None,
    on_finding: Callable[[str], None] = lambda finding: None,
) -> str:
    """Return a commented spec for this data. With a `teacher`, the one input is the labelled target.

    Its paths are absolute, or relative to `output` where it is written to that new file.

    >>> text = init("old.csv", "new.csv", name="pumps", output="spec.yaml")
    """
    if (target is None) == (teacher is None):
        raise InputError("Give a SOURCE and a TARGET, or else --teacher NAME and one labelled TARGET.")
    if output is not None:
        check_output_file(Path(output), "spec.yaml")
    given = {"target_train": source} if target is None else {"source": source, "target": target}
    places: dict[str, Any] = {role: os.fspath(place) for role, place in given.items()}
    reading: dict[str, Any] = {
        "label_column": one_or_several(each_place(label_column or ())) or None,
        "skip_corrupt": skip_corrupt,
        "sheet": sheet,
        "text_column": text_column,
        "group_column": group_column,
        "time_column": time_column,
        "weight_column": weight_column,
        "window": window,
        "kind": kind and kind.lower(),
        "task": task and TASKS.find(task.lower()).name,
    }
    opened = open_domains(DataConfig(**places, **reading, decimal=""), drafting=True)
    data = {key: (value, "") for key, value in reading.items() if value} | opened.guessed
    stated_task = {"task": data.pop("task")} if "task" in data else {}
    name = name or _name(places)
    stated = {"teachers": [teacher] if teacher else [], "factory": factory}
    spec = load_spec({"name": name, "data": places, "model": stated, "train": {"steps": steps}}, trials)
    check_settings(spec)
    cores, gpus = joblib.cpu_count(), _usable_gpus()
    # A kind with a fallback leaves its backbones to the search, so they need not be looked up here.
    choices = replace(ModelChoices(**spec.model.choices()), backbone=kind_of_data(opened).networks.fallback)
    model = choose_model(choices, opened, opened.data)
    is_default = bool(default_backbones(spec, opened, Machine(cores, gpus > 0)))
    check_fit([opened["target"]] if target else [], model)
    findings = [_describe(role, samples, model, opened.data) for role, samples in opened.items()]
    admit(model, factory)
    labelled = next(iter(opened.values()))
    findings += [
        f"This machine has {cores} CPU cores and {gpus} GPUs that torch can use.",
        *_group_offers(labelled),
    ]
    for finding in findings:
        on_finding(finding)

    def locate(place: str) -> str:
        if is_uri(place):
            return place
        path = Path(os.path.expanduser(place)).absolute()
        return os.path.relpath(path, Path(output).resolve().parent) if output else str(path)

    teachers = [locate(own) if Path(own).is_absolute() else own for own in model.teachers]
    sections = {
        "": {"version": (1, ""), "name": (name, ""), **stated_task},
        "data": {role: (locate(place), _ROLES[role]) for role, place in places.items()} | data,
        "model": ({"frozen": (True, _BACKBONES_CHOSEN)} if is_default else _network(model, gpus))
        | ({"teachers": (teachers, "")} if teachers else {}),
        **_budget(model, task_named(opened.data.task), len(labelled.ids), cores, gpus, trials, steps),
    }
    if spec.code:
        sections[""]["code"] = [locate(place) for place in spec.code], "holds the factory"
    text = _render(findings, sections)
    if output is not None:
        if Path(output).exists() and Path(output).read_bytes() not in (b"", text.encode()):
            raise InputError(f"{output} exists, and may hold your edits. Name a new file.")
        write_text(Path(output), text)
    return text


def _usable_gpus() -> int:
    gpu = find_gpu()
    return torch.cuda.device_count() if gpu and gpu.type == "cuda" else int(gpu is not None)


def _describe(role: str, samples: Samples, model: ModelConfig, data: DataConfig) -> str:
    found = f"The {role} has {len(samples.ids):,} {kind_of(model).reader.describe(samples, model)}."
    if role == "target":
        return found
    typed = samples.typed_labels()
    labels = fit_task(typed, role, data).labels
    encoded = labels.encode(typed)
    if labels.is_skewed(labels.shares(encoded)):
        return f"{found} {labels.describe(encoded)} That is imbalanced, so balanced sampling is searched too."
    return f"{found} {labels.describe(encoded)}"


def _group_offers(labelled: Samples) -> list[str]:
    """Name the columns that group the rows, where the target does not show that their values will be new."""
    rows = labelled.parts()[0]
    if not isinstance(rows, Rows) or rows.data.group_column:
        return []
    label = label_name(rows.sheet, rows.data)
    return [
        f"Rows share their {name!r}. If new data will have others, add `group_column: {name}` to `data`."
        for name, cells in rows.sheet.cells.items()
        if name != label and groups_rows(cells) and group_count([rows.sheet], name, label)
    ]


def _name(places: Mapping[str, str]) -> str:
    paths = [Path(os.path.normpath(place)) for place in places.values()]
    alike = len(paths) > 1 and paths[0].stem == paths[1].stem  # such as amazon/images and webcam/images
    stems = [path.parent.name if alike else path.stem for path in paths]
    return "-to-".join(re.sub(r"\W+", "-", stem).strip("-")[:30] or "data" for stem in stems)


def _network(model: ModelConfig, gpus: int) -> SpecKeys:
    if model.factory:
        size = kind_of(model).encoding.size_keys(model)
        return {"factory": (model.factory, "add `args`, `weights`, `mean` and `std` if it has them")} | size
    kind = kind_of(model)
    frozen = "true trains a head on stored features; false fine-tunes, and wants a GPU"
    if kind.networks.tunes_on_gpu:
        return {"frozen": (not gpus, frozen)} | kind.encoding.size_keys(model)
    if not model.pretrained:
        return {"backbone": (model.backbone, "built in, and needs no download")}
    return {"backbone": (model.backbone, "pretrained, and downloaded once"), "frozen": (model.frozen, frozen)}


def _budget(
    model: ModelConfig,
    task: type[Task],
    count: int,
    cores: int,
    gpus: int,
    trials: int | None,
    steps: int | None,
) -> dict[str, SpecKeys]:
    own = task.defaults.budget.counts
    if own:  # The steps are left to the search, which knows whether it fine-tunes.
        stated = {"train": {"steps": (steps, "")}} if steps else {}
        return stated | _trials(trials or own["trials"], own["baselines"])
    backbone = find_backbone(model)
    is_cheap = not trained_kind(model).networks.gains_from_gpu
    needed = round(_EPOCHS * count // backbone.batch_size, -2)
    short = backbone.short_search_of(count)
    # Stated steps would make it a full search, also of a smaller source later.
    leaves_steps = backbone.short_search and not steps and needed <= backbone.steps
    usual = 40 if gpus else 24 if is_cheap or cores >= 8 else 12
    trials = trials or (short.trials if short and leaves_steps else usual)
    if leaves_steps:
        return _trials(trials, 12)
    most = backbone.steps * (_MOST_STRETCH if gpus or is_cheap else 1)
    steps = steps or min(max(backbone.steps, needed), most)
    train = {"steps": (steps, f"of {backbone.batch_size} samples from each domain")}
    return {"train": train} | _trials(trials, 12)


def _trials(trials: int, most_baselines: int) -> dict[str, SpecKeys]:
    baselines = min(max(trials // 2, 1), most_baselines)
    return {
        "search": {
            "trials": (trials, "raise it and search again to go on"),
            "baselines": (baselines, "settings tried without adapting, to compare with"),
        },
    }


def _render(findings: list[str], sections: Mapping[str, SpecKeys]) -> str:
    lines = [f"# {finding}" for finding in findings]
    for section, keys in sections.items():
        lines += [f"{section}:"] if section else []
        for key, (value, comment) in keys.items():
            line = f"{'  ' * bool(section)}{key}: {_scalar(value)}"
            lines.append(f"{line:<40}  # {comment}" if comment else line)
    return "\n".join(lines) + "\n"


def _scalar(value: Any) -> str:
    """Write a value as JSON, which is YAML too, and leave off quotes that change nothing."""
    is_plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z/.][\w/.-]*(:\w+)?", value)
    if is_plain and parse_yaml(f"x: {value}".encode())["x"] == value:
        return str(value)
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)
