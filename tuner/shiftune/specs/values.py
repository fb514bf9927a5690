"""The kinds of value that a spec holds: places, names, durations and addresses."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from shiftune.system.home import home
from shiftune_models.configuration.config import FACTORY_NAME, one_or_several
from shiftune_models.inference.model_folder import DESCRIPTION
from shiftune_models.io.remote import is_uri

_OTHER_SPELLINGS = {"f1_macro": "macro_f1", "roc_auc": "auroc", "auc": "auroc"}
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?) *(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?) *"


@dataclass(frozen=True)
class Reading:
    """Where a spec is read. For a cluster, `local` gathers the paths that are this machine's."""

    folder: Path
    local: set[str] | None = None
    from_file: bool = True

    def locate(self, place: str) -> str:
        if self.local is not None and Path(place).is_absolute():
            return place  # the cluster's
        path = str((self.folder / os.path.expanduser(place)).resolve())
        if self.local is not None:
            self.local.add(path)
        return path


def lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def lower_names(value: Any) -> Any:
    return [lower(name) for name in as_list(value)]


def metric_name(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = re.sub(r"[ -]+", "_", lower(value))
    return _OTHER_SPELLINGS.get(name, name)


def class_names(value: Any) -> Any:
    """YAML reads a class called `yes` as a boolean."""
    return [str(name) if isinstance(name, bool) else name for name in as_list(value)]


def named_keys(value: Any) -> Any:
    return {str(key): named_keys(x) for key, x in value.items()} if isinstance(value, dict) else value


def seconds(duration: str) -> float:
    return sum(float(count) * _UNITS[unit[0]] for count, unit in re.findall(_PART, duration))


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _name_or_folder(name: str, info: Any) -> str:
    """Only a folder that holds a model counts: one of images may well be called `digits`."""
    reading = info.context
    if reading.local is not None and Path(name).is_absolute():
        return name
    folder = reading.folder / os.path.expanduser(name)
    if any((folder / file).is_file() for file in (DESCRIPTION, "config.json")):
        return reading.locate(name)
    if name.startswith(("/", ".", "~")):
        raise ValueError(f"there is no model in {folder.resolve()}")
    return name.strip() if "/" in name else name.strip().lower()


_SECRET_IN_QUERY = r"(?i)[?&][\w-]*(sig|signature|token|key|secret|password)="


def _path(place: str, info: Any) -> str:
    if is_uri(place):
        raise ValueError("must be a path, not a URI")
    return info.context.locate(place)


def _path_or_uri(place: str, info: Any) -> str:
    if not is_uri(place):
        return _path(place, info)
    if re.match(r"[^/]*//[^/]*:.*@", place) or re.search(_SECRET_IN_QUERY, place):
        raise ValueError("holds a password or a signature, which the records would keep. Use the environment")
    return place


def _requirement(line: str, info: Any) -> str:
    is_file = line.lower().endswith(".txt") and not line.startswith("-")
    return _path(line, info) if is_file else line


def _duration(text: str) -> str:
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError("must be a time with its unit, such as 90s, 45m, 2h or 1h30m")
    return text


def _database(url: str) -> str:
    url = re.sub(r"^postgres://", "postgresql://", url.strip())  # as hosted databases spell it
    if not re.match(r"postgresql(\+\w+)?://([^/@]*@)?(\[.*\]|[^/:@]*)(:\d+)?(/|$)|sqlite:////.", url):
        raise ValueError("must be postgresql://USER@HOST/DATABASE or sqlite:////ABSOLUTE/PATH")
    return url


def _each_place(given: Any, info: Any) -> str | list[str]:
    """Data in memory is saved, so that the search can go on and its config can name it."""
    if isinstance(given, str) and not given:
        raise ValueError("is empty")
    if isinstance(given, str | os.PathLike):
        return _path_or_uri(os.fspath(given), info)
    if isinstance(given, list | tuple) and all(isinstance(x, str | os.PathLike) for x in given):
        if not given:
            raise ValueError("is an empty list")
        return [_path_or_uri(os.fspath(place), info) for place in given]
    if isinstance(given, int | float):  # a folder called 2024
        return _path(str(given), info)
    if info.context.from_file:
        raise ValueError("must be a path, or a list of paths. Put quotes around one that looks like a date")
    from shiftune_models.inputs.memory import save_data

    saved = str(save_data(given, info.field_name, home() / "inputs"))
    if info.context.local is not None:
        info.context.local.add(saved)
    return saved


def _label_columns(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return given
    if not given or len({*map(str, given)}) < len(given):
        raise ValueError("must name one column, or list a different column for each label")
    return one_or_several([*map(str, given)])


def _factory(name: str) -> str:
    if not re.fullmatch(FACTORY_NAME, name):
        raise ValueError("must name a module and a function in it, such as my_net:build")
    return name


_Text = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
LocalPlace = Annotated[_Text, AfterValidator(_path)]
Place = Annotated[_Text, AfterValidator(_path_or_uri)]
DataPlaces = Annotated[str | list[str], BeforeValidator(_each_place)]
LabelColumn = Annotated[str | list[str], BeforeValidator(_label_columns)]
Factory = Annotated[str, AfterValidator(_factory)]
NetworkName = Annotated[_Text, AfterValidator(_name_or_folder)]
RequirementLine = Annotated[_Text, AfterValidator(_requirement)]
Duration = Annotated[str, BeforeValidator(lower), AfterValidator(_duration)]
Database = Annotated[str, AfterValidator(_database)]
Share = Annotated[float, Field(ge=0, le=1)]
