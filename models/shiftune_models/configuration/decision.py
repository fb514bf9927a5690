"""How a classifier's probabilities become a label, where the likeliest class is not what the user wants."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shiftune_models.errors import InputError, unknown_name
from shiftune_models.io.spellings import name_finder

FEWEST_LABELS = 3  # of the flagged classes, to set a threshold


@dataclass(frozen=True)
class Decision:
    """A model's rule: to `catch` a share of the classes in `flag`, or to pay the least of `costs`.

    It flags a sample from a probability of `threshold`. `labels` counts the labelled samples of those classes
    that set it, and `flagged` is the share of the target that reaches it.
    """

    flag: tuple[str, ...] = ()
    catch: float | None = None
    costs: dict[str, Any] = field(default_factory=dict)  # by true class, and then by answer. Others cost 1
    threshold: float | None = None
    labels: int = 0
    flagged: float | None = None

    def __post_init__(self) -> None:
        if not all(x is None or 0 < x < 1 for x in (self.catch, self.threshold)):
            raise InputError("A decision's catch and threshold must be above 0 and below 1.")

    @property
    def is_fitted(self) -> bool:
        """Return whether its threshold comes from data, and so belongs to one model."""
        return bool(self.flag and (self.catch or self.costs))

    def __str__(self) -> str:
        if not self.flag:
            return "It gives the answer whose expected cost is least"
        names = " or ".join(map(repr, self.flag))
        rule = f"It answers {names} from a probability of {self.threshold:.6g}"
        if not self.is_fitted:
            return rule
        aim = f"to catch {100 * self.catch:g}% of them" if self.catch else "for the least cost"
        basis = "a guess, made without labels" if self.catch else "by its own probabilities"
        basis = f"set on {self.labels:,} labelled ones" if self.labels else basis
        share = "" if self.flagged is None else f". That flags {self.flagged:.0%} of the target"
        return f"{rule}, {aim} ({basis}){share}"

    def is_lost_under(self, other: "Decision | None") -> bool:
        """Return whether a model with the `other` rule would fail to do what this one was asked to."""
        if other is None or (self.labels and not other.labels):
            return True
        asked, theirs = ((x.flag, x.catch, x.costs, x.is_fitted or x.threshold) for x in (self, other))
        return asked != theirs


def read_decision(
    classes: Sequence[str],
    flag: str | Sequence[str] | None = None,
    catch: float | str | None = None,
    threshold: float | str | None = None,
    costs: Mapping[Any, Any] | None = None,
) -> Decision:
    """Return the rule that the user typed."""
    if not classes:
        raise InputError("A decision is between classes, and regression has none. Leave it out.")
    if (catch is not None) + (threshold is not None) + bool(costs) != 1:
        raise InputError("A decision needs one of catch, threshold and costs.")
    names = flag if isinstance(flag, list | tuple) else [flag]
    flagged = tuple(dict.fromkeys(_known(name, classes) for name in names if name is not None))
    if costs:
        if flagged:
            raise InputError("The costs say which class matters. Leave out flag.")
        return _by_costs(costs, classes)
    if not 0 < len(flagged) < len(classes):
        raise InputError(
            f"Say which of the classes to look for, as in `flag: {classes[0]}` or --flag, and leave at least "
            "one of them out."
        )
    if catch is None:
        return Decision(flagged, threshold=_share("threshold", threshold))
    return Decision(flagged, catch=_share("catch", catch))


def _known(name: object, classes: Sequence[str]) -> str:
    index = name_finder(tuple(classes))(str(name))
    if index is None:
        raise unknown_name("class in the decision:", name, classes)
    return classes[index]


def _share(key: str, given: object) -> float:
    """Return the share, for which 0.9, 90% and 90 are the same."""
    typed = re.fullmatch(r"\s*(\d*[.,]?\d+(?:e-\d+)?)\s*(%?)\s*", str(given))
    if typed:
        value = float(typed[1].replace(",", "."))
        share = value / 100 if typed[2] or value > 1 else value
        if 0 < share < 1:
            return float(f"{share:.12g}")
    raise InputError(f"{key} must be a share above 0 and below 1, such as 0.9 or 90%, and not {given!r}.")


def _by_costs(given: Mapping[Any, Any], classes: Sequence[str]) -> Decision:
    costs: dict[str, dict[str, float]] = {}
    for name, own in given.items():
        true = _known(name, classes)
        each = own if isinstance(own, Mapping) else {other: own for other in classes if other != true}
        for answer, cost in each.items():
            if _known(answer, classes) == true:
                raise InputError(f"Only errors have a cost, and answering {true!r} for {true!r} is none.")
            costs.setdefault(true, {})[_known(answer, classes)] = _cost(true, cost)
    if len(classes) > 2:
        return Decision(costs=costs)
    misses = {true: costs.get(true, {}).get(other, 1.0) for true, other in (classes, classes[::-1])}
    worst = max(misses, key=misses.__getitem__)
    return Decision((worst,), costs=costs, threshold=min(misses.values()) / sum(misses.values()))


def _cost(name: str, given: Any) -> float:
    try:
        cost = float(given)
    except (TypeError, ValueError):
        cost = math.nan
    if not 0 < cost < math.inf:
        raise InputError(f"The cost of an error on {name!r} must be a number above 0, and not {given!r}.")
    return cost
