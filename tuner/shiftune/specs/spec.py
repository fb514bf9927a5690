"""The search spec: its keys, their defaults, and messages for what is wrong with one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)

from shiftune.specs.values import (
    Database,
    DataPlaces,
    Duration,
    Factory,
    LabelColumn,
    LocalPlace,
    NetworkName,
    Place,
    Reading,
    RequirementLine,
    Share,
    as_list,
    class_names,
    lower,
    lower_names,
    metric_name,
    named_keys,
)
from shiftune.system.home import check_name, check_reference
from shiftune.system.urls import without_password
from shiftune_models.configuration.config import (
    MAX_SEED,
    ROLES,
    DataConfig,
    each_place,
    one_or_several,
    top_module,
)
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.io.documents import check_version, read_document
from shiftune_models.io.files import PathLike

MOST_TRIALS = 9000  # With their baselines, they stay below the numbers of those that train on labels.
SPEC_VERSION = 1
_MOST_BACKBONES = 12
_INPUTS = (*ROLES, "audit")
_DECIDED_BY_FUNCTION = ("target_train", "unknown_classes", "source_weights", "weight_column", "window")


def _at_most_one(gpus: float) -> float:
    if gpus > 1:
        raise ValueError(
            "a trial's worker trains on one GPU, and the others would idle. Give 1, or a share such as 0.5. "
            "A `function` can use several with resources.workers_per_trial"
        )
    return gpus


def _by_column(codes: Any) -> Any:
    """A plain list of codes holds for every column."""
    return {str(name): own for name, own in codes.items()} if isinstance(codes, Mapping) else {"*": codes}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {key: x for key, x in given.items() if x is not None or key not in cls.model_fields}


class DataSpec(Section):
    source: DataPlaces | None = None
    target: DataPlaces | None = None
    target_train: DataPlaces | None = None
    target_validation: DataPlaces | None = None
    audit: DataPlaces | None = None
    validation_fraction: float = Field(default=0.1, gt=0, le=0.5)
    label_column: LabelColumn | None = None
    id_column: str | None = None
    group_column: str | None = None
    time_column: Annotated[list[str], BeforeValidator(as_list)] = []
    weight_column: str | None = None
    ignore_columns: Annotated[list[str], BeforeValidator(as_list)] = []
    category_columns: Annotated[list[str], BeforeValidator(as_list)] = []
    number_columns: Annotated[list[str], BeforeValidator(as_list)] = []
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    skip_corrupt: bool = False
    unknown_classes: bool = False
    kind: Annotated[Literal["images", "series"], BeforeValidator(lower)] | None = None
    text_column: Annotated[list[str], BeforeValidator(as_list)] = []
    window: int | None = Field(default=None, ge=2)
    stride: int | None = Field(default=None, ge=1)
    time_step: float | None = Field(default=None, gt=0)
    time_unit: Annotated[str, BeforeValidator(lower)] | None = None
    missing_codes: (
        Annotated[dict[str, Annotated[list[float], BeforeValidator(as_list)]], BeforeValidator(_by_column)]
        | None
    ) = None
    label_floor: Annotated[float | Literal["auto", "none"], BeforeValidator(lower)] = "auto"
    ignore_value: Annotated[list[int | str], BeforeValidator(as_list)] = []
    same_scale: bool | None = None
    source_weights: Annotated[list[Annotated[float, Field(ge=0)]], BeforeValidator(as_list)] = []

    def to_config(self, task: str | None = None) -> DataConfig:
        """Return the section as a config has it, without the audit."""
        given: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in self}
        del given["audit"], given["decimal"], given["label_floor"]
        given["ignore_value"] = tuple(map(str, self.ignore_value))
        for key in ("text_column", "time_column"):
            given[key] = one_or_several(given[key]) or None
        return DataConfig(**given, decimal=self.decimal or "", task=task)


class ModelSpec(Section):
    backbone: (
        Annotated[
            list[NetworkName], BeforeValidator(as_list), Field(min_length=1, max_length=_MOST_BACKBONES)
        ]
        | None
    ) = None
    pretrained: bool | None = None
    frozen: bool | None = None
    last_blocks: int = Field(default=0, ge=0)
    class_names: bool = True
    teachers: Annotated[list[NetworkName], BeforeValidator(as_list)] = []
    image_size: int | None = Field(default=None, ge=1, le=4096)
    factory: Factory | None = None
    args: dict[str, JsonValue] = {}
    weights: LocalPlace | None = None
    mean: Annotated[list[float], BeforeValidator(as_list)] = []
    std: Annotated[list[Annotated[float, Field(gt=0)]], BeforeValidator(as_list)] = []

    @model_validator(mode="after")
    def _check_factory(self) -> Self:
        if self.factory and self.backbone:
            raise ValueError("give either `backbone` or `factory`")
        own = [key for key in ("args", "weights", "mean", "std") if getattr(self, key)]
        if own and not self.factory:
            raise ValueError(f"`{own[0]}` is for a network of your own. Name its function as `factory`")
        if self.weights and self.pretrained is False:
            raise ValueError("`pretrained: false` asks for a random start. Leave out that or `weights`")
        if self.last_blocks and self.frozen:
            raise ValueError("`last_blocks` are fine-tuned, so leave out that or `frozen`")
        labels = [Path(name).name for name in self.backbone or ()]
        twice = next((label for label in labels if labels.count(label) > 1), None)
        if twice:
            raise ValueError(f"`backbone` lists two that are called {twice}. Leave one out, or rename it")
        if len(labels) > 1 and (self.pretrained is False or self.teachers):
            raise ValueError("a list as `backbone` needs pretrained ones, and a source. Name one")
        if len(self.mean) != len(self.std):
            raise ValueError("`mean` and `std` need one value each for every channel")
        return self

    def choices(self) -> dict[str, Any]:
        """Return the choices that hold for each of its backbones."""
        return {key: value for key, value in self if key not in ("backbone", "class_names")}


class TrainSpec(Section):
    steps: int | None = Field(default=None, ge=1)
    batch_size: int | None = Field(default=None, ge=2, le=65536)
    precision: Annotated[Literal["auto", "fp32", "bf16"], BeforeValidator(lower)] = "auto"


class StoppingSpec(Section):
    """docs/stopping.md explains each threshold."""

    enabled: bool = True
    warmup: Share = 0.2
    warmup_steps: int = Field(default=40, ge=0)
    window: int = Field(default=3, ge=1)
    min_gain: Share = 0.01
    unfitted_loss: float = Field(default=0.8, gt=0)
    chance_margin: float = Field(default=0.005, ge=0)
    probe_accuracy: Share = 0.9
    collapse_entropy: Share = 0.4
    label_patience: int | None = Field(default=None, ge=1)
    domain_patience: int | None = Field(default=None, ge=1)
    rungs: list[Annotated[float, Field(gt=0, lt=1)]] | None = None  # by the backbone
    keep: float = Field(default=0.25, gt=0, le=1)
    min_peers: int = Field(default=2, ge=1)
    settled_from: Share | None = None  # by the backbone


class SearchSpec(Section):
    trials: int = Field(default=24, ge=1)
    baselines: int = Field(default=12, ge=0)
    baseline_seeds: int = Field(default=3, ge=1, le=100)
    sampler: Annotated[Literal["auto", "tpe", "gp", "random"], BeforeValidator(lower)] = "auto"
    recipe: Annotated[Literal["tuned", "published"], BeforeValidator(lower)] = "tuned"
    seed: int = Field(default=0, ge=0, le=MAX_SEED)
    concurrency: int | None = Field(default=None, ge=1)
    time_budget: Duration | None = None
    start_from: Annotated[str, AfterValidator(check_reference)] | None = None
    checkpoint_every: Duration = "1m"
    report_timeout: Duration = "1h"
    space: dict[str, Any] = {}
    stopping: StoppingSpec = StoppingSpec()

    @property
    def is_open_ended(self) -> bool:
        """Whether it is meant to end by its time, and not by its number of trials."""
        return bool(self.time_budget) and self.trials >= MOST_TRIALS


class SelectionSpec(Section):
    """docs/selection.md explains each key."""

    validator: Annotated[str, BeforeValidator(lower)] = "default"
    finalists: int = Field(default=5, ge=1)
    ensemble: bool | None = None
    class_shares: dict[str, Annotated[float, Field(ge=0)]] | None = None
    metric: Annotated[str, BeforeValidator(metric_name)] | None = None


class DecisionSpec(Section):
    """docs/decisions.md explains each key."""

    flag: Annotated[list[str], BeforeValidator(class_names)] = []
    catch: str | None = None
    threshold: str | None = None
    costs: Annotated[dict[str, float | dict[str, float]], BeforeValidator(named_keys)] = {}


class ResourcesSpec(Section):
    gpus_per_trial: Annotated[float, Field(ge=0), AfterValidator(_at_most_one)] | None = None
    cpus_per_trial: float = Field(default=1, ge=0.01)
    workers_per_trial: int = Field(default=1, ge=1, le=1024)


class TrackingSpec(Section):
    uri: str | None = None
    cluster_uri: str | None = None
    experiment: str | None = Field(default=None, min_length=1, max_length=250)
    send_samples: bool = False


class Spec(Section):
    version: int = SPEC_VERSION
    name: Annotated[str, AfterValidator(check_name)]
    function: Factory | None = None
    data: DataSpec = DataSpec()
    task: Annotated[str, BeforeValidator(lower)] | None = None
    model: ModelSpec = ModelSpec()
    method: Annotated[list[str], BeforeValidator(lower_names), Field(min_length=1)] | None = None
    code: Annotated[list[LocalPlace], BeforeValidator(as_list)] = []
    files: Annotated[list[str], BeforeValidator(as_list)] = []  # as typed, since a link keeps its name
    requirements: Annotated[list[RequirementLine], BeforeValidator(as_list)] = []
    train: TrainSpec = TrainSpec()
    search: SearchSpec = SearchSpec()
    selection: SelectionSpec = SelectionSpec()
    decision: DecisionSpec = DecisionSpec()
    resources: ResourcesSpec = ResourcesSpec()
    storage: Place | None = None
    study: Database | None = None
    tracking: TrackingSpec = TrackingSpec()

    @model_validator(mode="after")
    def _check_function(self) -> Self:
        if self.function:
            self._refuse_beside_function()
            return self
        if "data" not in self.model_fields_set:
            raise ValueError("`data` is missing. A spec needs `name`, and `data` with `source` and `target`")
        if self.resources.workers_per_trial > 1:
            raise ValueError("`resources.workers_per_trial` is for a training `function` of your own")
        return self

    def _refuse_beside_function(self) -> None:
        decided = [f"train.{key}" for key in self.train.model_dump(exclude_defaults=True)]
        model = self.model.model_dump(exclude={"factory", "args"}, exclude_defaults=True)
        decided += [f"model.{key}" for key in model]
        decided += [f"data.{key}" for key in _DECIDED_BY_FUNCTION if getattr(self.data, key)]
        if decided:
            raise ValueError(
                f"a `function` trains in its own way, so `{decided[0]}` does nothing. Leave it out"
            )
        if self.selection.ensemble or self.selection.validator == "reverse":
            raise ValueError(
                "the winner of a `function` is one run of it: neither an ensemble nor `reverse` works"
            )

    @property
    def function_code(self) -> str | None:
        """Return the file or package among `code` that holds the function."""
        module = top_module(self.function or "")
        return next((place for place in self.code if Path(place).name.removesuffix(".py") == module), None)

    @property
    def is_usual(self) -> bool:
        """Whether it tries the usual methods, ranges and steps, and mixes them without target labels."""
        names_its_own = self.method or self.search.space or self.train.steps or self.search.recipe != "tuned"
        is_mixed = self.selection.ensemble is not False and self.selection.validator == "default"
        return bool(self.data.source and is_mixed and not (names_its_own or self.data.target_validation))

    @property
    def may_be_light(self) -> bool:
        """Whether it asks for nothing that needs Ray, so that only the size of its data can."""
        search, resources = self.search, self.resources
        wants_workers = (
            (search.concurrency or 1) > 1 or resources.gpus_per_trial or resources.cpus_per_trial > 1
        )
        is_other_kind = self.function or self.data.text_column or self.data.window
        return self.is_usual and not (is_other_kind or search.time_budget or wants_workers)

    def inputs(self) -> dict[str, str]:
        """Return every file, folder and URI that the search reads, with the key that names it."""
        data = {x: f"data.{role}" for role in _INPUTS for x in each_place(getattr(self.data, role) or [])}
        data |= {self.model.weights: "model.weights"} if self.model.weights else {}
        networks = dict.fromkeys(self.model.backbone or (), "model.backbone")
        networks |= dict.fromkeys(self.model.teachers, "model.teachers")
        folders = {name: key for name, key in networks.items() if Path(name).is_absolute()}
        return data | folders | dict.fromkeys(self.code, "code")

    def searching(self, **values: Any) -> "Spec":
        """Return the spec with other values in its section `search`."""
        return self.model_copy(update={"search": self.search.model_copy(update=values)})

    def filling_its_time(self) -> "Spec":
        """Return the spec with room for every trial, if it gives a time and no number of them."""
        is_timed = self.search.time_budget and "trials" not in self.search.model_fields_set
        return self.searching(trials=MOST_TRIALS) if is_timed else self

    def moved(self, places: Mapping[str, str]) -> "Spec":
        """Return the spec with some of its inputs elsewhere."""

        def move(section: Section, *keys: str) -> dict[str, Any]:
            given = {key: getattr(section, key) for key in keys}
            return {
                key: [places.get(x, x) for x in own] if isinstance(own, list) else places.get(own, own)
                for key, own in given.items()
            }

        data = self.data.model_copy(update=move(self.data, *_INPUTS))
        model = self.model.model_copy(update=move(self.model, "backbone", "teachers", "weights"))
        return self.model_copy(update={"data": data, "model": model} | move(self, "code"))


def load_spec(
    spec: PathLike | Mapping[str, Any], trials: int | None = None, local: set[str] | None = None
) -> Spec:
    """Read a file, whose relative paths start at its folder, or a mapping, whose paths start here.

    Giving the set `local` reads it for a cluster: absolute paths stay as typed, and the set gets the others.
    """
    if isinstance(spec, Mapping):
        document, folder, label = dict(spec), Path.cwd(), "The spec"
    else:
        path = Path(spec)
        document, folder, label = read_document(path, "spec"), path.absolute().parent, str(path)
    check_version(document.get("version", SPEC_VERSION), SPEC_VERSION, label)
    reading = Reading(folder, local, from_file=not isinstance(spec, Mapping))
    try:
        loaded = _with_named_code(Spec.model_validate(document, context=reading), reading)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one; the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(f"{label}: {_explain(first)}") from None
    counted = loaded.search.trials if trials is None else trials
    if counted < 1:
        raise InputError(f"The number of trials must be 1 or more, not {trials}.")
    if counted > MOST_TRIALS and not loaded.search.time_budget:
        raise InputError(f"A search has room for {MOST_TRIALS:,} trials, not {counted:,}. Ask for fewer.")
    return loaded if trials is None else loaded.searching(trials=trials)


def _with_named_code(spec: Spec, reading: Reading) -> Spec:
    """A factory's or a function's module need not be listed in `code`, if it lies beside the spec."""
    code = list(spec.code)
    for module in map(top_module, filter(None, (spec.model.factory, spec.function))):
        names = (f"{module}.py", module)
        beside = [name for name in names if (reading.folder / name).exists()]
        if beside and not any(Path(place).name in names for place in code):
            code.append(reading.locate(beside[0]))
    return spec if code == spec.code else spec.model_copy(update={"code": code})


def spec_keys(section: type[Section] = Spec, prefix: str = "") -> list[str]:
    """Return every key, as a dotted path."""
    keys = []
    for name, field in section.model_fields.items():
        keys.append(prefix + name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            keys += spec_keys(field.annotation, f"{prefix}{name}.")
    return keys


def _explain(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if not key and problem["type"] == "value_error":
        return f"{problem['ctx']['error']}."
    if problem["type"] == "missing":
        return f"`{key}` is missing. A spec needs `name`, and `data` with `source` and `target`."
    if problem["type"] in ("model_type", "dict_type"):
        return f"`{key}` must hold indented `key: value` lines."
    if problem["type"] != "extra_forbidden":
        typed = without_password(repr(problem["input"]))
        shown = "" if isinstance(problem["input"], list | dict) else f" is {typed:.80}"
        return f"`{key}`{shown}: {problem['msg'].removeprefix('Value error, ')}."
    section, name = ".".join(problem["loc"][:-1]), str(problem["loc"][-1])
    elsewhere = [known for known in spec_keys() if known.rpartition(".")[2] == name]
    if elsewhere:
        return f"Unknown key `{key}`. Did you mean `{elsewhere[0]}`? Check the indentation."
    if _is_setting(name):
        return f"Unknown key `{key}`. Fix or search this setting as `search.space.{name}`."
    siblings = [known.rpartition(".")[2] for known in spec_keys() if known.rpartition(".")[0] == section]
    return str(unknown_name(f"key in `{section}`:" if section else "key", name, siblings))


def _is_setting(name: str) -> bool:
    from shiftune_models.methods import METHODS
    from shiftune_models.training.resolution import settings_for

    return any(name in settings_for(method, None) for method in METHODS)
