"""The files of a stored model."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from shiftune_models.configuration.config import Config
from shiftune_models.configuration.decision import Decision
from shiftune_models.errors import InputError
from shiftune_models.estimate import Estimate
from shiftune_models.io.documents import check_version
from shiftune_models.io.files import check_writable, staged
from shiftune_models.tasks import stored_task
from shiftune_models.tasks.base import Task

MODEL_VERSION = 1
DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"
BACKBONE = "backbone.safetensors"  # only of a model that has an encoder
PROFILE = "profile.safetensors"  # of the data that it was adapted to


@dataclass(frozen=True)
class Expected:
    """On the data that it was adapted to."""

    estimate: Estimate
    certainty: float  # its own, on average

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Description:
    config: Config
    task: Task
    model_name: str  # in MODELS
    expected: Expected | None = None


def model_files(described: Description, weights: bytes) -> dict[str, bytes]:
    document = {"version": MODEL_VERSION, "model": described.model_name, **described.task.to_dict()}
    document["config"] = described.config.to_dict()
    document |= {"expected": described.expected.to_dict()} if described.expected else {}
    return {DESCRIPTION: json.dumps(document, indent=2).encode(), WEIGHTS: weights}


def read_description(folder: Path) -> Description:
    if not (folder / DESCRIPTION).is_file():
        raise InputError(
            f"{folder} is not a model: that is a folder with {DESCRIPTION} and {WEIGHTS}, "
            "as `shiftune pull` and `shiftune train` write."
        )
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        check_version(description["version"], MODEL_VERSION, f"The model {folder}")
        config, task = Config.from_dict(description["config"]), stored_task(description)
        stated = description.get("expected")
        expected = stated and Expected(Estimate(**stated["estimate"]), stated["certainty"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{folder / DESCRIPTION} is damaged ({error!r}). Pull or train the model again."
        ) from None
    for name in (WEIGHTS, *[BACKBONE] * config.model.has_encoder):
        if not (folder / name).is_file():
            raise InputError(f"{folder} lacks its {name}. Get the whole model with `shiftune pull`.")
    return Description(config, task, description.get("model", "network"), expected)  # version 1 had networks


def check_model_output(folder: Path) -> None:
    """A model may replace an earlier model, and nothing else."""
    check_writable(folder)
    if folder.is_file() or (
        folder.is_dir()
        and {entry.name for entry in folder.iterdir()} - {DESCRIPTION, WEIGHTS, BACKBONE, PROFILE}
    ):
        raise InputError(f"{folder} exists and holds something other than a model. Name a new folder.")


def check_rule_stays(folder: Path, rule: Decision | None) -> None:
    """Before a model with this rule replaces the one in `folder`, which `decide` may have given another."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # there is no model, or none to lose
        own = json.loads((folder / DESCRIPTION).read_bytes())["config"]["decision"]
        if Decision(**own | {"flag": tuple(own["flag"])}).is_lost_under(rule):
            raise InputError(
                f"The model in {folder} has a threshold or costs that the new one lacks. Name another "
                "folder, or delete that one."
            )


def write_model(folder: Path, files: Mapping[str, bytes]) -> None:
    check_model_output(folder)
    with staged(folder) as scratch:
        scratch.mkdir()
        for name, content in files.items():
            (scratch / name).write_bytes(content)
