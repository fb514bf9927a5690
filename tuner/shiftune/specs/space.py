"""The search space: the methods' own ranges, under the spec's overrides."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import Choice, Params, Range, Setting, Start, Value
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.methods import METHODS, unused_settings
from shiftune_models.methods.terms import TERM_WEIGHTS
from shiftune_models.training.resolution import settings_for

BACKBONE = "backbone"  # among a trial's params where backbones are joined: one of them, or all
_BASELINE_LEARNING_RATES, _TOP_ADAMW_LR = 3, 0.01

Dimension = Range | Choice
Suggest = Callable[[str, Dimension], Value]


@dataclass(frozen=True)
class Candidate:
    method: str
    params: Params


@dataclass(frozen=True)
class Axis:
    default: Value  # the published value, or the nearest that the spec allows
    values: Dimension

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
    ) -> None:
        """The `starts` are tried first. Those of a method that is not searched are `simple`."""
        self.methods = tuple(dict.fromkeys(methods))
        self._model, self._overrides, self._tuned = model, overrides, tuned
        self._adds_terms = adds_terms  # where it is tuned
        self._check_names()
        # The range of the learning rate depends on the optimiser.
        pairs = [(method, optimizer) for method in self.methods for optimizer in self._optimizers(method)]
        self._axes = {pair: self._axes_of(*pair) for pair in pairs}
        self.starts = [self.completed(method, own) for method, own in starts]

    @property
    def simple(self) -> list[Candidate]:
        return [start for start in self.starts if start.method not in self.methods]

    def completed(self, method: str, own: Mapping[str, Value]) -> Candidate:
        """From the settings in which it differs from its method's defaults."""
        if method in self.methods:
            nearest = self.nearest(Candidate(method, self.published(method).params | dict(own)))
            assert nearest is not None
            return nearest
        return Candidate(
            method, {name: axis.default for name, axis in self._axes_of(method).items()} | dict(own)
        )

    def published(self, method: str) -> Candidate:
        """Its defaults, brought within the spec's values and ranges."""
        return Candidate(method, {name: axis.default for name, axis in self._first_axes(method).items()})

    def first_candidates(self) -> list[Candidate]:
        """Each method's defaults, those with each other augmentation that is searched, and the starts.

        An augmentation can matter more than all else, so it is not left to a lucky draw of the rest.
        """
        published = [self.published(method) for method in self.methods[: 1 if self.simple else None]]
        for first in [] if self.simple else published[:]:  # otherwise the starts see to that
            _, *others = _grid("augmentation", self._first_axes(first.method).get("augmentation", _NO_AXIS))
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
        """The questions that `sample` asks, and the answers with which it gives this candidate."""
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
        """Brought within the values and ranges. None if its method is not searched."""
        if candidate.method not in self.methods:
            return None
        optimizers = self._axes_of(candidate.method).get("optimizer", _NO_AXIS).values
        axes = self._axes[candidate.method, str(optimizers.nearest(candidate.params.get("optimizer", "")))]
        params = {name: x.values.nearest(candidate.params.get(name, x.default)) for name, x in axes.items()}
        return Candidate(candidate.method, params)

    def baselines(self, most: int) -> list[Candidate]:
        """Up to `most` runs of each baseline: a few learning rates, with each choice that trials have."""
        methods = [*self.methods, *(candidate.method for candidate in self.simple)]
        names = dict.fromkeys(name for method in methods for name in METHODS.find(method).baselines)
        grids = {name: self._grid_of(name, most) for name in names}
        for start in self.simple:  # what helps it without adapting has to help its baseline too
            name = (method := METHODS.find(start.method)).baselines[0]
            params = {key: method.unadapted.get(key, x) for key, x in start.params.items()}
            if name == start.method and (own := Candidate(name, params)) not in grids[name]:
                grids[name] = [*grids[name], own][:most]
        return [candidate for grid in grids.values() for candidate in grid]

    def _grid_of(self, baseline: str, most: int) -> list[Candidate]:
        found: list[Params] = []
        for optimizer in self._optimizers(baseline):
            grids = {name: _grid(name, axis) for name, axis in self._axes_of(baseline, optimizer).items()}
            grids |= {"optimizer": [optimizer]} if optimizer else {}
            grids |= {name: [x] for name, x in METHODS.find(baseline).unadapted.items() if name in grids}
            if optimizer and BACKBONE in grids:  # the quicker baselines try each backbone alone
                grids[BACKBONE] = grids[BACKBONE][:1]
            if norms := grids.get("batch_norm"):  # with one domain, batch norm for each is plain batch norm
                grids["batch_norm"] = list(dict.fromkeys("joint" if x == "per_domain" else x for x in norms))
            found += [dict(zip(grids, values, strict=True)) for values in itertools.product(*grids.values())]
        others = random.Random(0).sample(range(1, len(found)), max(min(most, len(found)) - 1, 0))
        return [Candidate(baseline, found[index]) for index in [0, *sorted(others)][:most]]

    def with_lower_alpha(self, stalled: Candidate) -> Candidate | None:
        """The same config with alpha_max ten times lower, or as near to that as the space goes."""
        axes = self._axes[stalled.method, str(stalled.params.get("optimizer", ""))]
        switches = _switches(stalled.method, axes, "alpha_max")
        if (axis := axes.get("alpha_max")) is None or any(stalled.params[x] == off for x, off in switches):
            return None
        alpha = float(stalled.params["alpha_max"])
        lower = axis.values.nearest(alpha / 10)
        retry = Candidate(stalled.method, stalled.params | {"alpha_max": lower})
        return retry if float(lower) < alpha else None

    def variants(self) -> Iterator[Candidate]:
        """Each method's published config, and that config with each other text that the spec offers it."""
        for method in self.methods:
            published = self.published(method)
            yield published
            for name, setting in self._settings(method).items():
                values = self._axes_of(method)[name].values
                if setting.allowed is None and isinstance(values, Choice):
                    others = [option for option in values.options if option != published.params[name]]
                    yield from (Candidate(method, published.params | {name: other}) for other in others)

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
            f"{method}.{name}": describe_values(
                x.values if _is_used(method, axes, name) else Choice([x.default])
            )
            for method, axes in zip(self.methods, map(self._first_axes, self.methods), strict=True)
            for name, x in axes.items()
        }

    def _first_axes(self, method: str) -> dict[str, Axis]:
        """With the optimiser that the method's first trial uses."""
        return self._axes[method, str(self._axes_of(method).get("optimizer", _NO_AXIS).default)]

    def _key(self, method: str, optimizer: str, name: str) -> str:
        """Methods that agree on a range share one Optuna parameter, and so learn from each other's trials."""
        ranges = {axes[name].values for axes in self._axes.values() if name in axes}
        return name if len(ranges) == 1 else f"{method}.{optimizer}.{name}"

    def _optimizers(self, method: str) -> list[str]:
        values = self._axes_of(method).get("optimizer", _NO_AXIS).values
        assert isinstance(values, Choice)
        return [str(option) for option in values.options]

    def _settings(self, method: str, optimizer: str | None = None) -> dict[str, Setting]:
        found = settings_for(method, self._model, optimizer, self._tuned)
        if not self._adds_terms:
            plain = settings_for(method, self._model, optimizer)
            found |= {name: plain[name] for name in TERM_WEIGHTS if name in plain}
        given = {**self._overrides, **self._section_of(method)}
        if "optimizer" in found and "lr" in given:
            rates = _parse("lr", given["lr"], found["lr"])
            top = rates.high if isinstance(rates, Range) else max(map(float, rates.options))
            if top > _TOP_ADAMW_LR:  # a rate that only SGD can take was meant for it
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
            axes[name] = Axis(values.nearest(setting.default), values)
        return axes

    def _section_of(self, method: str) -> Mapping[str, Any]:
        """A baseline follows whatever the sections of all the searched methods agree on."""
        if method in self.methods:
            return self._overrides.get(method, {})
        if METHODS.find(method).learner != METHODS.find(self.methods[0]).learner:
            return {}
        first, *others = map(self._section_of, self.methods)
        return {name: given for name, given in first.items() if all(x.get(name) == given for x in others)}

    def _check_names(self) -> None:
        known = {method: set(settings_for(method, self._model)) for method in self.methods}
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
    """The choices with which the method has no use for `name`. A range all but never draws such a value."""
    return [
        (switch, off)
        for (switch, off), names in unused_settings(method).items()
        if name in names and isinstance(values := axes.get(switch, _NO_AXIS).values, Choice)
        if off in values.options
    ]


def _is_used(method: str, axes: Mapping[str, Axis], name: str) -> bool:
    """By any trial."""
    values = axes[name].values
    if name == "batch_norm" and isinstance(values, Choice) and not METHODS.find(method).needs_target:
        return "none" in values.options  # with one domain, the other two are the same
    return not any(axes[switch].fixed for switch, _ in _switches(method, axes, name))


def describe_values(values: Dimension) -> str:
    if isinstance(values, Range):
        return f"{values.low} to {values.high}" + (" (log)" if values.log else "")
    return ", ".join(map(str, values.options))


def _grid(name: str, axis: Axis) -> list[Value]:
    values = axis.values
    if isinstance(values, Choice):
        return sorted(values.options, key=lambda option: option != axis.default)
    if name != "lr":
        return [axis.default]
    forward, back = (math.log, math.exp) if values.log else (float, float)
    low, high = forward(values.low), forward(values.high)
    middles = [(part + 0.5) / _BASELINE_LEARNING_RATES for part in range(_BASELINE_LEARNING_RATES)]
    middles.sort(key=lambda middle: abs(middle - 0.5))
    return [values.nearest(float(f"{back(low + middle * (high - low)):.3g}")) for middle in middles]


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
