"""Declaring a setting: its default, its allowed values, the range that a search tries, and its role."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from typing import Any, TypeVar

from shiftune_models.errors import InputError, listed, unknown_name

Value = bool | int | float | str
Params = dict[str, Value]
Start = tuple[str, Mapping[str, Value]]  # a method, and the settings in which it differs from its defaults
T = TypeVar("T")


@dataclass(frozen=True)
class Range:
    """A range holds the numbers from `low` to `high`, both included."""

    low: float
    high: float
    log: bool = False

    def nearest(self, value: Value) -> Value:
        return type(value)(min(max(float(value), self.low), self.high))


@dataclass(frozen=True, init=False)
class Choice:
    """A choice holds a few `options`, as in Choice(["mean", "sum"])."""

    options: tuple[Value, ...]

    def __init__(self, options: Iterable[Value]) -> None:
        is_list = isinstance(options, Iterable) and not isinstance(options, str)
        object.__setattr__(self, "options", tuple(options) if is_list else ())
        if not self.options or not all(isinstance(option, Value) for option in self.options):
            raise InputError(f"Choice takes a list of texts, numbers or booleans, not {options!r}.")

    def nearest(self, value: Value) -> Value:
        if value in self.options:
            return value
        if isinstance(value, str):
            return self.options[0]
        return min(self.options, key=lambda option: abs(float(option) - value))


NON_NEGATIVE = Range(0, math.inf)
FRACTION = Range(0, 1)


class Role(Enum):
    """A search, its stopping rules and its plots know a setting by its role, and not by its name."""

    ALPHA_CEILING = auto()  # the highest strength of the gradient reversal
    ALPHA_SCHEDULE = auto()
    WARMUP = auto()  # the share of the run for which adaptation is held back
    LOSS_WEIGHT = auto()
    TERM_WEIGHT = auto()  # the weight of a loss that any method can add
    LEARNING_RATE = auto()


@dataclass(frozen=True)
class Setting:
    default: Value
    allowed: Range | Choice | None = None
    search: Range | Choice | None = None
    role: Role | None = None

    def __post_init__(self) -> None:
        # Range(1, 4) would otherwise be searched in whole numbers.
        if isinstance(self.default, float) and isinstance(self.search, Range):
            floats = replace(self.search, low=float(self.search.low), high=float(self.search.high))
            object.__setattr__(self, "search", floats)

    def check(self, name: str, value: object) -> Value:
        """Return `value` as this setting's type, or raise an error that says what is allowed."""
        kind = type(self.default)
        if isinstance(self.allowed, Choice) and kind is str:
            typed = "none" if value is None else str(value).strip().lower()
            spelt = {str(option).lower(): option for option in self.allowed.options}
            if typed not in spelt:
                raise unknown_name(name, value, map(str, self.allowed.options))
            return value if isinstance(value, str) and value in self.allowed.options else spelt[typed]
        if type(value) is int and kind is float:
            value = float(value)
        if type(value) is not kind or not isinstance(value, Value):
            wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}[kind]
            raise InputError(f"{name} must be {wanted}, not {value!r}.")
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"{name} must be a finite number, not {value}.")
        if isinstance(self.allowed, Choice) and value not in self.allowed.options:
            raise InputError(f"{name} must be one of {listed(self.allowed.options)}, not {value}.")
        if isinstance(self.allowed, Range) and self.allowed.nearest(value) != value:
            top = "" if math.isinf(self.allowed.high) else f" and at most {self.allowed.high:g}"
            raise InputError(f"{name} must be at least {self.allowed.low:g}{top}, not {value}.")
        return value


def setting(
    default: T,
    allowed: Range | Choice | None = None,
    search: Range | Choice | None = None,
    role: Role | None = None,
) -> T:
    """Return a dataclass field that a spec can fix or search. With `search`, it is searched by default.

    >>> @dataclass(frozen=True)
    ... class Settings:
    ...     weight: float = setting(1.0, Range(0, 100), search=Range(0.1, 10, log=True))
    """
    assert isinstance(default, Value)
    return field(default=default, metadata={"setting": Setting(default, allowed, search, role)})


def loss_weight(default: float, low: float, high: float) -> float:
    """Return the field of a loss's weight, which is searched from `low` to `high` on a log scale."""
    return setting(default, NON_NEGATIVE, Range(low, high, log=True), Role.LOSS_WEIGHT)


def with_role(settings: Mapping[str, Setting], *roles: Role) -> list[str]:
    """Return the names of the settings that have one of these roles, in the order of the roles."""
    return [name for role in roles for name, each in settings.items() if each.role is role]


def declared(settings_class: Any) -> dict[str, Setting]:
    """Return the settings of a dataclass, by name."""
    defaults = vars(settings_class())
    return {x.name: x.metadata.get("setting") or Setting(defaults[x.name]) for x in fields(settings_class)}


def take(settings_class: type[T], params: Mapping[str, object]) -> T:
    """Return an instance of `settings_class`, from those of `params` that it declares."""
    known = declared(settings_class)
    return settings_class(**{name: known[name].check(name, params[name]) for name in known if name in params})
