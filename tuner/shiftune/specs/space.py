"""The search space: the methods' own ranges, under the spec's overrides."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import Choice, Params, Range, Role, Setting, Start, Value
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.methods import METHODS, unused_settings
from shiftune_models.training.resolution import settings_for

BACKBONE = "backbone"  # among a trial's params where backbones are joined: one of them, or all
_TOP_ADAMW_LR = 0.01

Dimension = Range | Choice
Suggest = Callable[[str, Dimension], Value]
Settings = Callable[
    [str, str | None, bool], dict[str, Setting]
]  # by method and optimiser, and if it is tuned


@dataclass(frozen=True)
class Candidate:
    method: str
    params: Params


@dataclass(frozen=True)
class Axis:
    default: Value  # the published value, or the nearest that the spec allows
    values: Dimension
    role: Role | None = None
    is_swept: bool = False  # Baselines try several values of its range.

    @property
    def fixed(self) -> bool:
        return self.values == Choice((self.default,))


_NO_AXIS = Axis("", Choice(("",)))  # for a setting that a method's learner lacks


class Space:
    def __init__(
        self,
        methods: Sequence[str],
        model: ModelConfig | None,
        overrides: Mapping[str, Any],
        tuned: bool = False,
        starts: Sequence[Start] = (),
        adds_terms: bool = True,
        settings: Settings | None = None,
        replaces_defaults: bool = False,
    ) -> None:
        """The `starts` are tried first. Those of a method that is not searched are `simple`.

        `settings` gives a method's, where those are not its own learner's. If it `replaces_defaults`, a
        method that has a start is not tried as published too, and a baseline's starts lead its grid.
        """
        self._settings_for = settings or (lambda method, *options: settings_for(method, model, *options))
        self.methods = tuple(dict.fromkeys(methods))
        self._model = model
        self._overrides = overrides
        self._tuned = tuned
        self._replaced = {method for method, _ in starts if replaces_defaults}
        self._adds_terms = adds_terms  # where it is tuned
        self._check_names()
        # The range of the learning rate depends on the optimiser.
        pairs = [(method, optimizer) for method in self.methods for optimizer in self._optimizers(method)]
        self._axes = {pair: self._axes_of(*pair) for pair in pairs}
        self._leading = [x for x in starts if replaces_defaults and x[0] not in self.methods]
        self.starts = [self._completed(*start) for start in starts if start not in self._leading]

    @property
    def simple(self) -> list[Candidate]:
        return [start for start in self.starts if start.method not in self.methods]

    def _completed(self, method: str, own: Mapping[str, Value]) -> Candidate:
        start = Candidate(method, self.published(method).params | dict(own))
        if "sampling" in own:  # It balances the classes only in a search that may.
            start.params["sampling"] = self._first_axes(method)["sampling"].values.nearest(own["sampling"])
        return self.nearest(start) or start

    def published(self, method: str) -> Candidate:
        """Return its defaults, brought within the spec's values and ranges."""
        return Candidate(method, {name: axis.default for name, axis in self._first_axes(method).items()})

    def first_candidates(self) -> list[Candidate]:
        """Return each method's defaults, those with each other augmentation that is searched, and the starts.

        An augmentation can matter more than all else, so it is not left to a lucky draw of the rest.
        """
        methods = self.methods[: 1 if self.simple else None]
        published = [self.published(method) for method in methods if method not in self._replaced]
        for first in [] if self.simple else published[:]:  # otherwise the starts see to that
            _, *others = _grid(self._first_axes(first.method).get("augmentation", _NO_AXIS))
            published += [Candidate(first.method, first.params | {"augmentation": x}) for x in others]
        every = published + self.starts
        return [candidate for n, candidate in enumerate(every) if candidate not in every[:n]]

    def sample(self, suggest: Suggest) -> Candidate:
        """Ask `suggest` for each searched value that is used, in turn, by its key and range."""

        def choose(key: str, values: Dimension) -> Value:
            if isinstance(values, Choice) and len(values.options) == 1:
                return values.options[0]
            return suggest(key, values)

        method = str(choose("method", Choice(self.methods)))
        optimizers = Choice(tuple(self._optimizers(method)))
        optimizer = str(choose(self._key(method, "any", "optimizer"), optimizers))
        axes, params = self._axes[method, optimizer], Params(optimizer=optimizer)

        def settle(name: str) -> Value:
            if name not in params:
                axis, key = axes[name], self._key(method, optimizer, name)
                is_off = any(settle(switch) == off for switch, off in _switches(method, axes, name))
                is_drawn = _is_used(method, axes, name) and not is_off
                params[name] = choose(key, axis.values) if is_drawn else axis.default
            return params[name]

        return Candidate(method, {name: settle(name) for name in axes})

    def keyed(self, candidate: Candidate) -> dict[str, tuple[Dimension, Value]]:
        """Return the questions that `sample` asks, and the answers with which it gives this candidate."""
        if candidate.method not in self.methods:
            return {}
        known = candidate.params | {"method": candidate.method}
        answers: dict[str, tuple[Dimension, Value]] = {}

        def answer(key: str, values: Dimension) -> Value:
            answers[key] = values, known[key.rpartition(".")[2]]
            return answers[key][1]

        self.sample(answer)
        return answers

    def nearest(self, candidate: Candidate) -> Candidate | None:
        """Bring it within the values and ranges. Return None if its method is not searched."""
        if candidate.method not in self.methods:
            return None
        optimizers = self._axes_of(candidate.method).get("optimizer", _NO_AXIS).values
        axes = self._axes[candidate.method, str(optimizers.nearest(candidate.params.get("optimizer", "")))]
        params = {name: x.values.nearest(candidate.params.get(name, x.default)) for name, x in axes.items()}
        return Candidate(candidate.method, params)

    def baselines(self, most: int) -> list[Candidate]:
        """Return up to `most` runs of each baseline: a few learning rates, with each choice of the trials."""
        methods = [*self.methods, *(candidate.method for candidate in self.simple)]
        names = dict.fromkeys(name for method in methods for name in METHODS.find(method).baselines)
        grids = {name: self._grid_of(name, most) for name in names}
        for start in self.simple:  # what helps it without adapting has to help its baseline too
            method = METHODS.find(start.method)
            params = {key: method.unadapted.get(key, x) for key, x in start.params.items()}
            own = Candidate(start.method, params)
            if method.baselines[0] == own.method and own not in grids[own.method]:
                grids[own.method] = [*grids[own.method], own][:most]
        return [candidate for grid in grids.values() for candidate in grid]

    def _grid_of(self, baseline: str, most: int) -> list[Candidate]:
        found: list[Params] = []
        for optimizer in self._optimizers(baseline):
            grids = {name: _grid(axis) for name, axis in self._axes_of(baseline, optimizer).items()}
            grids |= {"optimizer": [optimizer]} if optimizer else {}
            grids |= {name: [x] for name, x in METHODS.find(baseline).unadapted.items() if name in grids}
            if optimizer and BACKBONE in grids:  # the quicker baselines try each backbone alone
                grids[BACKBONE] = grids[BACKBONE][:1]
            if "batch_norm" in grids:  # With one domain, batch norm for each is plain batch norm.
                norms = ("joint" if norm == "per_domain" else norm for norm in grids["batch_norm"])
                grids["batch_norm"] = list(dict.fromkeys(norms))
            found += [dict(zip(grids, values, strict=True)) for values in itertools.product(*grids.values())]
        others = random.Random(0).sample(range(1, len(found)), max(min(most, len(found)) - 1, 0))
        axes = self._axes_of(baseline)
        leading = [
            found[0] | {name: axes[name].values.nearest(x) for name, x in own.items()}
            for method, own in self._leading
            if method == baseline
        ]
        every = [*leading, *(found[index] for index in [0, *sorted(others)])]
        return [Candidate(baseline, own) for n, own in enumerate(every) if own not in every[:n]][:most]

    def with_lower_alpha(self, stalled: Candidate) -> Candidate | None:
        """Lower the ceiling of alpha ten times, or as far as the space goes. Return None if it stays."""
        if self.nearest(stalled) != stalled:
            return None
        params, axes = stalled.params, self._axes[stalled.method, str(stalled.params.get("optimizer", ""))]
        for name in [name for name, axis in axes.items() if axis.role is Role.ALPHA_CEILING]:
            lower = axes[name].values.nearest(float(params[name]) / 10)
            is_off = any(params[switch] == off for switch, off in _switches(stalled.method, axes, name))
            if float(lower) < float(params[name]) and not is_off:
                return Candidate(stalled.method, params | {name: lower})
        return None

    def variants(self) -> Iterator[Candidate]:
        """Yield each method's published config, and that config with each other text that the spec offers."""
        for method in self.methods:
            published = self.published(method)
            yield published
            axes = self._axes_of(method)
            for name, setting in self._settings(method).items():
                values = axes[name].values
                if setting.allowed is None and isinstance(values, Choice):
                    others = [option for option in values.options if option != published.params[name]]
                    yield from (Candidate(method, published.params | {name: other}) for other in others)

    def options(self, name: str) -> set[Value]:
        """Return every option of this setting that some trial may take."""
        every = (axes[name].values for axes in self._axes.values() if name in axes)
        return {option for values in every if isinstance(values, Choice) for option in values.options}

    def searched(self) -> list[str]:
        names = (
            name
            for (method, _), axes in self._axes.items()
            for name, axis in axes.items()
            if not axis.fixed and _is_used(method, axes, name)
        )
        every = [pair for candidate in self.simple for pair in candidate.params.items()]
        varied = (name for name, value in every if value != dict(every)[name])
        return list(dict.fromkeys([*names, *varied]))

    def describe(self) -> dict[str, str]:
        return {
            f"{method}.{name}": describe_values(x.values) if _is_used(method, axes, name) else str(x.default)
            for method, axes in zip(self.methods, map(self._first_axes, self.methods), strict=True)
            for name, x in axes.items()
        }

    def _first_axes(self, method: str) -> dict[str, Axis]:
        """Return its axes with the optimiser that its first trial uses."""
        axes = self._axes_of(method)
        return self._axes.get((method, str(axes.get("optimizer", _NO_AXIS).default)), axes)

    def _key(self, method: str, optimizer: str, name: str) -> str:
        """Name Optuna's parameter. Methods that agree on a range share one, and so learn from each other."""
        ranges = {axes[name].values for axes in self._axes.values() if name in axes}
        return name if len(ranges) == 1 else f"{method}.{optimizer}.{name}"

    def _optimizers(self, method: str) -> list[str]:
        values = self._axes_of(method).get("optimizer", _NO_AXIS).values
        assert isinstance(values, Choice)
        return [str(option) for option in values.options]

    def _settings(self, method: str, optimizer: str | None = None) -> dict[str, Setting]:
        found = self._settings_for(method, optimizer, self._tuned)
        if not self._adds_terms:
            plain = self._settings_for(method, optimizer, False)
            found |= {name: plain[name] for name in plain if plain[name].role is Role.TERM_WEIGHT}
        given = {**self._overrides, **self._section_of(method)}
        for name in [x for x in found if x in given and found[x].role is Role.LEARNING_RATE]:
            rates = _parse(name, given[name], found[name])
            top = rates.high if isinstance(rates, Range) else max(map(float, rates.options))
            if "optimizer" in found and top > _TOP_ADAMW_LR:  # Such a rate was meant for SGD.
                found["optimizer"] = replace(found["optimizer"], default="sgd")
        if self._model and self._model.joined:
            labels = Choice(model.label for model in (self._model, *self._model.parts()))
            found[BACKBONE] = Setting(self._model.label, labels, labels)
        return found

    def _axes_of(self, method: str, optimizer: str | None = None) -> dict[str, Axis]:
        overrides = {**self._overrides, **self._section_of(method)}
        axes = {}
        for name, setting in self._settings(method, optimizer).items():
            values = _parse(name, overrides[name], setting) if name in overrides else setting.search
            values = values or Choice((setting.default,))
            is_swept = setting.role is Role.LEARNING_RATE or isinstance(setting, OwnSetting)
            axes[name] = Axis(values.nearest(setting.default), values, setting.role, is_swept)
        return axes

    def _section_of(self, method: str) -> Mapping[str, Any]:
        """Return its own overrides. A baseline has those that all the searched methods agree on."""
        if method in self.methods:
            return self._overrides.get(method, {})
        if METHODS.find(method).learner != METHODS.find(self.methods[0]).learner:
            return {}
        first, *others = map(self._section_of, self.methods)
        return {name: given for name, given in first.items() if all(x.get(name) == given for x in others)}

    def _check_names(self) -> None:
        known = {method: set(self._settings_for(method, None, False)) for method in self.methods}
        everything = set(known).union(*known.values())
        for name, given in self._overrides.items():
            if name not in everything:
                raise unknown_name(
                    f"setting for {', '.join(self.methods)} in search.space:", name, everything
                )
            if name not in known:
                continue
            if not isinstance(given, Mapping):
                raise InputError(
                    f"search.space.{name} must hold that method's settings, as `key: value` lines."
                )
            for inner in given:
                if inner not in known[name]:
                    raise unknown_name(f"setting in search.space.{name}:", inner, known[name])


def _switches(method: str, axes: Mapping[str, Axis], name: str) -> list[tuple[str, Value]]:
    """Return the choices with which the method has no use for `name`. A range hardly ever draws one."""
    options = {key: axis.values.options for key, axis in axes.items() if isinstance(axis.values, Choice)}
    unused = unused_settings(method).items()
    return [(key, off) for (key, off), names in unused if name in names and off in options.get(key, ())]


def _is_used(method: str, axes: Mapping[str, Axis], name: str) -> bool:
    """Return whether any trial uses the setting."""
    values = axes[name].values
    if name == "batch_norm" and isinstance(values, Choice) and not METHODS.find(method).needs_target:
        return "none" in values.options  # with one domain, the other two are the same
    return not any(axes[switch].fixed for switch, _ in _switches(method, axes, name))


def describe_values(values: Dimension) -> str:
    if isinstance(values, Range):
        return f"{values.low} to {values.high}" + (" (log)" if values.log else "")
    return ", ".join(map(str, values.options))


def _grid(axis: Axis) -> list[Value]:
    values = axis.values
    if isinstance(values, Choice):
        return sorted(values.options, key=lambda option: option != axis.default)
    if not axis.is_swept:
        return [axis.default]
    return _spread(values)


def _spread(values: Range) -> list[Value]:
    """Return the middle of each third of a range, the central one first."""
    forward, back = (math.log, math.exp) if values.log else (float, float)
    low, high = forward(values.low), forward(values.high)
    middles = [back(low + share * (high - low)) for share in (3 / 6, 1 / 6, 5 / 6)]
    is_whole = isinstance(values.low, int) and isinstance(values.high, int)
    rounded = (round(middle) if is_whole else float(f"{middle:.3g}") for middle in middles)
    return list(dict.fromkeys(map(values.nearest, rounded)))


@dataclass(frozen=True)
class OwnSetting(Setting):
    """A user has declared it for their own training function."""

    other: Value = 0  # another of its values than the default, if it has one


def own_setting(name: str, given: Any) -> OwnSetting:
    """Take its type from the spec's values. Its default is its first choice, or its range's middle."""
    values = (
        given.get("choices", [given.get("low"), given.get("high")]) if isinstance(given, Mapping) else [given]
    )
    kinds = set(map(type, values)) if isinstance(values, list | tuple) else set()
    kind = next((x for x in (bool, str, int) if kinds == {x}), float)
    if isinstance(given, Mapping) and "choices" in given and kinds - {int, float} and kind is float:
        raise InputError(
            f"search.space.{name} needs choices of one type: numbers, texts, or true and false. Let your "
            "function turn a text into anything else."
        )
    found = _parse(name, given, Setting(kind()))
    tried = found.options if isinstance(found, Choice) else _spread(found)
    return OwnSetting(tried[0], other=tried[-1])


def _parse(name: str, given: Any, setting: Setting) -> Dimension:
    where = f"search.space.{name}"
    if isinstance(given, list | tuple):
        raise InputError(f"{where} is a bare list. Write {{choices: [a, b]}} or {{low: a, high: b}}.")
    if not isinstance(given, Mapping):
        return Choice((setting.check(where, given),))
    for key in given:
        if key not in ("low", "high", "log", "choices"):
            raise unknown_name(f"key in {where}:", key, ("low", "high", "log", "choices"))
    if "choices" in given:
        if len(given) > 1 or not isinstance(given["choices"], list | tuple) or not given["choices"]:
            raise InputError(
                f"{where}.choices must be a list of one or more values, without low, high or log."
            )
        return Choice(tuple(dict.fromkeys(setting.check(where, option) for option in given["choices"])))
    if isinstance(setting.default, str | bool):
        raise InputError(f"{where} is not a number, so it has no range. Write {{choices: [a, b]}}.")
    if "low" not in given or "high" not in given:
        raise InputError(f"{where} needs both low and high, or else choices.")
    low, high = (setting.check(f"{where}.{end}", given[end]) for end in ("low", "high"))
    assert isinstance(low, int | float) and isinstance(high, int | float)
    log = Setting(False).check(f"{where}.log", given.get("log", False))
    if low > high:
        raise InputError(f"{where} has low ({low:g}) above high ({high:g}). Swap them.")
    if log and low <= 0:
        raise InputError(f"{where} has log: true, so its low must be above 0.")
    return Range(low, high, bool(log)) if low < high else Choice((low,))
