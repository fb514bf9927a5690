"""The kinds of value that a spec holds: places, names, durations and addresses."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from shiftune_models.model_folder import DESCRIPTION
from shiftune_models.remote import is_uri

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?) *(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?) *"


@dataclass(frozen=True)
class Reading:
    """Where a spec is read. For a cluster, `local` gathers the paths that are this machine's."""

    folder: Path
    local: set[str] | None = None

    def locate(self, place: str) -> str:
        if self.local is not None and Path(place).is_absolute():
            return place  # the cluster's
        path = str((self.folder / os.path.expanduser(place)).resolve())
        if self.local is not None:
            self.local.add(path)
        return path


def lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def names(value: Any) -> Any:
    return [lower(name) for name in listed(value)]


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


def _path(place: str, info: Any) -> str:
    if is_uri(place):
        raise ValueError("must be a path, not a URI")
    return info.context.locate(place)


def _path_or_uri(place: str, info: Any) -> str:
    if not is_uri(place):
        return _path(place, info)
    if re.match(r"[^/]*//[^/]*:.*@", place):
        raise ValueError("holds a password, which the search's record would keep. Use the environment")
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


_Text = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
LocalPlace = Annotated[_Text, AfterValidator(_path)]
Place = Annotated[_Text, AfterValidator(_path_or_uri)]
Network = Annotated[_Text, AfterValidator(_name_or_folder)]
Requirement = Annotated[_Text, AfterValidator(_requirement)]
Duration = Annotated[str, BeforeValidator(lower), AfterValidator(_duration)]
Database = Annotated[str, AfterValidator(_database)]
Share = Annotated[float, Field(ge=0, le=1)]
