"""The complete description of one training run. A trial and `shiftune train` use the same one."""

import json
import os
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from shiftune_models.errors import InputError, unknown_name
from shiftune_models.files import (
    PathLike,
    check_output_file,
    check_version,
    read_document,
    to_yaml,
    write_text,
)
from shiftune_models.remote import is_uri
from shiftune_models.settings import Params

CONFIG_VERSION = 1
PRECISIONS = ("fp32", "bf16")
ROLES = ("source", "target", "target_train", "target_validation")
MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class DataConfig:
    source: str | None = None
    target: str | None = None
    target_train: str | None = None
    target_validation: str | None = None
    validation_fraction: float = 0.1
    hashes: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 < self.validation_fraction <= 0.5:
            raise InputError("data.validation_fraction must be above 0 and at most 0.5.")

    def places(self) -> dict[str, str]:
        """The paths that are given, by role."""
        return {role: place for role in ROLES if (place := getattr(self, role))}


@dataclass(frozen=True)
class ModelConfig:
    backbone: str
    input_shape: tuple[int, ...]  # (channels, height, width), or (features,)
    pretrained: bool = False
    frozen: bool = False
    teachers: tuple[str, ...] = ()
    # How to rebuild a library's backbone, so that opening a stored model needs no hub. Empty for built-ins.
    architecture: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.input_shape) not in (1, 3) or not all(type(n) is int and n > 0 for n in self.input_shape):
            raise InputError("model.input_shape must be [channels, height, width] or [features].")

    @property
    def trained_shape(self) -> tuple[int, ...]:
        """What the trained network reads: the inputs, or a frozen backbone's features."""
        return (self.architecture["width"],) if self.frozen else self.input_shape


@dataclass(frozen=True)
class TrainConfig:
    steps: int  # the length of the schedules
    selected_step: int | None = None  # where training ends on them; None is `steps`
    batch_size: int = 64  # from each domain
    seed: int = 0
    precision: str = "fp32"
    threads: int = 1

    def __post_init__(self) -> None:
        for name, least in (("steps", 1), ("batch_size", 2), ("threads", 1)):
            if getattr(self, name) < least:
                raise InputError(f"train.{name} must be at least {least}.")
        if not 0 <= self.seed <= MAX_SEED:
            raise InputError(f"train.seed must be between 0 and {MAX_SEED}.")
        if self.selected_step is not None and not 1 <= self.selected_step <= self.steps:
            raise InputError("train.selected_step must be between 1 and train.steps, or null for the last.")
        if self.precision not in PRECISIONS:
            raise unknown_name("train.precision", self.precision, PRECISIONS)


@dataclass(frozen=True)
class Origin:
    search: str
    trial: int


@dataclass(frozen=True)
class Config:
    method: str
    data: DataConfig
    model: ModelConfig
    train: TrainConfig
    params: Params = field(default_factory=dict)
    origin: Origin | None = None

    def ending_at(self, step: int | None) -> "Config":
        return replace(self, train=replace(self.train, selected_step=step))

    def to_dict(self) -> dict[str, Any]:
        return {"version": CONFIG_VERSION, **json.loads(json.dumps(asdict(self)))}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "Config":
        if "name" in document and "model" not in document:
            raise InputError(
                "This is a search spec. Get a training config with `shiftune best NAME -o FILE`."
            )
        check_version(document.get("version"), CONFIG_VERSION, "The config")
        return _build(cls, {key: value for key, value in document.items() if key != "version"}, "config")

    @classmethod
    def load(cls, path: PathLike) -> "Config":
        """Read YAML or JSON. Relative data paths start at the file's folder."""
        path = Path(path)
        document = read_document(path, "config")
        try:
            # The output of `best --json` holds the config under one key.
            config = cls.from_dict(document["config"] if "verdict" in document else document)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        places: dict[str, Any] = {
            role: str(path.absolute().parent / os.path.expanduser(place))
            for role, place in config.data.places().items()
            if not is_uri(place)
        }
        return replace(config, data=replace(config.data, **places))

    def save(self, path: PathLike) -> None:
        """Write JSON if the name ends in .json, and YAML otherwise."""
        path = Path(path)
        check_output_file(path, "best.yaml")
        document = self.to_dict()
        as_json = path.suffix.lower() == ".json"
        write_text(
            path, json.dumps(document, indent=2, ensure_ascii=False) + "\n" if as_json else to_yaml(document)
        )


def _build(kind: Any, value: Any, where: str) -> Any:
    """`value` as the annotated type `kind`. Production machines need not have pydantic."""
    if isinstance(kind, UnionType):
        return None if value is None else _build(get_args(kind)[0], value, where)
    plain = get_origin(kind) or kind
    accepted = {float: (int, float), tuple: (list, tuple)}.get(
        plain, (dict,) if is_dataclass(kind) else (plain,)
    )
    if type(value) not in accepted:
        raise InputError(f"{where} must be of type {accepted[0].__name__}, not {type(value).__name__}.")
    if not is_dataclass(kind):
        return plain(value)
    known = {item.name: item for item in fields(kind)}
    for key in value:
        if key not in known:
            raise unknown_name(f"key in {where}:", key, known)
    for key, item in known.items():
        if key not in value and item.default is MISSING and item.default_factory is MISSING:
            raise InputError(
                f"{where}.{key} is missing. `shiftune best NAME -o FILE` writes a complete config."
            )
    return plain(**{key: _build(known[key].type, entry, f"{where}.{key}") for key, entry in value.items()})
