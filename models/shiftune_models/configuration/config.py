"""The complete description of one training run. A trial and `shiftune train` use the same one."""

import json
import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shiftune_models.configuration.decision import Decision
from shiftune_models.configuration.model import MissingCodes, ModelConfig
from shiftune_models.configuration.origins import check_same_search
from shiftune_models.configuration.settings import Params
from shiftune_models.configuration.typed import build, optional, to_document
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.io.documents import check_version, read_document, to_yaml
from shiftune_models.io.files import PathLike, check_output_file, locked, write_text
from shiftune_models.io.remote import is_uri
from shiftune_models.migrations.configs import upgrade_config

logger = logging.getLogger(__name__)

CONFIG_VERSION = 3
PRECISIONS = ("auto", "fp32", "bf16")
ROLES = ("source", "target", "target_train", "target_validation")
ARRAY_KINDS = ("images", "series", "tensors")
TIME_UNITS = ("ns", "us", "ms", "s", "min", "h", "d")
MAX_SEED = 2**32 - 1
FACTORY_NAME = r"\w[\w.]*:\w+"

Places = str | tuple[str, ...]


def each_place(places: PathLike | Sequence[str]) -> list[str]:
    return [os.fspath(places)] if isinstance(places, str | os.PathLike) else list(places)


def one_or_several(names: Sequence[str]) -> Places:
    return names[0] if len(names) == 1 else tuple(names)


def map_places(change: Callable[[str], str], places: str | Sequence[str]) -> Places:
    return change(places) if isinstance(places, str) else tuple(map(change, places))


def top_module(factory: str) -> str:
    """Return the file or package that a factory's name starts with."""
    return factory.partition(":")[0].partition(".")[0]


@dataclass(frozen=True)
class DataConfig:
    source: Places | None = None
    target: Places | None = None
    target_train: Places | None = None
    target_validation: Places | None = None
    validation_fraction: float = 0.1
    label_column: str | tuple[str, ...] | None = None  # several hold a 0 or a 1 for each label
    id_column: str | None = None
    group_column: str | None = None
    time_column: str | tuple[str, ...] | None = None  # several make one, such as a date and a time
    ignore_columns: tuple[str, ...] = ()
    category_columns: tuple[str, ...] = ()
    decimal: str = "."  # empty until the data has been looked at
    skip_corrupt: bool = False
    hashes: dict[str, str] = field(default_factory=dict)
    number_columns: tuple[str, ...] = optional(())
    sheet: str | None = optional(None)
    target_labels: str | None = optional(None)  # a table of some of the target's ids and labels
    unknown_classes: bool = optional(False)
    task: str | None = optional(None)  # None is classification, once the labels have been looked at
    kind: str | None = optional(None)  # where an array's shape does not say
    text_column: str | tuple[str, ...] | None = optional(None)
    window: int | None = optional(None)  # the rows of a long table that make one sample
    stride: int | None = optional(None)
    source_weights: tuple[float, ...] = optional(())  # one for each source
    weight_column: str | None = optional(None)  # how much each labelled row counts
    time_step: float | None = optional(None)  # that a long table is resampled to
    time_unit: str | None = optional(None)  # of time_step, where the files show it
    # By column, or under "*" for all others. Nothing else is a code in a column that is named here.
    missing_codes: dict[str, list[float]] | None = optional(None)
    label_codes: MissingCodes = optional(MissingCodes())  # Measured, so in no spec.
    label_floor: float | None = optional(0.0)  # of a regression, if no label lies below it
    ignore_value: tuple[str, ...] = optional(())  # of masks, in place of 255
    same_scale: bool | None = optional(None)  # of scenes, whatever their size. None is measured
    header: tuple[str, ...] = optional((), compare=False)  # the source's, for files that have none

    def __post_init__(self) -> None:
        if not 0 < self.validation_fraction <= 0.5:
            raise InputError("data.validation_fraction must be above 0 and at most 0.5.")
        if self.decimal not in (".", ",", ""):
            raise InputError('data.decimal must be "." or ",".')
        if self.kind not in (None, *ARRAY_KINDS):
            raise unknown_name("data.kind", self.kind, ARRAY_KINDS)
        if self.window is not None and (self.window < 2 or self.text_column):
            raise InputError("data.window must be at least 2, and cannot go with data.text_column.")
        if self.stride is not None and not 1 <= self.stride <= (self.window or 0):
            raise InputError("data.stride needs data.window, and must be from 1 to that.")
        if self.time_step is not None and not (self.window and 0 < self.time_step < math.inf):
            raise InputError("data.time_step needs data.window, and must be above 0.")
        if self.time_unit not in (None, *TIME_UNITS):
            raise unknown_name("data.time_unit", self.time_unit, TIME_UNITS)
        count = len(each_place(self.source or ()))
        weights = self.source_weights
        if weights and (len(weights) != count or min(weights) < 0 or not 0 < max(weights) < math.inf):
            raise InputError(
                f"data.source_weights needs one weight for each of the {count} sources, in their order. Give "
                "0 to drop a source, and keep at least one."
            )

    def weighted_sources(self) -> list[tuple[str, float]]:
        """Return each source with its weight, leaving out those of weight 0."""
        places = each_place(self.source or ())
        return [(x, w) for x, w in zip(places, self.source_weights or [1.0] * len(places), strict=True) if w]

    def places(self) -> dict[str, Places]:
        """Return the paths that are given, by role."""
        return {role: getattr(self, role) for role in ROLES if getattr(self, role)}

    def moved(self, change: Callable[[str], str]) -> "DataConfig":
        places: dict[str, Any] = {role: map_places(change, own) for role, own in self.places().items()}
        return replace(self, **places, target_labels=self.target_labels and change(self.target_labels))

    def unread_columns(self) -> list[str]:
        """Return the columns that the network reads neither as numbers nor as categories."""
        named = filter(None, (self.id_column, self.group_column, *self.time_columns(), self.weight_column))
        return [*named, *self.ignore_columns, *self.text_columns(), *self.flag_columns()]

    def flag_columns(self) -> list[str]:
        """Return the label columns, if there is one for each label."""
        return [] if isinstance(self.label_column, str) else list(self.label_column or ())

    @property
    def first_label(self) -> str | None:
        """Return the label column, or the first of several."""
        return next(iter(each_place(self.label_column or ())), None)

    def time_columns(self) -> list[str]:
        return each_place(self.time_column or ())

    def text_columns(self) -> list[str]:
        return each_place(self.text_column or ())


@dataclass(frozen=True)
class TrainConfig:
    steps: int  # the length of the schedules
    selected_step: int | None = None  # where training ends on them; None is `steps`
    batch_size: int = 64  # from each domain
    seed: int = 0
    precision: str = "auto"  # `auto` is resolved by the device
    threads: int = 1
    # `selected_step` and `steps` as they were written, which shows when `steps` alone has been edited.
    selected_as: tuple[int, ...] = optional((), compare=False)
    extrapolates: bool = optional(False)  # a regression follows the source's trend beyond its range

    def __post_init__(self) -> None:
        for name, least in (("steps", 1), ("batch_size", 2), ("threads", 1)):
            if getattr(self, name) < least:
                raise InputError(f"train.{name} must be at least {least}.")
        if not 0 <= self.seed <= MAX_SEED:
            raise InputError(f"train.seed must be between 0 and {MAX_SEED}.")
        self._follow_steps()
        if self.selected_step is not None and not 1 <= self.selected_step <= self.steps:
            raise InputError("train.selected_step must be between 1 and train.steps, or null for the last.")
        if self.precision not in PRECISIONS:
            raise unknown_name("train.precision", self.precision, PRECISIONS)

    def _follow_steps(self) -> None:
        if not self.selected_as:
            return
        if len(self.selected_as) != 2 or min(self.selected_as) < 1:
            raise InputError("train.selected_as must be a step and a number of steps. Correct or delete it.")
        step, steps = self.selected_as
        if step == self.selected_step and steps != self.steps:
            object.__setattr__(self, "selected_step", _same_share(step, steps, self.steps))
            logger.warning(
                "train.steps was %d and is %d, so train.selected_step follows, from %d to %d. To keep it, "
                "delete train.selected_as.",
                *(steps, self.steps, step, self.selected_step),
            )
        object.__setattr__(
            self, "selected_as", (self.selected_step, self.steps) if self.selected_step else ()
        )


def _same_share(step: int, steps: int, new_steps: int) -> int:
    return max(round(step * new_steps / steps), 1)


@dataclass(frozen=True)
class Origin:
    search: str
    trial: int
    search_id: str | None = optional(None)  # others may have used its name

    @property
    def reference(self) -> str:
        return f"{self.search}@{self.search_id}" if self.search_id else self.search


@dataclass(frozen=True)
class Member:
    """A member is one of an ensemble's trials. It shares the rest of the ensemble's config."""

    trial: int
    weight: float
    method: str
    params: Params
    seed: int = 0
    ends_at: float = 1.0  # a share of train.steps
    temperature: float = 1.0
    backbone: str | None = optional(None)  # the one that it reads, of those that are joined

    def __post_init__(self) -> None:
        if not (self.weight > 0 and self.temperature > 0 and 0 < self.ends_at <= 1):
            raise InputError(
                "A member's weight, temperature and ends_at must be above 0, the last at most 1."
            )


@dataclass(frozen=True)
class Config:
    """All that one training needs: its `method` and `params`, `data`, `model` and `train`.

    Its parts have an attribute for each key in its file. `origin` is the trial that it came from, `members`
    are an ensemble's trials, `labels` those of the target that it trains on, `decision` is any rule, and
    `function` any training function of the user's.

    >>> Config.load("best.yaml").origin.search
    'pumps'
    """

    method: str
    data: DataConfig
    model: ModelConfig
    train: TrainConfig
    params: Params = field(default_factory=dict)
    origin: Origin | None = None
    temperature: float = optional(1.0)  # calibrates the probabilities
    members: tuple[Member, ...] = optional(())  # of an ensemble
    decision: Decision | None = optional(None)
    function: str | None = optional(None)  # The user's own training function, as module:name.
    labels: dict[str, str] | None = optional(None)  # that `refit` learns, by the target's ids

    def __post_init__(self) -> None:
        if not self.temperature > 0:
            raise InputError("The temperature must be above 0.")

    @property
    def search_reference(self) -> str | None:
        return self.origin.reference if self.origin else None

    def of(self, member: Member) -> "Config":
        """Return the config that trains one of this ensemble's members."""
        train = replace(self.train, seed=member.seed, selected_as=())
        model = self.model.variant(member.backbone)
        own = Config(member.method, self.data, model, train, member.params, None, member.temperature)
        return own.ending_at(max(round(member.ends_at * train.steps), 1))

    def as_member(self, trial: int, weight: float = 1.0, backbone: str | None = None) -> Member:
        ends_at = (self.train.selected_step or self.train.steps) / self.train.steps
        own = self.method, self.params, self.train.seed, ends_at, self.temperature
        return Member(trial, weight, *own, backbone)

    def ending_at(self, step: int | None) -> "Config":
        written = (step, self.train.steps) if step else ()
        return replace(self, train=replace(self.train, selected_step=step, selected_as=written))

    def inputs(self) -> list[str]:
        """Return all that `moved` can rename: paths, URIs and networks' names."""
        data = [place for own in self.data.places().values() for place in each_place(own)]
        backbones = self.model.joined or [self.model.backbone]
        return [*data, *backbones, *self.model.teachers, *filter(None, [self.model.weights])]

    def moved(self, places: Mapping[str, str]) -> "Config":
        """Return the config with other names for some of its inputs."""
        model = self.model
        backbone, *teachers = (places.get(name, name) for name in (model.backbone, *model.teachers))
        weights = model.weights and places.get(model.weights, model.weights)
        joined = tuple(places.get(name, name) for name in model.joined)
        model = replace(model, backbone=backbone, teachers=tuple(teachers), weights=weights, joined=joined)
        return replace(self, data=self.data.moved(lambda place: places.get(place, place)), model=model)

    def stretched(self, steps: int) -> "Config":
        """Return the config with longer or shorter schedules, and ending at the same share of them."""
        selected = self.train.selected_step
        train = replace(self.train, steps=steps, selected_step=None)
        return replace(self, train=train).ending_at(
            selected and _same_share(selected, self.train.steps, steps)
        )

    def to_dict(self) -> dict[str, Any]:
        return {"version": CONFIG_VERSION, **to_document(self)}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "Config":
        if "name" in document and "model" not in document:
            raise InputError(
                "This is a search spec. Get a training config with `shiftune best NAME -o FILE`."
            )
        check_version(document.get("version"), CONFIG_VERSION, "The config")
        return build(cls, upgrade_config(document), "config")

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

        def locate(place: str) -> str:
            return place if is_uri(place) else str(path.absolute().parent / os.path.expanduser(place))

        model = replace(config.model, weights=config.model.weights and locate(config.model.weights))
        return replace(config, data=config.data.moved(locate), model=model)

    def save(self, path: PathLike) -> None:
        """Write JSON if the name ends in .json, and YAML otherwise."""
        path = Path(path)
        document = self.ending_at(self.train.selected_step).to_dict()
        as_json = path.suffix.lower() == ".json"
        text = json.dumps(document, indent=2, ensure_ascii=False) + "\n" if as_json else to_yaml(document)
        check_output_file(path, "best.yaml", lambda file: _config_in(file) is not None)
        with locked(path):
            earlier = _config_in(path)
            if earlier:
                check_same_search(path, "config", earlier.search_reference, self.search_reference)
            write_text(path, text)


def _config_in(path: Path) -> Config | None:
    try:
        return Config.load(path)
    except InputError:
        return None
