"""The files of a stored model."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from shiftune_models.configuration.config import Config, Origin
from shiftune_models.configuration.decision import Decision
from shiftune_models.configuration.origins import check_same_search
from shiftune_models.errors import InputError
from shiftune_models.estimate import Estimate
from shiftune_models.io.documents import check_version
from shiftune_models.io.files import check_writable, locked, recover, write_folder
from shiftune_models.migrations.configs import upgrade_description
from shiftune_models.tasks import stored_task
from shiftune_models.tasks.base import Task

MODEL_VERSION = 1
DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"
BACKBONE = "backbone.safetensors"  # only of a model that has an encoder
PROFILE = "profile.safetensors"  # of the data that it was adapted to
LEARNT = "learnt.safetensors"  # hashes of the samples that it was trained on
_FILES = (DESCRIPTION, WEIGHTS, BACKBONE, PROFILE, LEARNT)
_GIT_FILES = (".gitignore", ".gitkeep", ".gitattributes")  # they pass on to the next model
_LITTER = r"\.DS_Store|\._.+|Thumbs\.db|desktop\.ini"  # what file managers leave behind


@dataclass(frozen=True)
class Expected:
    """This is how a model should do on the data that it was adapted to."""

    estimate: Estimate
    certainty: float  # This is the model's own, on average.


@dataclass(frozen=True)
class Description:
    config: Config
    task: Task
    model_name: str  # in MODELS
    expected: Expected | None = None


def model_files(described: Description, weights: bytes) -> dict[str, bytes]:
    document = {"version": MODEL_VERSION, "model": described.model_name, **described.task.to_dict()}
    document["config"] = described.config.to_dict()
    document |= {"expected": asdict(described.expected)} if described.expected else {}
    return {DESCRIPTION: json.dumps(document, indent=2).encode(), WEIGHTS: weights}


def read_model(folder: Path) -> tuple[Description, dict[str, bytes]]:
    """Return the description and the files of one model, even while another is taking its place."""
    while True:
        recover(folder)
        before = _identity(folder)
        try:
            described = read_description(folder)
            files = {name: (folder / name).read_bytes() for name in _FILES if (folder / name).is_file()}
        except (InputError, FileNotFoundError):
            if _identity(folder) == before:
                raise
        else:
            if _identity(folder) == before:
                return described, files


def _identity(folder: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        found = (folder / DESCRIPTION).stat()
        return found.st_ino, found.st_mtime_ns
    return None


def read_description(folder: Path) -> Description:
    recover(folder)
    if not (folder / DESCRIPTION).is_file():
        raise InputError(
            f"{folder} is not a model: that is a folder with {DESCRIPTION} and {WEIGHTS}, "
            "as `shiftune pull` and `shiftune train` write."
        )
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        check_version(description["version"], MODEL_VERSION, f"The model {folder}")
        description = upgrade_description(description)
        config = Config.from_dict(description["config"])
        task = stored_task(description)
        stated = description.get("expected")
        expected = stated and Expected(Estimate(**stated["estimate"]), stated["certainty"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{folder / DESCRIPTION} is damaged ({error!r}). Pull or train the model again."
        ) from None
    for name in (WEIGHTS, *[BACKBONE] * config.model.has_encoder):
        if not (folder / name).is_file():
            raise InputError(f"{folder} lacks its {name}. Get the whole model with `shiftune pull`.")
    return Description(config, task, description["model"], expected)


def check_model_output(folder: Path) -> None:
    """Refuse a folder that holds anything but an earlier model, which may be damaged."""
    recover(folder)
    check_writable(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} exists and holds something other than a model. Name a new folder.")
    description = folder / DESCRIPTION
    is_model = description.is_file() and re.match(rb'\{\s*"version": ?\d+,|$', description.read_bytes())
    known = (*_GIT_FILES, *_FILES) if is_model else _GIT_FILES
    for entry in sorted(folder.iterdir()) if folder.is_dir() else ():
        if not (entry.is_file() and (entry.name in known or re.fullmatch(_LITTER, entry.name))):
            raise InputError(
                f"{folder} exists and holds something other than a model, such as {entry.name}. Move that "
                "away, or name a new folder."
            )


def check_rule_stays(folder: Path, rule: Decision | None) -> None:
    """Refuse to replace the model in `folder` by one with this rule, if `decide` gave it another."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # there is no model, or none to lose
        own = json.loads((folder / DESCRIPTION).read_bytes())["config"]["decision"]
        if Decision(**own | {"flag": tuple(own["flag"])}).is_lost_under(rule):
            raise InputError(
                f"The model in {folder} has a threshold or costs that the new one lacks. Name another "
                "folder, or delete that one."
            )


def check_search_stays(folder: Path, search: str | None, follows: str | None = None) -> None:
    """Refuse to replace the model in `folder` by one from this search, if it came from another."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # there is no model, or none to lose
        check_same_search(folder, "model", _search_of((folder / DESCRIPTION).read_bytes()), search, follows)


def check_replaceable(folder: Path, config: Config) -> None:
    """Refuse a folder that the model of this config could not be written to, before it is trained."""
    check_model_output(folder)
    check_rule_stays(folder, config.decision)
    check_search_stays(folder, config.search_reference)


def _search_of(description: bytes) -> str | None:
    origin = json.loads(description)["config"].get("origin")
    return Origin(**origin).reference if origin else None


def write_model(folder: Path, files: Mapping[str, bytes], follows: str | None = None) -> None:
    with locked(folder):
        check_model_output(folder)
        check_search_stays(folder, _search_of(files[DESCRIPTION]), follows)
        kept = {name: (folder / name).read_bytes() for name in _GIT_FILES if (folder / name).is_file()}
        write_folder(folder, {**kept, **files})
